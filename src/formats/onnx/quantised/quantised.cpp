// The default domain's quantised operators: QuantizeLinear, DequantizeLinear,
// DynamicQuantizeLinear, QLinearConv, QLinearMatMul, ConvInteger and MatMulInteger.

#include "formats/onnx/quantised/quantised.hpp"

#include <algorithm>
#include <cmath>

#include "formats/onnx/shared_translations.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/map_builder.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/linear/compact_weights.hpp"
#include "ops/linear/held_weights.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

SharedQuantisation quantisation_of(const std::vector<double>& scales, Value zero_point, int axis) {
  const std::vector<int64_t> zeros = zero_point ? zero_point.integers() : std::vector<int64_t>{0};
  Quantisation result{{scales.begin(), scales.end()}, {zeros.begin(), zeros.end()}, axis};
  if (scales.size() == 1) result.scales.resize(zeros.size(), static_cast<float>(scales[0]));
  if (zeros.size() == 1) result.zero_points.resize(scales.size(), static_cast<int32_t>(zeros[0]));
  return share(std::move(result));
}

/// Whether QuantizeLinear's or DequantizeLinear's parameters can be part of a type: they must be
/// constant, per tensor or per axis, and have positive, finite scales.
bool has_fixed_quantisation(const LayerContext& layer) {
  if (!layer.input(1).is_constant() || (layer.input(2) && !layer.input(2).is_constant()) ||
      layer.integer("block_size", 0) != 0) {
    return false;
  }
  const auto is_usable = [](double scale) { return scale > 0 && std::isfinite(scale); };
  return layer.input(1).size() > 0 && std::ranges::all_of(layer.input(1).reals(), is_usable);
}

void ignore_layout_of_one_scale(const LayerContext& layer) {
  if (layer.input(1).size() == 1) layer.ignore({"axis", "block_size"});
}

ElementType fixed_element(const LayerContext& layer, DType dtype) {
  const int axis = layer.input(1).size() > 1
                       ? normalise_axis(layer.integer("axis", 1), layer.input(0).rank())
                       : 0;
  return element_of(dtype, layer.input(1), layer.input(2), axis);
}

/// The extents of the blocks that share a number of this scale or zero point, or nothing if the
/// layer doesn't quantise in blocks.
std::optional<Shape> block_extents(const LayerContext& layer, Value parameter) {
  if (parameter.size() == 1 || layer.integer("block_size", 0) == 0) return {};
  const Value x = layer.input(0);
  const int axis = normalise_axis(layer.integer("axis", 1), x.rank());
  const int64_t block = std::min<int64_t>(layer.integer("block_size", 0), x.dim(axis));
  if (block == 0) return {};
  require(block > 0, "the block size is {}, but can't be negative", block);
  SymShape shape = x.shape();
  shape[axis] = ceil_div(shape[axis], block);
  require(parameter.shape() == shape, "blocks of {} in {} need parameters of {}, not {}", block,
          x.type(), shape, parameter.shape());
  Shape extents(x.rank(), 1);
  extents[axis] = block;
  return extents;
}

/// Shapes a scale or zero point to broadcast against the layer's first input. It may be per tensor,
/// per axis, or per block along an axis, and in the last case each number is repeated over its
/// block.
Value broadcast_parameter(const LayerContext& layer, Value parameter) {
  if (!parameter) return parameter;
  if (parameter.size() == 1) return reshape(parameter, {});
  const Value x = layer.input(0);
  const int axis = normalise_axis(layer.integer("axis", 1), x.rank());
  const std::optional<Shape> block = block_extents(layer, parameter);
  if (!block) {
    SymShape along(x.rank(), 1);
    along[axis] = x.dim(axis);
    return reshape(parameter, along);
  }
  std::vector<int64_t> repeats(x.rank() + 1, 1);
  repeats[axis + 1] = (*block)[axis];
  SymShape shape = parameter.shape();
  shape[axis] *= (*block)[axis];
  return slice(reshape(tile(unsqueeze(parameter, {axis + 1}), repeats), shape), axis,
               {0, x.dim(axis)});
}

