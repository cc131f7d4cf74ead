#include "ops/linear/resize.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/call_context.hpp"
#include "formats/onnx/operators.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

// Each position of a resized axis has an entry in a table.
constexpr double max_extent = 1 << 27;

enum class Transform : uint8_t {
  half_pixel,
  half_pixel_symmetric,
  pytorch_half_pixel,
  tf_half_pixel_for_nn,
  align_corners,
  asymmetric,
  tf_crop_and_resize,
};

/// How one axis changes. Its scale is `numerator / denominator`.
struct Stretch {
  int axis = 0;
  double input = 0;
  double output = 0;
  double numerator = 1;
  double denominator = 1;
  /// The region of interest, in fractions of the input.
  double start = 0;
  double end = 1;

  double scale() const { return numerator / denominator; }

  /// A ratio of sizes is exact. A given scale is a rounded float32, so the quotient is rounded
  /// likewise, or 3 / 0.6 would fall short of 5.
  double unscaled(double position, double shift = 0) const {
    const double quotient = position * denominator / numerator + shift;
    return denominator == 1 ? static_cast<float>(quotient) : quotient;
  }

  double source(double position, Transform transform) const {
    const double centred = unscaled(position + 0.5) - 0.5;
    switch (transform) {
      case Transform::half_pixel: return centred;
      case Transform::half_pixel_symmetric:
        return unscaled(position + 0.5, (input - output / scale()) / 2) - 0.5;
      case Transform::pytorch_half_pixel: return output > 1 ? centred : 0;
      case Transform::tf_half_pixel_for_nn: return centred + 0.5;
      case Transform::align_corners: return output > 1 ? position * (input - 1) / (output - 1) : 0;
      case Transform::asymmetric: return unscaled(position);
      default:
        return output > 1
                   ? start * (input - 1) + position * (end - start) * (input - 1) / (output - 1)
                   : (start + end) * (input - 1) / 2;
    }
  }
};

using Stretches = std::vector<Stretch>;

Stretches stretches_of(const Site& n) {
  std::vector<int64_t> all(n[0].rank());
  std::iota(all.begin(), all.end(), 0);
  Stretches stretches;
  for (const int64_t axis : n.integers("axes", all)) {
    stretches.push_back({normalise_axis(axis, n[0].rank()), static_cast<double>(n[0].dim(axis))});
  }
  return stretches;
}

void set_scales(Stretches& stretches, const std::vector<double>& scales) {
  require(scales.size() == stretches.size(), "there are {} scales for {} axes", scales.size(),
          stretches.size());
  for (size_t i = 0; i < scales.size(); ++i) {
    require(scales[i] > 0, "a scale is {}, but must be positive", scales[i]);
    stretches[i].numerator = scales[i];
    stretches[i].output = std::floor(static_cast<float>(stretches[i].input * scales[i]));
  }
}

void set_sizes(Stretches& stretches, const Site& n, const std::vector<double>& sizes) {
  require(sizes.size() == stretches.size(), "there are {} sizes for {} axes", sizes.size(),
          stretches.size());
  for (size_t i = 0; i < sizes.size(); ++i) {
    require(sizes[i] >= 0, "a size is {}, but can't be negative", sizes[i]);
    stretches[i].output = stretches[i].numerator = sizes[i];
    stretches[i].denominator = stretches[i].input;
  }
  const int sign = n.choice<int>("keep_aspect_ratio_policy",
                                 {{"stretch", 0}, {"not_larger", -1}, {"not_smaller", 1}});
  if (sign == 0) return;
  const Stretch leader =
      std::ranges::max(stretches, {}, [&](const Stretch& one) { return sign * one.scale(); });
  for (Stretch& stretch : stretches) {
    stretch.numerator = leader.numerator;
    stretch.denominator = leader.denominator;
    stretch.output = std::floor(stretch.input * leader.numerator / leader.denominator + 0.5);
  }
}

void set_region(Stretches& stretches, const std::vector<double>& region) {
  require(region.size() == 2 * stretches.size(), "the region has {} numbers for {} axes",
          region.size(), stretches.size());
  for (size_t i = 0; i < stretches.size(); ++i) {
    stretches[i].start = region[i];
    stretches[i].end = region[stretches.size() + i];
  }
}

std::vector<double> coordinates_of(const Stretch& stretch, Transform transform) {
  if (!(stretch.output <= max_extent)) {
    fail(Error::Kind::limit, "axis {} can't be resized to {}: the limit is 2^27", stretch.axis,
         stretch.output);
  }
  std::vector<double> coordinates = table_of<double>(static_cast<int64_t>(stretch.output));
  for (size_t i = 0; i < coordinates.size(); ++i) {
    coordinates[i] = stretch.source(static_cast<double>(i), transform);
  }
  return coordinates;
}

