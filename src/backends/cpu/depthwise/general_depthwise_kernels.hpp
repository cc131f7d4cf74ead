#pragma once

// The SIMD kernel for a depthwise convolution with any window, dilation and depth multiplier.

#include <span>

#include "backends/cpu/output_params.hpp"

namespace falconet::cpu {

/// The kernel's arguments. One call computes one vector of channels for a strip of output rows.
///
/// The kernel first copies its input into the staging buffer `staged`, where it is padded, widened
/// to the lanes' type, and has its zero point subtracted. Each pixel is then one aligned vector, so
/// the inner loop needs no checks for edges and no conversions.
struct GeneralDepthwiseArgs {
  /// Pixels are summed this many at a time.
  static constexpr int block_pixels = 8;

  /// A pointer to each input row that the strip reads, or null for a row of padding.
  std::span<const std::byte* const> rows;
  /// The pixels of padding on the left, of the input, and of padding on the right.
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

  /// Where each output pixel's window starts, and where each tap lies from that start, both counted
  /// in pixels of the staging buffer. `pixel_offsets` is padded to whole blocks.
  const int32_t* pixel_offsets = nullptr;
  std::span<const int32_t> tap_offsets;
  /// The call computes the strip's output pixels [first_pixel, pixels). `first_pixel` is a multiple
  /// of `block_pixels`. Unless it is 0, an earlier call has filled the staging buffer.
  int64_t first_pixel = 0;
  int64_t pixels = 0;

  /// One vector each of the bias (int32 for integer types), the requantisation multipliers, and
  /// then each tap's weights.
  const std::byte* parameters = nullptr;
  OutputParams output_params;
  std::byte* output = nullptr;
  /// The distance in elements from one output pixel to the next.
  int64_t output_stride = 0;
};

struct GeneralDepthwiseKernels {
  using Function = void (*)(const GeneralDepthwiseArgs&);
  /// With `sums_floats`, the lanes and the weights are float32, or fp16 for an fp16 tensor.
  /// Otherwise they are int32. The fp16 kernel takes no depth multiplier.
  Function (*find)(DType dtype, bool sums_floats);
};

}  // namespace falconet::cpu
