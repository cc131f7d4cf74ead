#pragma once

#include "backends/cpu/product_kernels.hpp"

namespace falconet::cpu {

/// The transforms of Winograd's F(m x m, 3 x 3), for one tile and many channels. A tile reads
/// n x n pixels, where n = m + 2, and its n * n positions lie `position_stride` floats apart.
struct WinogradTransforms {
  /// Input channels are taken in chunks of this many.
  static constexpr int64_t chunk = 32;

  /// `pixels` holds the n * n input pixels. Writes whole vectors.
  void (*input)(const float* const* pixels, int64_t channels, float* to, int64_t position_stride,
                int64_t chunk_stride);

  struct Output {
    const float* from;
    int64_t position_stride;
    int64_t channels;
    const float* bias;
    /// The rows and columns of the tile that lie within the image.
    int64_t height;
    int64_t width;
    /// Strides count floats. The residual may be null.
    float* to;
    int64_t pixel_stride;
    int64_t row_stride;
    const float* residual;
    int64_t residual_pixel_stride;
    int64_t residual_row_stride;
    Finish finish;
  };
  void (*output)(const Output& tile);

  /// From nine taps of `count` floats, one after another, to the positions. `count` is whole
  /// vectors.
  void (*weights)(const float* from, int64_t count, float* to, int64_t position_stride);
};

struct WinogradKernels {
  WinogradTransforms two;
  WinogradTransforms four;
};

}  // namespace falconet::cpu