/// DequantizeLinear in float32.
Value dequantised_first_input(const LayerContext& layer, DType output) {
  const Value x = layer.input(0);
  const Value scale = layer.input(1);
  const Value zero_point = layer.input(2);
  if (has_fixed_quantisation(layer)) {
    const Value quantised = marked(x, fixed_element(layer, x.dtype()).quantisation);
    // Only float32 operators become integer ones, so only their weights need holding.
    return output == DType::float32 ? dequantise_holding_weights(quantised) : dequantise(quantised);
  }
  if (are_quantised_weights(x, scale, zero_point)) {
    const std::optional<Shape> block = block_extents(layer, scale);
    if (block && (!zero_point || zero_point.size() == 1 || block_extents(layer, zero_point)))
      return dequantise_blocks(x, scale, zero_point, *block);
  }
  return dequantise_by(x, broadcast_parameter(layer, scale),
                       broadcast_parameter(layer, zero_point));
}

/// Ends a Map with saturate(round(units) + zero point). `units` is the index of the float32
/// instruction that gives x / scale.
Value round_into(DType dtype, MapBuilder& builder, int units, Value zero_point) {
  // Vector kernels take only a literal zero point, and adding it as a float is just as exact.
  if (zero_point) {
    units = builder.add(Scalar::add, {builder.add(Scalar::round, {units}),
                                      builder.read(cast(zero_point, DType::float32))});
  }
  builder.add(Scalar::quantise,
              {units, builder.literal(1, DType::float32), builder.literal(0, DType::int32)}, dtype);
  return builder.finish();
}

Value round_into(DType dtype, Value units, Value zero_point) {
  MapBuilder builder(units.graph());
  return round_into(dtype, builder, builder.read(cast(units, DType::float32)), zero_point);
}

/// DynamicQuantizeLinear's scale: (max(most, 0) - min(least, 0)) / 255, or 1 for an empty range.
Value dynamic_scale(Value least, Value most) {
  MapBuilder builder(least.graph());
  const int zero = builder.literal(0, DType::float32);
  const int low = builder.add(Scalar::min, {builder.read(least), zero});
  const int high = builder.add(Scalar::max, {builder.read(most), zero});
  const int step = builder.add(
      Scalar::div, {builder.add(Scalar::sub, {high, low}), builder.literal(255, DType::float32)});
  builder.add(Scalar::select,
              {builder.add(Scalar::equal, {low, high}), builder.literal(1, DType::float32), step});
  return builder.finish();
}

DType dtype_attribute(const LayerContext& layer, std::string_view name, DType fallback) {
  const int64_t code = layer.integer(name, 0);
  return code == 0 ? fallback : dtype_from(code);
}

/// An operand of ConvInteger or MatMulInteger, and the zero point, if any, that must still be
/// subtracted at run time.
struct IntegerOperand {
  Value values;
  Value zero_point;
};

/// Makes a constant zero point part of x's type, with the scale 1, if it is one number or one for
/// each index along `axis`. Any other zero point is returned beside x.
IntegerOperand attach_zero_point(Value x, Value zero_point, std::optional<int> axis) {
  if (!zero_point) return {x};
  require(zero_point.dtype() == x.dtype(), "the zero point {} doesn't suit {}", zero_point.type(),
          x.type());
  const bool single = zero_point.size() == 1;
  if (zero_point.is_constant() && (single || (axis && zero_point.rank() == 1))) {
    return {marked(x, quantisation_of({1}, zero_point, axis.value_or(0)))};
  }
  return {x, single ? reshape(zero_point, {}) : zero_point};
}

Value minus(Value x, Value zero_point, DType dtype) {
  return zero_point ? cast(raw(x), dtype) - cast(zero_point, dtype) : cast(raw(x), dtype);
}

