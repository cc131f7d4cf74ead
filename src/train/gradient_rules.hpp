#pragma once

// The gradient rules. Each op has one, in the file of its family, and a line in the table in
// gradient.cpp. A composite without one is differentiated through its decomposition.

#include "ir/graph.hpp"
#include "ops/linear/resize.hpp"
#include "ops/linear/window.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::train {

/// The arguments of a gradient rule. `input` and `output` widen 16-bit floats, so that rules
/// compute in float32 or float64.
struct GradientContext {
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
  Shape shape(size_t index = 0) const { return node.inputs[index].shape(); }
  Value input(size_t index = 0) const;
  Value output() const;
};

// A rule returns a gradient for each of the node's inputs. One that isn't wanted may be a null
// Value or, at the end of the list, be left out.

// gradient_map.cpp
Values map_gradient(const GradientContext& b);

// gradient_contraction.cpp
Values matmul_gradient(const GradientContext& b);
Values conv_gradient(const GradientContext& b);
Values conv_transpose_gradient(const GradientContext& b);

// gradient_movement.cpp
Values reshape_gradient(const GradientContext& b);
Values transpose_gradient(const GradientContext& b);
Values slice_gradient(const GradientContext& b);
Values concat_gradient(const GradientContext& b);
Values pad_gradient(const GradientContext& b);
Values copy_gradient(const GradientContext& b);
Values gather_gradient(const GradientContext& b);
Values top_k_gradient(const GradientContext& b);
Values resize_gradient(const GradientContext& b);

// gradient_reduction.cpp
Values reduce_gradient(const GradientContext& b);
Values scan_gradient(const GradientContext& b);
Values scatter_gradient(const GradientContext& b);
Values pool_gradient(const GradientContext& b);
Values softmax_gradient(const GradientContext& b);
Values fft_gradient(const GradientContext& b);

/// a + b, where a null Value counts as zero.
Value plus(Value a, Value b);

/// g where the condition holds, and 0 elsewhere.
Value where(Value condition, Value g);

/// Undoes broadcasting: sums g over the axes along which `shape` was repeated.
Value sum_to(Value g, const Shape& shape);

/// Broadcasts with a Map, which unlike a Copy merges with its readers.
Value broadcast_to(Value x, const Shape& shape);

/// The gradient of slicing one axis: an axis of `extent` zeros, with g at the positions of `range`.
Value unslice(Value g, int axis, ops::Range range, int64_t extent);

/// For each tap (position) of the window, the strided slice of the padded input that it reads.
Values taps_of(Value padded, const ops::Window& window, const Shape& output);

/// The transpose of a table that resamples an axis of `extent`.
ops::ResizeAxis transposed(const ops::ResizeAxis& table, int64_t extent);

}  // namespace falconet::train
