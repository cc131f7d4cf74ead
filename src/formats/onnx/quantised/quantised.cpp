#include "formats/onnx/quantised/quantised.hpp"

#include <algorithm>
#include <cmath>

#include "formats/onnx/nn/layers.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/map_builder.hpp"
#include "ops/elementwise/quantise.hpp"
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

/// Whether QuantizeLinear's or DequantizeLinear's parameters can be part of a type.
bool has_fixed_quantisation(const Site& n) {
  if (!n[1].is_constant() || (n[2] && !n[2].is_constant()) || n.integer("block_size", 0) != 0) {
    return false;
  }
  const auto is_usable = [](double scale) { return scale > 0 && std::isfinite(scale); };
  return n[1].size() > 0 && std::ranges::all_of(n[1].reals(), is_usable);
}

void ignore_layout_of_one_scale(const Site& n) {
  if (n[1].size() == 1) n.ignore({"axis", "block_size"});
}

ElementType fixed_element(const Site& n, DType dtype) {
  const int axis = n[1].size() > 1 ? normalise_axis(n.integer("axis", 1), n[0].rank()) : 0;
  return element_of(dtype, n[1], n[2], axis);
}

/// A scale or zero point, for the tensor, an axis or blocks along it, shaped to broadcast against
/// the node's first input.
Value spread(const Site& n, Value parameter) {
  if (!parameter) return parameter;
  if (parameter.size() == 1) return reshape(parameter, {});
  const Value x = n[0];
  const int axis = normalise_axis(n.integer("axis", 1), x.rank());
  const int64_t block = std::min(n.integer("block_size", 0), x.dim(axis));
  if (block == 0) {
    Shape along(x.rank(), 1);
    along[axis] = x.dim(axis);
    return reshape(parameter, along);
  }
  require(block > 0, "the block size is {}, but can't be negative", block);
  Shape shape = x.shape();
  shape[axis] = ceil_div(shape[axis], block);
  require(parameter.shape() == shape, "blocks of {} in {} need parameters of {}, not {}", block,
          x.type(), shape, parameter.shape());
  std::vector<int64_t> repeats(x.rank() + 1, 1);
  repeats[axis + 1] = block;
  shape[axis] *= block;
  return slice(reshape(tile(unsqueeze(parameter, {axis + 1}), repeats), shape), axis,
               {0, x.dim(axis)});
}

/// Ends a Map with saturate(round(units) + zero point). `units` is a float32 instruction.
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

