// Elementwise operators: arithmetic, comparisons, logic, activations, casts and quantisation.

#include "ops/elementwise/elementwise.hpp"

#include <array>
#include <cmath>

#include "formats/tflite/operator.hpp"
#include "formats/tflite/operators/complex.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::tflite {
namespace {

using namespace ops;

template <Scalar op>
Value unary(const Inputs& in) {
  return map(op, {real_values(in[0])});
}

template <Scalar op>
Value binary(const Inputs& in) {
  return map(op, {real_values(in[0]), real_values(in[1])});
}

/// The IR has no "greater", so a > b is written as b < a.
template <Scalar op>
Value swapped(const Inputs& in) {
  return map(op, {real_values(in[1]), real_values(in[0])});
}

/// For the operators that work on the stored integers, and ignore any scale.
template <Scalar op>
Value raw_binary(const Inputs& in) {
  return map(op, {raw(in[0]), raw(in[1])});
}

Value multiply(const Inputs& in) {
  if (in[0].dtype() != DType::complex64) return binary<Scalar::mul>(in);
  const Value a = real_part(in[0]);
  const Value b = imaginary_part(in[0]);
  const Value c = real_part(in[1]);
  const Value d = imaginary_part(in[1]);
  return complex_of(a * c - b * d, a * d + b * c);
}

LayerTranslation with_fused_activation(Value (*compute)(const Inputs&),
                                       FusedActivation fused_activation) {
  return [=](const Inputs& in) { return fused_activation(compute(in)); };
}

/// The parser of an operator whose first option is fused_activation_function.
template <Value (*compute)(const Inputs&)>
LayerTranslation parse_with_activation(const Layer& layer) {
  return with_fused_activation(compute, {layer, layer.options.code(0)});
}

template <Scalar op>
LayerTranslation parse_add_or_sub(const Layer& layer) {
  layer.options.ignore({1});  // pot_scale_int16 chooses between two kernels for the same sum.
  return parse_with_activation<binary<op>>(layer);
}

/// MINIMUM or MAXIMUM. Requantising preserves order, so each input can be given the result's scale
/// first, and the integers compared.
template <Scalar op>
LayerTranslation parse_min_or_max(const Layer& layer) {
  return [element = layer.output().element()](const Inputs& in) {
    return map(op, {raw(rescale(in[0], element)), raw(rescale(in[1], element))});
  };
}

Value translate_add_n(const Inputs& in) {
  Value sum = real_values(in[0]);
  for (size_t i = 1; i < in.all().size(); ++i) sum = sum + real_values(in[i]);
  return sum;
}

Value squared(Value x) { return x * x; }
Value translate_square(const Inputs& in) { return squared(real_values(in[0])); }
Value translate_squared_difference(const Inputs& in) { return squared(binary<Scalar::sub>(in)); }
Value translate_rsqrt(const Inputs& in) {
  return 1.0 / map(Scalar::sqrt, {widened(real_values(in[0]))});
}
Value translate_not_equal(const Inputs& in) {
  return map(Scalar::bit_not, {binary<Scalar::equal>(in)});
}

Value translate_right_shift(const Inputs& in) {
  const auto bits = static_cast<double>(8 * size_of(in[0].dtype()));
  return map(Scalar::shift_right, {raw(in[0]), clamp(raw(in[1]), 0, bits - 1)});
}

Value translate_select_v2(const Inputs& in) { return ops::select(in[0], raw(in[1]), raw(in[2])); }

/// SELECT, unlike SELECT_V2, applies a vector of conditions along the first axis.
Value translate_select(const Inputs& in) {
  if (in[0].rank() != 1 || in[1].rank() <= 1) return translate_select_v2(in);
  SymShape column(in[1].rank(), 1);
  column[0] = in[0].size();
  return ops::select(reshape(in[0], column), raw(in[1]), raw(in[2]));
}

/// The ReLU family. The input takes the result's scale first, so a quantised one is clamped as
/// integers.
LayerTranslation clamping(ElementType element, double low, double high) {
  return [=](const Inputs& in) {
    const Value x = rescale(in[0], element);
    return clamp(if_quantised(element) ? x : raw(x), low, high);
  };
}

template <int low, int high>
LayerTranslation parse_bounded_relu(const Layer& layer) {
  return clamping(layer.output(), low, high);
}

LayerTranslation parse_relu(const Layer& layer) { return clamping(layer.output(), 0, HUGE_VAL); }
Value translate_elu(const Inputs& in) { return elu(real_values(in[0]), 1); }
Value translate_hard_swish(const Inputs& in) { return hard_swish(real_values(in[0])); }
Value translate_prelu(const Inputs& in) { return prelu(real_values(in[0]), real_values(in[1])); }

/// Options: alpha.
LayerTranslation parse_leaky_relu(const Layer& layer) {
  return [slope = layer.options.real(0)](const Inputs& in) {
    return leaky_relu(real_values(in[0]), slope);
  };
}

/// Options: approximate.
LayerTranslation parse_gelu(const Layer& layer) {
  return [approximate = layer.options.flag(0)](const Inputs& in) {
    return gelu(real_values(in[0]), approximate);
  };
}

LayerTranslation parse_cast(const Layer& layer) {
  layer.options.ignore({0, 1});  // The tensors give in_data_type and out_data_type.
  return [dtype = layer.output().dtype](const Inputs& in) {
    Value x = raw(in[0]);
    if (x.dtype() == dtype) return x;
    if (x.dtype() == DType::complex64) x = real_part(x);
    if (dtype != DType::complex64) return cast(x, dtype);
    x = cast(x, DType::float32);
    return complex_of(x, filled(in.graph(), x.type(), 0));
  };
}

/// Elements of different widths gain or lose a last axis, as in TensorFlow.
LayerTranslation parse_bitcast(const Layer& layer) {
  return [dtype = layer.output().dtype](const Inputs& in) {
    if (dtype == DType::boolean) unsupported("bits can't be read as booleans");
    const auto from = static_cast<int64_t>(size_of(in[0].dtype()));
    const auto to = static_cast<int64_t>(size_of(dtype));
    SymShape shape = in[0].shape();
    if (from > to) shape.push_back(from / to);
    if (from < to) {
      require(!shape.empty() && shape.back() == to / from,
              "its last axis must have {} elements to make one {}", to / from, dtype);
      shape.pop_back();
    }
    return bitcast(in[0], {dtype, std::move(shape)});
  };
}

LayerTranslation parse_quantise(const Layer& layer) {
  return [element = layer.output().element()](const Inputs& in) {
    const bool is_real = is_float(in[0].dtype());
    require(element.is_quantised() && (is_real || in[0].type().is_quantised()),
            "its integers have no scale");
    return is_real ? quantise(in[0], element) : requantise(in[0], element);
  };
}

Value translate_dequantise(const Inputs& in) {
  require(is_float(in[0].dtype()) || in[0].type().is_quantised(), "its integers have no scale");
  return dequantise(in[0]);
}

/// Rounds floats to the levels of a quantised range, which is first nudged so that zero is one of
/// them. Options: min, max, num_bits, narrow_range.
LayerTranslation parse_fake_quant(const Layer& layer) {
  const float low = layer.options.real(0);
  const float high = layer.options.real(1);
  const int bits = layer.options.integer(2);
  require(low < high && bits >= 2 && bits <= 16, "it can't divide the range {} to {} by {} bits",
          low, high, bits);
  const auto steps = static_cast<float>((1 << bits) - (layer.options.flag(3) ? 2 : 1));
  const float scale = (high - low) / steps;
  const float zero = std::round(std::clamp(-low / scale, 0.0F, steps));
  const float first = -zero * scale;
  const float last = (steps - zero) * scale;
  return [=](const Inputs& in) {
    const Value units = (clamp(real_values(in[0]), first, last) - first) * (1 / scale);
    return map(Scalar::floor, {units + 0.5}) * scale + first;
  };
}

/// Counts the boundaries that are at or below each element. Options: boundaries.
LayerTranslation parse_bucketise(const Layer& layer) {
  const std::vector<float> narrow = layer.options.list<float>(0);
  require(std::ranges::is_sorted(narrow), "its boundaries aren't in order");
  return [boundaries = std::vector<double>(narrow.begin(), narrow.end())](const Inputs& in) {
    const DType dtype = in[0].dtype() == DType::float64 ? DType::float64 : DType::float32;
    const Value below =
        map(Scalar::less, {unsqueeze(cast(real_values(in[0]), dtype), {-1}),
                           in.graph().reals(boundaries, {dtype, {std::ssize(boundaries)}})});
    return reduce(Reduction::sum, 1.0 - cast(below, DType::int32), {-1}, false);
  };
}

constexpr auto elementwise_entries = std::to_array<OperatorEntry>({
    {0, "ADD", parse_add_or_sub<Scalar::add>},
    {6, "DEQUANTIZE", no_options<translate_dequantise>},
    {8, "FLOOR", no_options<unary<Scalar::floor>>},
    {14, "LOGISTIC", no_options<unary<Scalar::sigmoid>>},
    {18, "MUL", parse_with_activation<multiply>},
    {19, "RELU", parse_relu},
    {20, "RELU_N1_TO_1", parse_bounded_relu<-1, 1>},
    {21, "RELU6", parse_bounded_relu<0, 6>},
    {28, "TANH", no_options<unary<Scalar::tanh>>},
    {41, "SUB", parse_add_or_sub<Scalar::sub>},
    {42, "DIV", parse_with_activation<binary<Scalar::div>>},
    {47, "EXP", no_options<unary<Scalar::exp>>},
    {53, "CAST", parse_cast},
    {54, "PRELU", no_options<translate_prelu>},
    {55, "MAXIMUM", parse_min_or_max<Scalar::max>},
    {57, "MINIMUM", parse_min_or_max<Scalar::min>},
    {58, "LESS", no_options<binary<Scalar::less>>},
    {59, "NEG", no_options<unary<Scalar::neg>>},
    {61, "GREATER", no_options<swapped<Scalar::less>>},
    {62, "GREATER_EQUAL", no_options<swapped<Scalar::less_equal>>},
    {63, "LESS_EQUAL", no_options<binary<Scalar::less_equal>>},
    {64, "SELECT", no_options<translate_select>},
    {66, "SIN", no_options<unary<Scalar::sin>>},
    {71, "EQUAL", no_options<binary<Scalar::equal>>},
    {72, "NOT_EQUAL", no_options<translate_not_equal>},
    {73, "LOG", no_options<unary<Scalar::log>>},
    {75, "SQRT", no_options<unary<Scalar::sqrt>>},
    {76, "RSQRT", no_options<translate_rsqrt>},
    {78, "POW", no_options<binary<Scalar::pow>>},
    {80, "FAKE_QUANT", parse_fake_quant},
    {84, "LOGICAL_OR", no_options<raw_binary<Scalar::bit_or>>},
    {86, "LOGICAL_AND", no_options<raw_binary<Scalar::bit_and>>},
    {87, "LOGICAL_NOT", no_options<unary<Scalar::bit_not>>},
    {90, "FLOOR_DIV", no_options<raw_binary<Scalar::floor_div>>},
    {92, "SQUARE", no_options<translate_square>},
    {95, "FLOOR_MOD", no_options<raw_binary<Scalar::floor_mod>>},
    {98, "LEAKY_RELU", parse_leaky_relu},
    {99, "SQUARED_DIFFERENCE", no_options<translate_squared_difference>},
    {101, "ABS", no_options<unary<Scalar::abs>>},
    {104, "CEIL", no_options<unary<Scalar::ceil>>},
    {106, "ADD_N", no_options<translate_add_n>},
    {108, "COS", no_options<unary<Scalar::cos>>},
    {111, "ELU", no_options<translate_elu>},
    {114, "QUANTIZE", parse_quantise},
    {116, "ROUND", no_options<unary<Scalar::round>>},
    {117, "HARD_SWISH", no_options<translate_hard_swish>},
    {123, "SELECT_V2", no_options<translate_select_v2>},
    {147, "BUCKETIZE", parse_bucketise},
    {150, "GELU", parse_gelu},
    {152, "RELU_0_TO_1", parse_bounded_relu<0, 1>},
    {156, "ATAN2", no_options<binary<Scalar::atan2>>},
    {158, "SIGN", no_options<unary<Scalar::sign>>},
    {159, "BITCAST", parse_bitcast},
    {160, "BITWISE_XOR", no_options<raw_binary<Scalar::bit_xor>>},
    {161, "RIGHT_SHIFT", no_options<translate_right_shift>},
});

}  // namespace

std::span<const OperatorEntry> elementwise_operators() { return elementwise_entries; }

}  // namespace falconet::tflite
