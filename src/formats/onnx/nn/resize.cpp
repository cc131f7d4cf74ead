// Resize and Upsample. Each of ONNX's coordinate transformations and modes is evaluated here, into
// the tables of source indices and weights that the IR's Resize takes.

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

// Each position along a resized axis has an entry in a table, so the extent needs a limit.
constexpr double max_extent = 1 << 27;

enum class CoordinateTransform : uint8_t {
  half_pixel,
  half_pixel_symmetric,
  pytorch_half_pixel,
  tf_half_pixel_for_nn,
  align_corners,
  asymmetric,
  tf_crop_and_resize,
};

/// How one axis is resized, from the extent `input` to `output`. Its scale is `numerator /
/// denominator`.
struct AxisScaling {
  int axis = 0;
  double input = 0;
  double output = 0;
  double numerator = 1;
  double denominator = 1;
  /// The region of interest, in fractions of the input.
  double start = 0;
  double end = 1;

  double scale() const { return numerator / denominator; }

  /// position / scale + shift. A ratio of sizes is exact, but a given scale is a rounded float32,
  /// so the quotient is then rounded to float32 too. Otherwise 3 / 0.6 would fall just short of 5.
  double unscaled(double position, double shift = 0) const {
    const double quotient = position * denominator / numerator + shift;
    return denominator == 1 ? static_cast<float>(quotient) : quotient;
  }

  /// The input coordinate of an output position, by the formulae of
  /// `coordinate_transformation_mode`.
  double source(double position, CoordinateTransform transform) const {
    const double centred = unscaled(position + 0.5) - 0.5;
    switch (transform) {
      case CoordinateTransform::half_pixel: return centred;
      case CoordinateTransform::half_pixel_symmetric:
        return unscaled(position + 0.5, (input - output / scale()) / 2) - 0.5;
      case CoordinateTransform::pytorch_half_pixel: return output > 1 ? centred : 0;
      case CoordinateTransform::tf_half_pixel_for_nn: return centred + 0.5;
      case CoordinateTransform::align_corners:
        return output > 1 ? position * (input - 1) / (output - 1) : 0;
      case CoordinateTransform::asymmetric: return unscaled(position);
      default:
        return output > 1
                   ? start * (input - 1) + position * (end - start) * (input - 1) / (output - 1)
                   : (start + end) * (input - 1) / 2;
    }
  }
};

using AxisScalings = std::vector<AxisScaling>;

AxisScalings scalings_of(const LayerContext& layer) {
  std::vector<int64_t> all(layer.input(0).rank());
  std::iota(all.begin(), all.end(), 0);
  AxisScalings scalings;
  for (const int64_t axis : layer.integers("axes", all)) {
    scalings.push_back({normalise_axis(axis, layer.input(0).rank()),
                        static_cast<double>(layer.input(0).dim(axis))});
  }
  return scalings;
}

void set_scales(AxisScalings& scalings, const std::vector<double>& scales) {
  require(scales.size() == scalings.size(), "there are {} scales for {} axes", scales.size(),
          scalings.size());
  for (size_t i = 0; i < scales.size(); ++i) {
    require(scales[i] > 0, "a scale is {}, but must be positive", scales[i]);
    scalings[i].numerator = scales[i];
    scalings[i].output = std::floor(static_cast<float>(scalings[i].input * scales[i]));
  }
}

void set_sizes(AxisScalings& scalings, const LayerContext& layer,
               const std::vector<double>& sizes) {
  require(sizes.size() == scalings.size(), "there are {} sizes for {} axes", sizes.size(),
          scalings.size());
  for (size_t i = 0; i < sizes.size(); ++i) {
    require(sizes[i] >= 0, "a size is {}, but can't be negative", sizes[i]);
    scalings[i].output = scalings[i].numerator = sizes[i];
    scalings[i].denominator = scalings[i].input;
  }
  const int sign = layer.choice<int>("keep_aspect_ratio_policy",
                                     {{"stretch", 0}, {"not_larger", -1}, {"not_smaller", 1}});
  if (sign == 0) return;
  // To keep the aspect ratio, every axis takes the smallest scale, or the largest.
  const AxisScaling leader =
      std::ranges::max(scalings, {}, [&](const AxisScaling& one) { return sign * one.scale(); });
  for (AxisScaling& scaling : scalings) {
    scaling.numerator = leader.numerator;
    scaling.denominator = leader.denominator;
    scaling.output = std::floor(scaling.input * leader.numerator / leader.denominator + 0.5);
  }
}

void set_region(AxisScalings& scalings, const std::vector<double>& region) {
  require(region.size() == 2 * scalings.size(), "the region has {} numbers for {} axes",
          region.size(), scalings.size());
  for (size_t i = 0; i < scalings.size(); ++i) {
    scalings[i].start = region[i];
    scalings[i].end = region[scalings.size() + i];
  }
}

std::vector<double> coordinates_of(const AxisScaling& scaling, CoordinateTransform transform) {
  if (!(scaling.output <= max_extent)) {
    fail(Error::Kind::limit, "axis {} can't be resized to {}: the limit is 2^27", scaling.axis,
         scaling.output);
  }
  std::vector<double> coordinates = table_of<double>(static_cast<int64_t>(scaling.output));
  for (size_t i = 0; i < coordinates.size(); ++i) {
    coordinates[i] = scaling.source(static_cast<double>(i), transform);
  }
  return coordinates;
}

