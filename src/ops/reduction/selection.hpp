#pragma once

// Ops that select elements. Where the number selected depends on the data, the result has room for
// the most that there can be, and another output holds the count. Reading that count while a graph
// is built ends the stage, since later shapes depend on it.

#include "ir/graph.hpp"

namespace falconet::ops {

/// The k largest or smallest raw elements along the last axis, in order, and their int64 positions.
/// Equal elements keep their order, and NaN counts as largest.
struct TopK final : Op {
  SymInt k = 1;
  bool largest = true;

  std::string_view name() const override { return "TopK"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  SharedOp rebound(const SymIntUpdate& update) const override;
};

/// Returns the values and their positions. Unlike the op, it works along any axis.
Values top_k(Value x, SymInt k, int64_t axis, bool largest = true);

/// Takes a boolean tensor. The first output has an int64 for each of its elements: the flat
/// positions of the true ones, followed by zeros. The second is their int64 count.
struct NonZero final : Op {
  std::string_view name() const override { return "NonZero"; }
  std::string attributes() const override { return {}; }
  std::vector<Type> result_types(const Values& inputs) const override;
};

/// The int64 coordinates [count, rank] of the elements of x that aren't zero. This ends a stage.
Value non_zero(Value x);

/// Greedy suppression, for each class of each batch entry by itself.
///
/// Inputs: float32 boxes [batch, n, 4] as two opposite corners (y, x, y, x) and scores
/// [batch, classes, n]. Outputs: int64 positions and float32 scores [batch, classes, limit], best
/// first and followed by zeros, and int64 counts [batch, classes]. Equal scores keep their order.
struct NonMaxSuppression final : Op {
  SymInt limit = 0;
  /// A box is suppressed if its intersection over union with a chosen box is above this.
  float iou_threshold = 0;
  /// Only scores above this are chosen.
  float score_threshold = 0;
  /// If it is positive, each overlap with a chosen box also scales the score by exp(-iou^2 / (2
  /// sigma)), which is Soft-NMS.
  float sigma = 0;

  std::string_view name() const override { return "NonMaxSuppression"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  SharedOp rebound(const SymIntUpdate& update) const override;
};

}  // namespace falconet::ops
