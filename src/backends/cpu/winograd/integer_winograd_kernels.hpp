#pragma once

#include <cstddef>

#include "backends/cpu/output_params.hpp"

namespace falconet::cpu {

/// The transforms of Winograd's F(2 x 2, 3 x 3) in integers, each for one tile and many channels. A
/// tile makes 2 x 2 output pixels from 4 x 4 input pixels, and has 16 positions in the transformed
/// domain. The transform of the weights is doubled along each axis to keep it whole, so the sums
/// come out four times too large.
struct IntegerWinogradKernels {
  struct Input {
    DType dtype;
    int32_t zero_point;
    int64_t channels;
    /// The elements from one position to the next.
    int64_t position_stride;
  };
  /// Transforms the tile of 8-bit `pixels`, less their zero point. It writes whole vectors.
  void (*input)(const Input& input, const std::byte* const* pixels, int16_t* to);

  struct Output {
    const int32_t* from;
    int64_t position_stride;
    int64_t channels;
    /// These two are padded to whole vectors.
    const int32_t* bias;
    const float* multipliers;
    /// The rows and columns of the tile that lie within the image.
    int64_t height;
    int64_t width;
    /// These strides count bytes.
    std::byte* to;
    int64_t pixel_stride;
    int64_t row_stride;
    OutputParams output_params;
  };
  /// Transforms one tile's sums into pixels, adds the bias, and requantises.
  void (*output)(const Output& tile);

  /// Computes the four positions of one `row` of the transformed weights, and writes them one after
  /// another. Each of those, and each of the nine `taps`, has `count` elements, which must be a
  /// whole number of vectors.
  void (*weights)(const int16_t* taps, int64_t count, int row, int16_t* to);
};

}  // namespace falconet::cpu
