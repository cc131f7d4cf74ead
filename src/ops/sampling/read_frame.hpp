#pragma once

// Turns the bytes of a camera's frame into a model's input.

#include <array>
#include <optional>

#include "ops/linear/resize.hpp"

namespace falconet::ops {

/// Where a frame's 8-bit samples lie. Each pixel has `components` of them, in the order in which
/// they are stored, so NV21's second component is V.
struct FramePlanes {
  enum class Packing : std::uint8_t {
    interleaved,  ///< 1, 3 or 4 components side by side.
    semi_planar,  ///< A plane of luma, and a plane with a pair of chroma samples for 2 x 2 pixels.
    planar,       ///< A plane of luma, and two planes with a sample each for 2 x 2 pixels.
    yuyv,         ///< Four samples for 2 x 1 pixels.
  };

  /// One component's sample for pixel (x, y) is at byte
  /// `offset + (y >> y_shift) * stride + (x >> x_shift) * step`.
  struct Samples {
    int64_t offset = 0;
    int64_t stride = 0;
    int64_t step = 1;
    int x_shift = 0;
    int y_shift = 0;
  };

  Packing packing = Packing::interleaved;
  int components = 3;
  int64_t width = 0;
  int64_t height = 0;
  int64_t stride = 0;
  int64_t chroma_offset = 0;
  int64_t chroma_stride = 0;

  Samples samples(int component) const;
  /// The bytes up to and including the last sample.
  int64_t extent() const;
};

/// Makes three new components of the first three, a, b and c, in fixed point. Component i is
/// (first_weight * max(a, black) + weights[i] . (b, c) + biases[i]) >> shift, clamped to 0..255.
struct ColourConversion {
  static constexpr int shift = 20;

  std::int32_t first_weight = 0;
  std::array<std::array<std::int32_t, 2>, 3> weights{};
  std::array<std::int32_t, 3> biases{};
  std::int32_t black = 0;
};

/// Inputs: the frame, as uint8 [bytes], and a table [channels, 256] of any type.
///
/// It converts the pixels' colours, resamples them to 8 bits, and pads them. Each channel of the
/// result is then the table's entry for one of the pixel's components. The result is [height,
/// width, channels], or with `channels_first`, [channels, height, width]. Every backend gives the
/// same bits.
struct ReadFrame final : Op {
  /// In fixed point, weights are multiples of one part in this many.
  static constexpr int weight_unit = 2048;

  FramePlanes planes;
  /// Only interleaved pixels may lack one.
  std::optional<ColourConversion> conversion;
  /// Their `axis` is ignored. The sources of one position must be neighbours, or repeat.
  ResizeAxis rows;
  ResizeAxis columns;
  /// Whether both tables have two taps, which are summed in fixed point with the roundings of
  /// OpenCV's INTER_LINEAR. Otherwise each level is divided by 255, and the sums are a Resize's,
  /// with the columns first. They are clamped to 0..1, multiplied by 255, and rounded with ties up.
  bool is_fixed_point = false;
  /// The rows above and below the resampled picture, and the columns to its left and right.
  std::array<int64_t, 2> padding_before{};
  std::array<int64_t, 2> padding_after{};
  std::uint8_t fill = 0;
  /// Whether the padded picture's rows become the result's columns.
  bool is_transposed = false;
  /// For each channel, the component that it looks up.
  std::vector<int> selection;
  bool channels_first = false;

  /// The extent of the padded picture's rows (0) or columns (1), before it is transposed.
  int64_t padded_extent(int axis) const;

  std::string_view name() const override { return "ReadFrame"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
};

}  // namespace falconet::ops
