#pragma once

#include "backends/cpu/product_kernels.hpp"
#include "ops/linear/window.hpp"

namespace falconet::cpu {

struct DotColumn;

/// Some output rows of a depthwise convolution with a square window of 3 or 5.
struct DepthwiseRows {
  /// Each input row that they read, top first. Rows above or below the image point to zero points.
  const std::byte* const* input = nullptr;
  std::byte* output = nullptr;
  int64_t rows = 0;
  int64_t input_width = 0;
  int64_t output_width = 0;
  int64_t channels = 0;
  /// The channels to compute. There are at least a vector of them, for a sliding kernel.
  int64_t first_channel = 0;
  int64_t end_channel = 0;
  /// The elements from one output pixel to the next, and the channel that `output` points to.
  int64_t output_stride = 0;
  int64_t output_channel = 0;

  const ops::WindowAxis* horizontal = nullptr;

  /// Rows of `channels` numbers: the bias, a second bias, the multipliers, and then each tap's
  /// weights less their zero point. The first bias takes in x's zero point.
  ///
  /// The sliding kernels sum 8-bit products in float32, which is exact as long as the first bias is
  /// small. The second is the rest of it, which float32 holds exactly and is added last.
  const std::byte* parameters = nullptr;
  int32_t zero_point = 0;
  Finish finish;

  /// For the kernels in depthwise_dot.hpp, which lay out their parameters in their own way.
  const DotColumn* columns = nullptr;
  int32_t weight_offset = 0;
};

using DepthwiseFunction = void (*)(const DepthwiseRows&);

struct DepthwiseKernels {
  /// For a square window without dilation, or null if there is none of this size and stride.
  DepthwiseFunction (*sliding)(DType dtype, int64_t size, int64_t stride);
};

}  // namespace falconet::cpu