/// The inputs are x, w, x_zero_point and w_zero_point.
Value translate_conv_integer(const LayerContext& layer) {
  const IntegerOperand x = attach_zero_point(layer.input(0), layer.input(2), {});
  IntegerOperand weights = attach_zero_point(layer.input(1), layer.input(3), 0);
  if (weights.zero_point) {
    SymShape along(layer.input(1).rank(), 1);
    along.at(0) = weights.zero_point.size();
    weights.values = minus(layer.input(1), reshape(weights.zero_point, along), DType::int16);
  }
  return channels_first(convolve(layer, channels_last(x.values), weights.values, {},
                                 ElementType{DType::int32}, x.zero_point));
}

/// The inputs are a, its scale and zero point, b, its scale and zero point, and then the result's.
Value translate_qlinear_matmul(const LayerContext& layer) {
  MatMul op;
  op.output = quantised_output(layer, 6, layer.input(0));
  const Value a = quantised_input(layer, 0, layer.input(0).rank() > 1 ? -2 : 0);
  return raw(numpy_matmul(a, quantised_input(layer, 3, -1), {}, op));
}

}  // namespace

ElementType element_of(DType dtype, Value scale, Value zero_point, int axis) {
  if (zero_point) {
    require(zero_point.dtype() == dtype, "the zero point {} doesn't suit {}", zero_point.type(),
            dtype);
  }
  return {dtype, quantisation_of(scale.reals(), zero_point, axis)};
}

Value quantised_input(const LayerContext& layer, size_t position, int64_t axis) {
  const Value x = layer.input(position);
  const int along = x.rank() == 0 ? 0 : normalise_axis(axis, x.rank());
  return marked(x,
                element_of(x.dtype(), layer.input(position + 1), layer.input(position + 2), along)
                    .quantisation);
}

ElementType quantised_output(const LayerContext& layer, size_t position, Value like) {
  const Value zero_point = layer.input(position + 1);
  require(layer.input(position).size() == 1, "the result's scale is {}, but must be one number",
          layer.input(position).type());
  return element_of((zero_point ? zero_point : like).dtype(), layer.input(position), zero_point);
}

Value dequantise_by(Value x, Value scale, Value zero_point) {
  require(is_integer(x.dtype()), "{} can't be dequantised: only integers can", x.type());
  const auto keeps_shape = [&](Value parameter) {
    return !parameter || broadcast_shapes(x.shape(), parameter.shape()) == x.shape();
  };
  if (are_quantised_weights(x, scale, zero_point) && keeps_shape(scale) && keeps_shape(zero_point))
    return dequantise_blocks(x, scale, zero_point, Shape(x.rank(), 1));
  return minus(x, zero_point, DType::float32) * cast(scale, DType::float32);
}

Value integer_matmul(Value a, Value a_zero_point, Value b, Value b_zero_point) {
  if (a_zero_point && a_zero_point.size() != 1) {
    const Value rows = a_zero_point.rank() == 1 ? unsqueeze(a_zero_point, {1}) : a_zero_point;
    return integer_matmul(minus(a, rows, DType::int16), {}, b, b_zero_point);
  }
  const IntegerOperand left = attach_zero_point(a, a_zero_point, {});
  const IntegerOperand right = attach_zero_point(b, b_zero_point, b.rank() - 1);
  MatMul op;
  op.output = ElementType{DType::int32};
  const Value sums = numpy_matmul(left.values, right.values, {}, op, left.zero_point);
  if (!right.zero_point) return sums;
  // A * (B - z) = A * B - rowsum(A) * z. Correcting afterwards keeps the GEMM's operands 8-bit.
  const Value centred = minus(a, a_zero_point ? reshape(a_zero_point, {}) : Value(), DType::int32);
  return sums -
         reduce(Reduction::sum, centred, {-1}, b.rank() > 1) * cast(right.zero_point, DType::int32);
}

Value scaled_integer_matmul(const ScaledIntegers& a, const ScaledIntegers& b, Value bias) {
  const Value sums = integer_matmul(a.values, a.zero_point, b.values, b.zero_point);
  const Value y = cast(sums, DType::float32) * (widened(a.scale) * widened(b.scale));
  return cast(bias ? y + widened(bias) : y, a.scale.dtype());
}

