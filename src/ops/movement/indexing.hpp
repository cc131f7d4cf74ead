#pragma once

// Movement by indices that come from data. Indices are int32 or int64, and a negative one counts
// from the end. One that is still out of range stops the run with an Error that gives it.

#include "ir/graph.hpp"

namespace falconet::ops {

/// Inputs: x and indices. The result is x[:axis] + indices[batch_axes:] + x[axis + 1:], where the
/// first `batch_axes` axes of both are walked together.
struct Gather final : Op {
  int axis = 0;
  int batch_axes = 0;

  std::string_view name() const override { return "Gather"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
};

enum class Combine : std::uint8_t { replace, add, mul, min, max };

/// Inputs: x [rows, width], indices [n] and updates [n, width]. The result is x with each update
/// combined, in order, into the row that its index names.
struct Scatter final : Op {
  Combine combine = Combine::replace;

  std::string_view name() const override { return "Scatter"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
};

/// These take indices of any integer type. Constant indices in even steps become a Slice or Copy.
/// Gathering along a quantised axis gives float32, since the scales then depend on the indices.
Value gather(Value x, Value indices, int64_t axis, int64_t batch_axes = 0);
/// The last axis of `indices` holds coordinates in x's leading axes after the batch axes.
Value gather_nd(Value x, Value indices, int64_t batch_axes = 0);
Value scatter_nd(Value x, Value indices, Value updates, Combine combine);
/// `indices` has x's rank, and replaces each element's own coordinate along `axis`.
Value gather_elements(Value x, Value indices, int64_t axis);
Value scatter_elements(Value x, Value indices, Value updates, int64_t axis, Combine combine);

/// `on` where the index equals the position along a new axis of extent `depth`, and else `off`.
Value one_hot(Value indices, int64_t depth, int64_t axis, Value on, Value off);

}  // namespace falconet::ops
