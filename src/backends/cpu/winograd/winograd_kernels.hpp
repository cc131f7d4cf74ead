#pragma once

#include "backends/cpu/output_params.hpp"

namespace falconet::cpu {

/// The transforms of Winograd's F(m x m, 3 x 3), each for one tile and many channels. A tile makes
/// m x m output pixels from n x n input pixels, where n = m + 2. In the transformed domain it has n
/// * n positions, which lie `position_stride` floats apart.
struct WinogradTransforms {
  /// Input channels are taken in chunks of this many.
  static constexpr int64_t chunk = 32;

  /// Transforms one tile of the input. `pixels` points to each of its n * n pixels. It writes whole
  /// vectors, and puts each chunk of channels `chunk_stride` floats after the one before.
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
    OutputParams output_params;
  };
  /// Transforms one tile's sums into pixels, adds the bias and the residual, and clamps.
  void (*output)(const Output& tile);

  /// Transforms weights. `from` holds the nine taps one after another, with `count` floats each.
  /// `count` must be a whole number of vectors.
  void (*weights)(const float* from, int64_t count, float* to, int64_t position_stride);
};

struct WinogradKernels {
  WinogradTransforms f2x2;
  WinogradTransforms f4x4;
};

}  // namespace falconet::cpu