/// saturate(round(x / scale) + zero_point). The inputs are in that order. A 4-bit or 2-bit result
/// is held in 8 bits, and clamped to its own range.
Value translate_quantise_linear(const LayerContext& layer) {
  ignore_layout_of_one_scale(layer);
  layer.ignore({"saturate"});  // It bears only on 8-bit floats.
  DataType type{DType::uint8};
  if (layer.input(2)) type = {layer.input(2).dtype(), layer.sub_byte_bits(2)};
  if (const int64_t code = layer.integer("output_dtype", 0)) type = data_type_from(code);
  require(is_integer(type.dtype), "values can't be quantised to {}", type.dtype);

  const DType precision = dtype_attribute(layer, "precision", layer.input(1).dtype());
  const Value y = precision == DType::float32 && has_fixed_quantisation(layer)
                      ? raw(quantise(layer.input(0), fixed_element(layer, type.dtype)))
                      : round_into(type.dtype,
                                   cast(layer.input(0), precision) /
                                       broadcast_parameter(layer, cast(layer.input(1), precision)),
                                   broadcast_parameter(layer, layer.input(2)));
  if (type.sub_byte_bits == 0) return y;
  const double levels = 1 << type.sub_byte_bits;
  return is_unsigned(type.dtype) ? clamp(y, 0, levels - 1) : clamp(y, -levels / 2, levels / 2 - 1);
}

Value translate_dequantise_linear(const LayerContext& layer) {
  ignore_layout_of_one_scale(layer);
  const DType output = dtype_attribute(layer, "output_dtype", layer.input(1).dtype());
  return cast(dequantised_first_input(layer, output), output);
}

/// The inputs are x, its scale and zero point, w, its scale and zero point, the result's, and the
/// bias.
Value translate_qlinear_conv(const LayerContext& layer) {
  const bool last = layer.flag("channels_last");
  const Value x = quantised_input(layer, 0);
  const Value y = convolve(layer, last ? x : channels_last(x), quantised_input(layer, 3),
                           layer.input(8), quantised_output(layer, 6, x));
  return raw(last ? y : channels_first(y));
}

// A dynamically quantised model has this before every matmul, and planning takes time for each
// node. So its Maps are built already fused, rather than left for a pass to fuse.
Values quantise_dynamically(Value x) {
  require(x.dtype() == DType::float32, "only float32 is quantised on the fly, not {}", x.type());
  const Value all = reshape(x, {x.size()});
  const Value least = reduce(Reduction::min, all, {0}, false);
  const Value scale = dynamic_scale(least, reduce(Reduction::max, all, {0}, false));
  const auto quantise_by_scale = [&](MapBuilder& builder, int real, Value zero_point) {
    const int units = builder.add(Scalar::div, {real, builder.read(scale)});
    return round_into(DType::uint8, builder, units, zero_point);
  };
  // zero point = saturate(round(-least / scale)). If every element is positive, that saturates to
  // 0.
  MapBuilder zero_point_map(x.graph());
  const Value zero_point = quantise_by_scale(
      zero_point_map, zero_point_map.add(Scalar::neg, {zero_point_map.read(least)}), {});
  MapBuilder values_map(x.graph());
  return {quantise_by_scale(values_map, values_map.read(x), zero_point), scale, zero_point};
}

OperatorTable quantised_operators() {
  return {
      {"ConvInteger", translate_conv_integer},
      {"DequantizeLinear", translate_dequantise_linear},
      {"DynamicQuantizeLinear",
       [](const LayerContext& layer) { return quantise_dynamically(layer.input(0)); }},
      {"MatMulInteger",
       [](const LayerContext& layer) {
         return integer_matmul(layer.input(0), layer.input(2), layer.input(1), layer.input(3));
       }},
      {"QLinearConv", translate_qlinear_conv},
      {"QLinearMatMul", translate_qlinear_matmul},
      {"QuantizeLinear", translate_quantise_linear},
  };
}

}  // namespace falconet::onnx