/// `fill` wherever an output lies outside the input along this axis.
Value extrapolated(Value y, const Stretch& stretch, double fill) {
  std::vector<int64_t> outside;
  for (const double at : coordinates_of(stretch, Transform::tf_crop_and_resize)) {
    outside.push_back(at < 0 || at > stretch.input - 1 ? 1 : 0);
  }
  if (std::ranges::count(outside, 1) == 0) return y;
  Shape shape(y.rank(), 1);
  shape[stretch.axis] = std::ssize(outside);
  return ops::select(y.graph().integers(outside, {DType::boolean, shape}), scalar_like(y, fill), y);
}

Sampling sampling_of(const Site& n, const Stretch& stretch) {
  Sampling sampling;
  sampling.filter = n.choice<Filter>("mode", {{"nearest", Filter::nearest},
                                              {"linear", Filter::linear},
                                              {"bilinear", Filter::linear},
                                              {"cubic", Filter::cubic}});
  if (n.opset < 11) {
    sampling.rounding = stretch.scale() < 1 ? Rounding::ceil : Rounding::floor;
    return sampling;
  }
  sampling.rounding =
      n.choice<Rounding>("nearest_mode", {{"round_prefer_floor", Rounding::half_down},
                                          {"round_prefer_ceil", Rounding::half_up},
                                          {"floor", Rounding::floor},
                                          {"ceil", Rounding::ceil}});
  sampling.cubic_coefficient = n.real("cubic_coeff_a", -0.75F);
  sampling.exclude_outside = n.flag("exclude_outside");
  if (n.flag("antialias")) sampling.stretch = std::max(1.0, 1 / stretch.scale());
  return sampling;
}

Value resample(const Site& n, const Stretches& stretches, Transform transform) {
  const bool crops = transform == Transform::tf_crop_and_resize;
  if (!crops) n.ignore({"extrapolation_value"});
  auto elements = static_cast<double>(n[0].size());
  for (const Stretch& stretch : stretches)
    elements *= stretch.output / std::max(stretch.input, 1.0);
  check_room(elements * static_cast<double>(size_of(n[0].dtype())));
  std::vector<ResizeAxis> tables;
  for (const Stretch& stretch : stretches) {
    const Sampling sampling = sampling_of(n, stretch);
    const bool whole = stretch.start == 0 && stretch.end == 1;
    if (stretch.numerator == stretch.denominator && whole) continue;
    tables.push_back(resize_axis(stretch.axis, n[0].dim(stretch.axis),
                                 coordinates_of(stretch, transform), sampling));
  }
  Value y = ops::resize(n[0], std::move(tables));
  for (const Stretch& stretch : stretches) {
    if (crops) y = extrapolated(y, stretch, n.real("extrapolation_value", 0));
  }
  return y;
}

/// Upsample, and Resize in opset 10.
Value upsample(const Site& n) {
  Stretches stretches = stretches_of(n);
  const std::vector<float> listed = n.reals("scales");
  set_scales(stretches, n[1] ? n[1].reals() : std::vector<double>(listed.begin(), listed.end()));
  return resample(n, stretches, Transform::asymmetric);
}

Value any_resize(const Site& n) {
  if (n.opset < 11) return upsample(n);
  const auto transform = n.choice<Transform>(
      "coordinate_transformation_mode", {{"half_pixel", Transform::half_pixel},
                                         {"half_pixel_symmetric", Transform::half_pixel_symmetric},
                                         {"pytorch_half_pixel", Transform::pytorch_half_pixel},
                                         {"tf_half_pixel_for_nn", Transform::tf_half_pixel_for_nn},
                                         {"align_corners", Transform::align_corners},
                                         {"asymmetric", Transform::asymmetric},
                                         {"tf_crop_and_resize", Transform::tf_crop_and_resize}});
  const auto is_given = [&](size_t input) { return n[input] && n[input].size() > 0; };
  require(is_given(2) != is_given(3), "it needs either scales or sizes");
  Stretches stretches = stretches_of(n);
  if (is_given(2)) {
    set_scales(stretches, n[2].reals());
    n.ignore({"keep_aspect_ratio_policy"});  // It applies to sizes only.
  } else {
    set_sizes(stretches, n, n[3].reals());
  }
  if (transform == Transform::tf_crop_and_resize && is_given(1))
    set_region(stretches, n[1].reals());
  return resample(n, stretches, transform);
}

}  // namespace

Rules resize_rules() { return {{"Resize", any_resize}, {"Upsample", upsample}}; }

}  // namespace falconet::onnx