/// The step that spreads 256 levels over a range, once that is stretched to take in 0.
Value scale_for(Value least, Value most) {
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

DType dtype_attribute(const Site& n, std::string_view name, DType fallback) {
  const int64_t code = n.integer(name, 0);
  return code == 0 ? fallback : dtype_from(code);
}

/// An operand of an integer contraction, and the zero point that is left to take off at run time.
struct Centred {
  Value values;
  Value zero_point;
};

/// A zero point for the whole tensor, or a constant one for each index along `axis`, as a mark.
/// Others are left over, shaped to broadcast.
Centred centre(Value x, Value zero_point, std::optional<int> axis) {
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

Value integer_conv(const Site& n) {
  const Centred x = centre(n[0], n[2], {});
  Centred weights = centre(n[1], n[3], 0);
  if (weights.zero_point) {
    Shape along(n[1].rank(), 1);
    along.at(0) = weights.zero_point.size();
    weights.values = minus(n[1], reshape(weights.zero_point, along), DType::int16);
  }
  return channels_first(convolve(n, channels_last(x.values), weights.values, {},
                                 ElementType{DType::int32}, x.zero_point));
}

Value quantised_matmul(const Site& n) {
  MatMul op;
  op.output = quantised_output(n, 6, n[0]);
  const Value a = quantised_input(n, 0, n[0].rank() > 1 ? -2 : 0);
  return raw(matrix_product(a, quantised_input(n, 3, -1), {}, op));
}

}  // namespace

ElementType element_of(DType dtype, Value scale, Value zero_point, int axis) {
  if (zero_point) {
    require(zero_point.dtype() == dtype, "the zero point {} doesn't suit {}", zero_point.type(),
            dtype);
  }
  return {dtype, quantisation_of(scale.reals(), zero_point, axis)};
}

Value quantised_input(const Site& n, size_t position, int64_t axis) {
  const Value x = n[position];
  const int along = x.rank() == 0 ? 0 : normalise_axis(axis, x.rank());
  return marked(x, element_of(x.dtype(), n[position + 1], n[position + 2], along).quantisation);
}

ElementType quantised_output(const Site& n, size_t position, Value like) {
  const Value zero_point = n[position + 1];
  require(n[position].size() == 1, "the result's scale is {}, but must be one number",
          n[position].type());
  return element_of((zero_point ? zero_point : like).dtype(), n[position], zero_point);
}

Value dequantise_by(Value x, Value scale, Value zero_point) {
  require(is_integer(x.dtype()), "{} can't be dequantised: only integers can", x.type());
  return minus(x, zero_point, DType::float32) * cast(scale, DType::float32);
}

Value integer_product(Value a, Value a_zero_point, Value b, Value b_zero_point) {
  if (a_zero_point && a_zero_point.size() != 1) {
    const Value rows = a_zero_point.rank() == 1 ? unsqueeze(a_zero_point, {1}) : a_zero_point;
    return integer_product(minus(a, rows, DType::int16), {}, b, b_zero_point);
  }
  const Centred left = centre(a, a_zero_point, {});
  const Centred right = centre(b, b_zero_point, b.rank() - 1);
  MatMul op;
  op.output = ElementType{DType::int32};
  const Value sums = matrix_product(left.values, right.values, {}, op, left.zero_point);
  if (!right.zero_point) return sums;
  // Taking b's zero point off afterwards keeps the product one of 8-bit operands.
  const Value centred = minus(a, a_zero_point ? reshape(a_zero_point, {}) : Value(), DType::int32);
  return sums -
         reduce(Reduction::sum, centred, {-1}, b.rank() > 1) * cast(right.zero_point, DType::int32);
}

Value scaled_product(const ScaledIntegers& a, const ScaledIntegers& b, Value bias) {
  const Value sums = integer_product(a.values, a.zero_point, b.values, b.zero_point);
  const Value y = cast(sums, DType::float32) * (widened(a.scale) * widened(b.scale));
  return cast(bias ? y + widened(bias) : y, a.scale.dtype());
}

Value quantise_linear(const Site& n) {
  ignore_layout_of_one_scale(n);
  n.ignore({"saturate"});  // It bears only on 8-bit floats.
  DataType type{DType::uint8};
  if (n[2]) type = {n[2].dtype(), n.narrow_bits(2)};
  if (const int64_t code = n.integer("output_dtype", 0)) type = data_type_from(code);
  require(is_integer(type.dtype), "values can't be quantised to {}", type.dtype);

  const DType precision = dtype_attribute(n, "precision", n[1].dtype());
  const Value y =
      precision == DType::float32 && has_fixed_quantisation(n)
          ? raw(quantise(n[0], fixed_element(n, type.dtype)))
          : round_into(type.dtype, cast(n[0], precision) / spread(n, cast(n[1], precision)),
                       spread(n, n[2]));
  if (type.narrow_bits == 0) return y;
  const double levels = 1 << type.narrow_bits;
  return is_unsigned(type.dtype) ? clamp(y, 0, levels - 1) : clamp(y, -levels / 2, levels / 2 - 1);
}

Value dequantise_linear(const Site& n) {
  ignore_layout_of_one_scale(n);
  const Value x = n[0];
  const Value y =
      has_fixed_quantisation(n)
          ? dequantise_holding_weights(marked(x, fixed_element(n, x.dtype()).quantisation))
          : dequantise_by(x, spread(n, n[1]), spread(n, n[2]));
  return cast(y, dtype_attribute(n, "output_dtype", n[1].dtype()));
}

Value quantised_conv(const Site& n) {
  const bool last = n.flag("channels_last");
  const Value x = quantised_input(n, 0);
  const Value y = convolve(n, last ? x : channels_last(x), quantised_input(n, 3), n[8],
                           quantised_output(n, 6, x));
  return raw(last ? y : channels_first(y));
}

// A model has this before every product, and planning takes time for each node. So the Maps are
// written whole, and not left for a pass to fuse.
Values quantise_dynamically(Value x) {
  require(x.dtype() == DType::float32, "only float32 is quantised on the fly, not {}", x.type());
  const Value all = reshape(x, {x.size()});
  const Value least = reduce(Reduction::min, all, {0}, false);
  const Value scale = scale_for(least, reduce(Reduction::max, all, {0}, false));
  const auto in_steps = [&](MapBuilder& builder, int real, Value zero_point) {
    const int units = builder.add(Scalar::div, {real, builder.read(scale)});
    return round_into(DType::uint8, builder, units, zero_point);
  };
  // A range above 0 gives a negative level, which saturates to 0.
  MapBuilder level(x.graph());
  const Value zero_point = in_steps(level, level.add(Scalar::neg, {level.read(least)}), {});
  MapBuilder levels(x.graph());
  return {in_steps(levels, levels.read(x), zero_point), scale, zero_point};
}

Rules quantised_rules() {
  return {
      {"ConvInteger", integer_conv},
      {"DequantizeLinear", dequantise_linear},
      {"DynamicQuantizeLinear", [](const Site& n) { return quantise_dynamically(n[0]); }},
      {"MatMulInteger", [](const Site& n) { return integer_product(n[0], n[2], n[1], n[3]); }},
      {"QLinearConv", quantised_conv},
      {"QLinearMatMul", quantised_matmul},
      {"QuantizeLinear", quantise_linear},
  };
}

}  // namespace falconet::onnx
