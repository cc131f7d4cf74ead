#pragma once

// The geometry of a convolution's or a pool's sliding window. Kernels always see three spatial
// axes, so a window with fewer gets axes of extent 1 in front.

#include "backends/gpu/lowering/dispatch_builder.hpp"
#include "ops/linear/window.hpp"

namespace falconet::gpu {

struct WindowGeometry {
  /// The shapes are [batch, spatial..., channels].
  WindowGeometry(const ops::Window& window, const Shape& input, const Shape& output);

  /// Whether every offset in the padded input fits in the int32 that kernels index with.
  bool fits_32_bits() const;
  /// Whether there is only one plane, so that the z axis can be ignored.
  bool is_flat() const { return inputs[0] == 1 && outputs[0] == 1 && axes[0] == ops::WindowAxis(); }
  /// The number of positions in the window.
  int64_t taps() const;

  /// Sets the parameters by which a kernel finds the window of an output pixel.
  void describe(Dispatch& dispatch) const;

  /// Completes and adds a dispatch of window.cl. The caller has set whatever is particular to its
  /// op.
  void add_window_dispatch(Dispatch dispatch, const Node& node, DispatchBuilder& builder) const;

  /// The window, and the spatial extents of the input and the output, each as depth, height, width.
  std::array<ops::WindowAxis, 3> axes{};
  std::array<int64_t, 3> inputs{1, 1, 1};
  std::array<int64_t, 3> outputs{1, 1, 1};
  int64_t batch;
  int64_t input_channels;
  int64_t output_channels;
  int64_t output_pixels;
};

}  // namespace falconet::gpu
