#pragma once

#include "ir/graph.hpp"

namespace falconet::ops {

/// How one axis is resampled: output position `o` is the sum, over t in [0, taps), of the input at
/// `sources[o * taps + t]` times `weights[o * taps + t]`. One tap without weights is a plain pick.
struct ResizeAxis {
  int axis = 0;
  int taps = 1;
  std::vector<std::int32_t> sources;
  std::vector<float> weights;

  int64_t extent() const { return std::ssize(sources) / taps; }
};

/// Resamples some axes, one after another in the order given. The tables hold every convention for
/// coordinates and filters, so backends know none of them.
///
/// Picks suit any type. Weighted sums run over the taps in order, in float32 (float64 for float64),
/// with each product and sum rounded. Integers go through that as raw numbers, and after the last
/// axis are rounded, ties to even, and saturated. The result has x's ElementType.
struct Resize final : Op {
  std::vector<ResizeAxis> axes;

  std::string_view name() const override { return "Resize"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
};

enum class Filter : std::uint8_t { nearest, linear, cubic };
enum class Rounding : std::uint8_t { floor, ceil, half_down, half_up };

struct Sampling {
  Filter filter = Filter::linear;
  /// For `nearest`.
  Rounding rounding = Rounding::floor;
  double cubic_coefficient = -0.75;
  /// Whether taps outside the input are dropped, and the rest scaled up, rather than clamped.
  bool exclude_outside = false;
  /// Widens the filter by this factor, which above 1 is antialiasing.
  double stretch = 1;
};

/// The table that samples an axis of `extent` at the given input coordinates, one for each output.
ResizeAxis resize_axis(int axis, int64_t extent, const std::vector<double>& coordinates,
                       const Sampling& sampling);

/// Leaves out axes whose tables change nothing.
Value resize(Value x, std::vector<ResizeAxis> axes);

/// Resizes [batch, height, width, channels] by TensorFlow's conventions, `nearest` or `linear`.
Value resize_image(Value x, int64_t height, int64_t width, Filter filter, bool align_corners,
                   bool half_pixel_centres);

}  // namespace falconet::ops
