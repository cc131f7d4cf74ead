#pragma once

// Ops that choose elements. Where the number chosen depends on the data, the result has room for
// the most there can be, and a second output counts them. Reading that count cuts the plan.

#include "ir/graph.hpp"

namespace falconet::ops {

/// The k largest or smallest raw elements along the last axis, in order, and their int64 positions.
/// Equal elements keep their order, and NaN counts as largest.
struct TopK final : Op {
  int64_t k = 1;
  bool largest = true;

  std::string_view name() const override { return "TopK"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
};

/// Values and positions, along any axis.
Values top_k(Value x, int64_t k, int64_t axis, bool largest = true);

/// Of a boolean tensor: the int64 flat positions [size] of its true elements, followed by zeros,
/// and their int64 count.
struct NonZero final : Op {
  std::string_view name() const override { return "NonZero"; }
  std::string attributes() const override { return {}; }
  std::vector<Type> result_types(const Values& inputs) const override;
};

/// The int64 coordinates [count, rank] of the elements of x that aren't zero. Cuts the plan.
Value non_zero(Value x);

/// Greedy suppression, for each class of each batch entry by itself.
///
/// Inputs: float32 boxes [batch, n, 4] as two opposite corners (y, x, y, x) and scores
/// [batch, classes, n]. Outputs: int64 positions and float32 scores [batch, classes, limit], best
/// first and followed by zeros, and int64 counts [batch, classes]. Equal scores keep their order.
struct NonMaxSuppression final : Op {
  int64_t limit = 0;
  /// A box goes if its intersection over union with a chosen one is above this.
  float iou_threshold = 0;
  /// Only scores above this are chosen.
  float score_threshold = 0;
  /// If positive, overlap scales a score by exp(-iou^2 / (2 sigma)) instead (Soft-NMS).
  float sigma = 0;

  std::string_view name() const override { return "NonMaxSuppression"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
};

}  // namespace falconet::ops
