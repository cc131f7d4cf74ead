// Resize and Upsample. Each of ONNX's coordinate transformations and modes is evaluated here, into
// the tables of source indices and weights that the IR's Resize takes.

#include "ops/linear/resize.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/call_context.hpp"
#include "formats/onnx/operators.hpp"
#include "ir/shape_trace.hpp"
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
  /// `output` with its formula, and whether the scale is the ratio of the two extents.
  SymInt new_extent = 0;
  bool is_ratio = false;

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
                        static_cast<double>(layer.input(0).dim(axis).hint())});
  }
  return scalings;
}

/// floor(extent * scale), in float32 as the specification has it.
SymInt scaled_extent(SymInt extent, double scale) {
  const auto scaled = [scale](int64_t input) {
    const double output = std::floor(static_cast<float>(static_cast<double>(input) * scale));
    return static_cast<int64_t>(std::min(output, 0x1p62));
  };
  // A whole scale gives a plain product, which planning can compare with other extents.
  const bool is_whole = scale == std::floor(scale) && scale <= 1024 && extent < (1 << 14);
  if (is_whole) return extent * static_cast<int64_t>(scale);
  return ShapeTrace::apply(
      text("scale by {}", scale), {extent}, scaled(extent.hint()),
      [scaled](std::span<const int64_t> operands) { return scaled(operands[0]); });
}

void set_scales(AxisScalings& scalings, Value x, const std::vector<double>& scales) {
  require(scales.size() == scalings.size(), "there are {} scales for {} axes", scales.size(),
          scalings.size());
  for (size_t i = 0; i < scales.size(); ++i) {
    require(scales[i] > 0, "a scale is {}, but must be positive", scales[i]);
    scalings[i].numerator = scales[i];
    scalings[i].output = std::floor(static_cast<float>(scalings[i].input * scales[i]));
    scalings[i].new_extent = scaled_extent(x.dim(scalings[i].axis), scales[i]);
  }
}

void set_sizes(AxisScalings& scalings, const LayerContext& layer, const SymShape& sizes) {
  require(sizes.size() == scalings.size(), "there are {} sizes for {} axes", sizes.size(),
          scalings.size());
  for (size_t i = 0; i < sizes.size(); ++i) {
    require(sizes[i] >= 0, "a size is {}, but can't be negative", sizes[i]);
    scalings[i].output = scalings[i].numerator = static_cast<double>(sizes[i].hint());
    scalings[i].new_extent = sizes[i];
    scalings[i].is_ratio = true;
    scalings[i].denominator = scalings[i].input;
  }
  const int sign = layer.choice<int>("keep_aspect_ratio_policy",
                                     {{"stretch", 0}, {"not_larger", -1}, {"not_smaller", 1}});
  if (sign == 0) return;
  for (AxisScaling& scaling : scalings) {
    // These conversions specialise the plan, since each axis's scale depends on all the extents.
    scaling.denominator = static_cast<double>(layer.input(0).dim(scaling.axis));
    scaling.numerator = static_cast<double>(scaling.new_extent);
  }
  // To keep the aspect ratio, every axis takes the smallest scale, or the largest.
  const AxisScaling leader =
      std::ranges::max(scalings, {}, [&](const AxisScaling& one) { return sign * one.scale(); });
  for (AxisScaling& scaling : scalings) {
    scaling.numerator = leader.numerator;
    scaling.denominator = leader.denominator;
    scaling.output = std::floor(scaling.input * leader.numerator / leader.denominator + 0.5);
    scaling.new_extent = static_cast<int64_t>(std::min(scaling.output, 0x1p62));
    scaling.is_ratio = false;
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
  SymShape shape(y.rank(), 1);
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
  return sampling;
}

Value resample(const LayerContext& layer, const AxisScalings& scalings,
               CoordinateTransform transform) {
  const bool crops = transform == CoordinateTransform::tf_crop_and_resize;
  if (!crops) layer.ignore({"extrapolation_value"});
  auto elements = static_cast<double>(layer.input(0).size().hint());
  for (const AxisScaling& scaling : scalings) {
    elements *= scaling.output / std::max(scaling.input, 1.0);
  }
  check_room(elements * static_cast<double>(size_of(layer.input(0).dtype())));
  std::vector<ResizeAxis> tables;
  for (const AxisScaling& scaling : scalings) {
    const Sampling sampling = sampling_of(layer, scaling);
    const bool antialiases = layer.opset >= 11 && layer.flag("antialias");
    // Cropping marks the positions outside the input with a constant, so it specialises the plan.
    const SymInt extent = layer.input(0).dim(scaling.axis);
    const SymInt input = crops ? SymInt(int64_t{extent}) : extent;
    const SymInt output = crops ? SymInt(int64_t{scaling.new_extent}) : scaling.new_extent;
    const bool keeps_size =
        scaling.is_ratio ? input == output : scaling.numerator == scaling.denominator;
    if (keeps_size && scaling.start == 0 && scaling.end == 1) continue;
    tables.push_back(sampled_axis(scaling.axis, input, output, [=](int64_t from, int64_t to) {
      AxisScaling sized = scaling;
      sized.input = static_cast<double>(from);
      sized.output = static_cast<double>(to);
      if (sized.is_ratio) {
        sized.numerator = sized.output;
        sized.denominator = sized.input;
      }
      Sampling stretched = sampling;
      if (antialiases) stretched.stretch = std::max(1.0, 1 / sized.scale());
      return resize_axis(sized.axis, from, coordinates_of(sized, transform), stretched);
    }));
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
  set_scales(
      scalings, layer.input(0),
      layer.input(1) ? layer.input(1).reals() : std::vector<double>(listed.begin(), listed.end()));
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
    set_scales(scalings, layer.input(0), layer.input(2).reals());
    layer.ignore({"keep_aspect_ratio_policy"});  // It applies to sizes only.
  } else {
    set_sizes(scalings, layer, layer.input(3).sym_integers());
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