/// For tf_crop_and_resize: puts `fill` wherever an output lies outside the input along this axis.
Value extrapolated(Value y, const AxisScaling& scaling, double fill) {
  std::vector<int64_t> outside;
  for (const double at : coordinates_of(scaling, CoordinateTransform::tf_crop_and_resize)) {
    outside.push_back(at < 0 || at > scaling.input - 1 ? 1 : 0);
  }
  if (std::ranges::count(outside, 1) == 0) return y;
  Shape shape(y.rank(), 1);
  shape[scaling.axis] = std::ssize(outside);
  return ops::select(y.graph().integers(outside, {DType::boolean, shape}), scalar_like(y, fill), y);
}

Sampling sampling_of(const LayerContext& layer, const AxisScaling& scaling) {
  Sampling sampling;
  sampling.filter = layer.choice<Filter>("mode", {{"nearest", Filter::nearest},
                                                  {"linear", Filter::linear},
                                                  {"bilinear", Filter::linear},
                                                  {"cubic", Filter::cubic}});
  if (layer.opset < 11) {
    sampling.rounding = scaling.scale() < 1 ? Rounding::ceil : Rounding::floor;
    return sampling;
  }
  sampling.rounding =
      layer.choice<Rounding>("nearest_mode", {{"round_prefer_floor", Rounding::half_down},
                                              {"round_prefer_ceil", Rounding::half_up},
                                              {"floor", Rounding::floor},
                                              {"ceil", Rounding::ceil}});
  sampling.cubic_coefficient = layer.real("cubic_coeff_a", -0.75F);
  sampling.exclude_outside = layer.flag("exclude_outside");
  if (layer.flag("antialias")) sampling.stretch = std::max(1.0, 1 / scaling.scale());
  return sampling;
}

Value resample(const LayerContext& layer, const AxisScalings& scalings,
               CoordinateTransform transform) {
  const bool crops = transform == CoordinateTransform::tf_crop_and_resize;
  if (!crops) layer.ignore({"extrapolation_value"});
  auto elements = static_cast<double>(layer.input(0).size());
  for (const AxisScaling& scaling : scalings) {
    elements *= scaling.output / std::max(scaling.input, 1.0);
  }
  check_room(elements * static_cast<double>(size_of(layer.input(0).dtype())));
  std::vector<ResizeAxis> tables;
  for (const AxisScaling& scaling : scalings) {
    const Sampling sampling = sampling_of(layer, scaling);
    const bool whole = scaling.start == 0 && scaling.end == 1;
    if (scaling.numerator == scaling.denominator && whole) continue;
    tables.push_back(resize_axis(scaling.axis, layer.input(0).dim(scaling.axis),
                                 coordinates_of(scaling, transform), sampling));
  }
  Value y = ops::resize(layer.input(0), std::move(tables));
  for (const AxisScaling& scaling : scalings) {
    if (crops) y = extrapolated(y, scaling, layer.real("extrapolation_value", 0));
  }
  return y;
}

/// Upsample, and Resize in opset 10.
Value translate_upsample(const LayerContext& layer) {
  AxisScalings scalings = scalings_of(layer);
  const std::vector<float> listed = layer.reals("scales");
  set_scales(scalings, layer.input(1) ? layer.input(1).reals()
                                      : std::vector<double>(listed.begin(), listed.end()));
  return resample(layer, scalings, CoordinateTransform::asymmetric);
}

/// From opset 11, the inputs are X, roi, scales and sizes.
Value translate_resize(const LayerContext& layer) {
  if (layer.opset < 11) return translate_upsample(layer);
  const auto transform = layer.choice<CoordinateTransform>(
      "coordinate_transformation_mode",
      {{"half_pixel", CoordinateTransform::half_pixel},
       {"half_pixel_symmetric", CoordinateTransform::half_pixel_symmetric},
       {"pytorch_half_pixel", CoordinateTransform::pytorch_half_pixel},
       {"tf_half_pixel_for_nn", CoordinateTransform::tf_half_pixel_for_nn},
       {"align_corners", CoordinateTransform::align_corners},
       {"asymmetric", CoordinateTransform::asymmetric},
       {"tf_crop_and_resize", CoordinateTransform::tf_crop_and_resize}});
  const auto is_given = [&](size_t input) {
    return layer.input(input) && layer.input(input).size() > 0;
  };
  require(is_given(2) != is_given(3), "it needs either scales or sizes");
  AxisScalings scalings = scalings_of(layer);
  if (is_given(2)) {
    set_scales(scalings, layer.input(2).reals());
    layer.ignore({"keep_aspect_ratio_policy"});  // It applies to sizes only.
  } else {
    set_sizes(scalings, layer, layer.input(3).reals());
  }
  if (transform == CoordinateTransform::tf_crop_and_resize && is_given(1)) {
    set_region(scalings, layer.input(1).reals());
  }
  return resample(layer, scalings, transform);
}

}  // namespace

OperatorTable resize_operators() {
  return {{"Resize", translate_resize}, {"Upsample", translate_upsample}};
}

}  // namespace falconet::onnx
