#pragma once

// The SIMD kernels for the common depthwise convolutions: a 3 x 3 or 5 x 5 window with stride 1 or
// 2, or a float32 7 x 7 window with stride 1. They read the input in place.

#include "backends/cpu/output_params.hpp"
#include "ops/linear/window.hpp"

namespace falconet::cpu {

struct DotColumn;

/// The arguments of a kernel, which computes some rows of the output.
struct DepthwiseArgs {
  /// A pointer to each input row that they read, from the top. A row of padding points to a row of
  /// zero points.
  const std::byte* const* input = nullptr;
  std::byte* output = nullptr;
  int64_t rows = 0;
  int64_t input_width = 0;
  int64_t output_width = 0;
  int64_t channels = 0;
  /// The channels to compute. The sliding-window kernels need at least one vector of them.
  int64_t first_channel = 0;
  int64_t end_channel = 0;
  /// The distance in elements from one output pixel to the next, and the channel that `output`
  /// points to.
  int64_t output_stride = 0;
  int64_t output_channel = 0;

  const ops::WindowAxis* horizontal = nullptr;

  /// For the sliding-window kernels, these are rows of `channels` floats: the bias, a second bias,
  /// the requantisation multipliers, and then each tap's weights less their zero point.
  ///
  /// Those kernels sum 8-bit products in float32, which is exact only while the sums stay small. So
  /// the model's bias is split in two. The second bias is the nearest float32 to it, and is added
  /// last. The first is the small remainder, together with the correction for x's zero point.
  const std::byte* parameters = nullptr;
  int32_t zero_point = 0;
  OutputParams output_params;

  /// Only the dot-product kernels use these. They also have their own layout for `parameters`.
  const DotColumn* columns = nullptr;
  int32_t weight_offset = 0;
};

using DepthwiseFunction = void (*)(const DepthwiseArgs&);

struct DepthwiseKernels {
  /// Returns the sliding-window kernel for a square window without dilation, or null if there is
  /// none for this type, size and stride.
  DepthwiseFunction (*sliding)(DType dtype, int64_t size, int64_t stride);
};

}  // namespace falconet::cpu
