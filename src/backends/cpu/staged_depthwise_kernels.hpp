#pragma once

#include <span>

#include "backends/cpu/product_kernels.hpp"

namespace falconet::cpu {

/// One vector of channels of a strip of a depthwise convolution with any window.
///
/// The input is first staged: padded, widened to lanes, and less its zero point. Each pixel is then
/// one aligned vector, and the sums see neither edges nor types.
struct StagedDepthwise {
  /// Pixels are summed this many at a time.
  static constexpr int block = 8;

  /// Each input row that the strip reads, or null for one of padding.
  std::span<const std::byte* const> rows;
  int64_t left = 0;
  int64_t width = 0;
  int64_t right = 0;
  int64_t input_channels = 0;
  int32_t zero_point = 0;
  std::byte* staged = nullptr;

  /// The first output channel, how many there are, and how many come from each input channel.
  int64_t channel = 0;
  int64_t count = 0;
  int64_t multiplier = 1;

  /// In staged pixels. There is a whole number of blocks of `pixel_offsets`.
  const int32_t* pixel_offsets = nullptr;
  std::span<const int32_t> tap_offsets;
  /// The strip's output pixels [first_pixel, pixels) are computed. The first is a multiple of
  /// `block`. Unless it is 0, an earlier call has staged the input.
  int64_t first_pixel = 0;
  int64_t pixels = 0;

  /// Vectors: the bias, which is int32 for integers, the multipliers, and then each tap's weights.
  const std::byte* parameters = nullptr;
  Finish finish;
  std::byte* output = nullptr;
  /// In elements.
  int64_t output_stride = 0;
};

struct StagedDepthwiseKernels {
  using Function = void (*)(const StagedDepthwise&);
  /// The lanes and the weights are int32 unless `sums_floats`. They are then float32, or float16
  /// for that DType, which takes no multiplier.
  Function (*find)(DType dtype, bool sums_floats);
};

}  // namespace falconet::cpu
