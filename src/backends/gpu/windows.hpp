#pragma once

// Sliding windows as kernels see them, which is always with three axes.

#include "backends/gpu/lowering.hpp"
#include "ops/linear/window.hpp"

namespace falconet::gpu {

struct Geometry {
  /// The shapes are [batch, spatial..., channels].
  Geometry(const ops::Window& window, const Shape& input, const Shape& output);

  /// Whether every offset, those in the padding included, suits a kernel's 32-bit arithmetic.
  bool fits_32_bits() const;
  int64_t taps() const;

  /// Sets the parameters by which a kernel finds the window of an output pixel.
  void describe(Dispatch& dispatch) const;

  /// Adds a dispatch of window.cl, whose other operands and parameters are set.
  void slide(Dispatch dispatch, const Node& node, Lowering& lowering) const;

  /// Depth, height and width.
  std::array<ops::WindowAxis, 3> axes{};
  std::array<int64_t, 3> inputs{1, 1, 1};
  std::array<int64_t, 3> outputs{1, 1, 1};
  int64_t batch;
  int64_t input_channels;
  int64_t output_channels;
  int64_t output_pixels;
};

}  // namespace falconet::gpu
