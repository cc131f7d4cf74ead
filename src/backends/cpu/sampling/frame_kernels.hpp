#pragma once

// The SIMD kernels for ReadFrame. They work on rows of pixels, in which a pixel is a 32-bit word
// whose byte i is component i.

#include "ops/sampling/read_frame.hpp"

namespace falconet::cpu {

/// The kernels read and write whole vectors, so this many elements must follow every array but the
/// frame itself.
constexpr int64_t frame_slack = 32;

/// The operands of the fixed-point filter, for one row of the result.
struct PixelTaps {
  /// By the row's tap, and then the column's.
  std::array<std::array<const std::uint32_t*, 2>, 2> pixels{};
  std::array<std::int32_t, 2> row_weights{};
  std::array<const std::int32_t*, 2> column_weights{};
};

struct FrameKernels {
  /// Reads row `y` of a frame, and no byte beyond its last sample. `conversion` may be null.
  void (*read_row)(const ops::FramePlanes& planes, const ops::ColourConversion* conversion,
                   const std::uint8_t* frame, int64_t y, std::uint32_t* pixels);

  /// Computes the first `components` of `count` pixels.
  void (*blend)(const PixelTaps& taps, int components, int64_t count, std::uint32_t* pixels);

  /// Resamples a row of `width` pixels into `sums`, which has four floats for each. `columns` must
  /// have weights. `fractions` is scratch memory, with four floats for each of the row's pixels.
  void (*filter_columns)(const std::uint32_t* pixels, int64_t width, const ops::ResizeAxis& columns,
                         float* fractions, float* sums);

  /// Adds up `taps` weighted rows of such sums, and rounds them to `count` pixels.
  void (*filter_rows)(const float* const* rows, const float* weights, int taps, int64_t count,
                      std::uint32_t* pixels);
};

}  // namespace falconet::cpu
