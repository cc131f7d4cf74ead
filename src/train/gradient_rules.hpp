#pragma once

// Each op has a rule, in the file of its family, and a line in the table in gradient.cpp. A
// composite without one is differentiated through its decomposition.

#include "ir/graph.hpp"
#include "ops/linear/resize.hpp"
#include "ops/linear/window.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::train {

/// What a rule works on. Floats are widened: rules compute in float32 or float64.
struct Backward {
  const Node& node;
  /// The gradient of the node's first output.
  Value g;
  /// For each input, whether its gradient is needed.
  std::vector<bool> wanted;

  template <class T>
  const T& op() const {
    return *node.as<T>();
  }
  bool wants(size_t index) const { return index < wanted.size() && wanted[index]; }
  const Shape& shape(size_t index = 0) const { return node.inputs[index].shape(); }
  Value input(size_t index = 0) const;
  Value output() const;
};

// A rule gives a gradient for each input. Those not wanted may be absent or, at the end, missing.

// gradient_map.cpp
Values map_gradient(const Backward& b);

// gradient_contraction.cpp
Values matmul_gradient(const Backward& b);
Values conv_gradient(const Backward& b);
Values conv_transpose_gradient(const Backward& b);

// gradient_movement.cpp
Values reshape_gradient(const Backward& b);
Values transpose_gradient(const Backward& b);
Values slice_gradient(const Backward& b);
Values concat_gradient(const Backward& b);
Values pad_gradient(const Backward& b);
Values copy_gradient(const Backward& b);
Values gather_gradient(const Backward& b);
Values top_k_gradient(const Backward& b);
Values resize_gradient(const Backward& b);

// gradient_reduction.cpp
Values reduce_gradient(const Backward& b);
Values scan_gradient(const Backward& b);
Values scatter_gradient(const Backward& b);
Values pool_gradient(const Backward& b);
Values softmax_gradient(const Backward& b);
Values fft_gradient(const Backward& b);

/// a + b, either of which may be absent.
Value plus(Value a, Value b);

/// g where the condition holds, and 0 elsewhere.
Value where(Value condition, Value g);

/// Undoes broadcasting: sums g over the axes along which `shape` was repeated.
Value sum_to(Value g, const Shape& shape);

/// Broadcasts with a Map, which unlike a Copy merges with its readers.
Value spread(Value x, const Shape& shape);

/// Puts g's positions along an axis where `range` took them from, among `extent` zeros.
Value put_back(Value g, int axis, ops::Range range, int64_t extent);

/// For each tap of the window, what it reads of an input that is padded already.
Values taps_of(Value padded, const ops::Window& window, const Shape& output);

/// The transpose of a table that resamples an axis of `extent`.
ops::ResizeAxis transposed(const ops::ResizeAxis& table, int64_t extent);

}  // namespace falconet::train
