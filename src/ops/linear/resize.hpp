#pragma once

// Resizing by interpolation, as separable tables of source positions and weights.

#include "ir/graph.hpp"

namespace falconet::ops {

/// How one axis is resampled. Output position `o` is the sum, over t in [0, taps), of the input at
/// `sources[o * taps + t]` times `weights[o * taps + t]`. A table with one tap and no weights
/// copies its sources, as nearest-neighbour resizing does.
struct ResizeAxis {
  /// Makes the table for an input extent and an output extent.
  using Sampler = std::function<ResizeAxis(int64_t input, int64_t output)>;

  int axis = 0;
  int taps = 1;
  std::vector<std::int32_t> sources;
  std::vector<float> weights;

  /// Set only if an extent has a formula, so that the table must be made again for each shape.
  Sampler sampler = nullptr;
  SymInt input = 0;
  SymInt output = 0;

  SymInt extent() const { return sampler ? output : SymInt(std::ssize(sources) / taps); }
};

/// Resamples some axes, one after another in the order given. The tables encode the conventions for
/// coordinates and filters, so backends need know none of them.
///
/// A table without weights suits any type. Weighted sums run over the taps in order, in float32 (or
/// float64 for a float64 x), with each product and sum rounded. Integers are interpolated as raw
/// numbers. After the last axis they are rounded, with ties to even, and saturated. The result has
/// x's ElementType.
struct Resize final : Op {
  std::vector<ResizeAxis> axes;

  std::string_view name() const override { return "Resize"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  SharedOp rebound(const SymIntUpdate& update) const override;
};

enum class Filter : std::uint8_t { nearest, linear, cubic };
enum class Rounding : std::uint8_t { floor, ceil, half_down, half_up };

/// How values between the input's samples are interpolated.
struct Sampling {
  Filter filter = Filter::linear;
  /// How `nearest` rounds a coordinate.
  Rounding rounding = Rounding::floor;
  double cubic_coefficient = -0.75;
  /// Whether taps outside the input are dropped and the other weights renormalised. Otherwise such
  /// taps read the edge.
  bool exclude_outside = false;
  /// The filter is widened by this factor. A factor above 1 antialiases.
  double stretch = 1;
};

/// Makes the table that samples an axis of `extent` at `coordinates`, which has a position in the
/// input for each output.
ResizeAxis resize_axis(int axis, int64_t extent, const std::vector<double>& coordinates,
                       const Sampling& sampling);

/// The table that `sampler` makes for these extents, which may have formulas.
ResizeAxis sampled_axis(int axis, SymInt input, SymInt output, ResizeAxis::Sampler sampler);

/// Adds a Resize, leaving out any axis whose table changes nothing.
Value resize(Value x, std::vector<ResizeAxis> axes);

/// Resizes [batch, height, width, channels] by TensorFlow's conventions, `nearest` or `linear`.
Value resize_image(Value x, SymInt height, SymInt width, Filter filter, bool align_corners,
                   bool half_pixel_centres);

}  // namespace falconet::ops
