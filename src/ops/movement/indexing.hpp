#pragma once

// Gather and Scatter, which move data by indices that may be known only at run time. Indices are
// int32 or int64, and a negative one counts from the end. An index that is out of range stops the
// run with an Error that names it.

#include "ir/graph.hpp"

namespace falconet::ops {

/// Inputs: x and indices. The result's shape is x[:axis] + indices[batch_axes:] + x[axis + 1:]. The
/// first `batch_axes` axes are common to both inputs, as with TensorFlow's `batch_dims`.
struct Gather final : Op {
  int axis = 0;
  int batch_axes = 0;

  std::string_view name() const override { return "Gather"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  std::optional<SymShape> fold_shapes(const Values& inputs) const override;
  std::optional<Rearrangement> rearrangement(const Values& inputs) const override;
};

/// How a Scatter combines an update with the element that is already there.
enum class Combine : std::uint8_t { replace, add, mul, min, max };

/// Inputs: x [rows, width], indices [n] and updates [n, width]. The result is x with each update
/// combined, in order, into the row that its index names.
struct Scatter final : Op {
  Combine combine = Combine::replace;

  std::string_view name() const override { return "Scatter"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
};

/// These functions take indices of any integer type. Evenly spaced constant indices become a Slice
/// or a Copy. Gathering along the axis of a per-axis quantisation gives float32, since the result's
/// scales would depend on the indices.
Value gather(Value x, Value indices, int64_t axis, int64_t batch_axes = 0);
/// The last axis of `indices` holds coordinates in x's leading axes after the batch axes.
Value gather_nd(Value x, Value indices, int64_t batch_axes = 0);
Value scatter_nd(Value x, Value indices, Value updates, Combine combine);
/// `indices` has x's rank, and replaces each element's own coordinate along `axis`.
Value gather_elements(Value x, Value indices, int64_t axis);
Value scatter_elements(Value x, Value indices, Value updates, int64_t axis, Combine combine);

/// Inserts an axis of extent `depth`, along which the result is `on` at the index and `off`
/// elsewhere.
Value one_hot(Value indices, SymInt depth, int64_t axis, Value on, Value off);

}  // namespace falconet::ops
