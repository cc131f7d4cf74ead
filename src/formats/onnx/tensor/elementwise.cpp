// Elementwise operators: arithmetic, transcendental functions, comparisons, logic, Clip, Where and
// casts.

#include <cmath>
#include <limits>

#include "formats/onnx/operators.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/logarithm.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

constexpr float infinity = std::numeric_limits<float>::infinity();

template <Scalar op>
Value unary(const LayerContext& layer) {
  return map(op, {layer.input(0)});
}

template <Scalar op>
Value binary(const LayerContext& layer) {
  return map(op, {layer.input(0), layer.input(1)});
}

/// The IR has no "greater", so a > b is written as b < a.
template <Scalar op>
Value swapped(const LayerContext& layer) {
  return map(op, {layer.input(1), layer.input(0)});
}

template <Scalar op>
Value variadic(const LayerContext& layer) {
  Value result = layer.input(0);
  for (size_t i = 1; i < layer.inputs.size(); ++i) result = map(op, {result, layer.input(i)});
  return result;
}

/// x^exponent by a few multiplications, a square root or a division, which are much faster than
/// pow. Returns an absent Value for an exponent that has no such form.
Value simple_power(Value x, double exponent) {
  const double size = std::abs(exponent);
  const bool is_real = is_float(x.dtype());
  if (exponent < 0) {
    // For a large x, x^2 would overflow, although its reciprocal is still representable.
    if (!is_real || size > 1) return {};
    const Value power = simple_power(x, size);
    return power ? 1.0 / power : Value();
  }
  if (size == 0.5 && is_real) return map(Scalar::sqrt, {x});
  if (size == 1.5 && is_real) return x * map(Scalar::sqrt, {x});
  if (size == 1) return x;
  if (size != 2 && size != 3 && size != 4) return {};
  const Value square = x * x;
  return size == 2 ? square : square * (size == 3 ? x : square);
}

Value translate_pow(const LayerContext& layer) {
  const Value x = layer.input(0);
  const Value exponent = layer.input(1);
  if (exponent.is_constant() && exponent.size() == 1) {
    if (const Value result = simple_power(widened(x), exponent.real())) {
      return reshape(cast(result, x.dtype()), broadcast_shapes(x.shape(), exponent.shape()));
    }
  }
  return map(Scalar::pow, {x, exponent});
}

Value translate_clip(const LayerContext& layer) {
  const Value x = layer.input(0);
  if (layer.opset < 11) {
    return clamp(x, layer.real("min", -infinity), layer.real("max", infinity));
  }
  const Value raised = layer.input(1) ? map(Scalar::max, {x, reshape(layer.input(1), {})}) : x;
  return layer.input(2) ? map(Scalar::min, {raised, reshape(layer.input(2), {})}) : raised;
}

Value translate_is_inf(const LayerContext& layer) {
  const Value x = layer.input(0);
  const bool positive = layer.flag("detect_positive", true);
  const bool negative = layer.flag("detect_negative", true);
  if (!positive && !negative) return filled(layer.graph, {DType::boolean, x.shape()}, 0);
  return map(Scalar::equal, {positive && negative ? map(Scalar::abs, {x}) : x,
                             scalar_like(x, positive ? infinity : -infinity)});
}

Value translate_bit_cast(const LayerContext& layer) {
  const DType dtype = dtype_from(layer.integer("to"));
  require(size_of(dtype) == size_of(layer.input(0).dtype()), "{} and {} differ in width",
          layer.input(0).dtype(), dtype);
  // A boolean's byte has to be 0 or 1.
  if (dtype == DType::boolean) return cast(layer.input(0), dtype);
  return bitcast(layer.input(0), {dtype, layer.input(0).shape()});
}

/// These attributes bear only on casts to 8-bit floats, which are refused.
void ignore_float8_options(const LayerContext& layer) { layer.ignore({"saturate", "round_mode"}); }

/// Before opset 6, `to` is the name of one of TensorProto's data types rather than its number.
DType named_dtype(const LayerContext& layer) {
  return layer.choice<DType>("to", {{"FLOAT", DType::float32},
                                    {"FLOAT16", DType::float16},
                                    {"DOUBLE", DType::float64},
                                    {"BOOL", DType::boolean},
                                    {"INT8", DType::int8},
                                    {"INT16", DType::int16},
                                    {"INT32", DType::int32},
                                    {"INT64", DType::int64},
                                    {"UINT8", DType::uint8},
                                    {"UINT16", DType::uint16},
                                    {"UINT32", DType::uint32},
                                    {"UINT64", DType::uint64}});
}

Value translate_cast(const LayerContext& layer) {
  ignore_float8_options(layer);
  const Attribute* to = layer.find("to");
  const bool is_named = layer.opset < 6 && to != nullptr && !to->strings.empty();
  return cast(layer.input(0), is_named ? named_dtype(layer) : dtype_from(layer.integer("to")));
}

Value translate_cast_like(const LayerContext& layer) {
  ignore_float8_options(layer);
  if (layer.sub_byte_bits(1) != 0) {
    unsupported("casts to {}-bit integers aren't supported", layer.sub_byte_bits(1));
  }
  return cast(layer.input(0), layer.input(1).dtype());
}

Value translate_mean(const LayerContext& layer) {
  Value sum = widened(layer.input(0));
  for (size_t i = 1; i < layer.inputs.size(); ++i) sum = sum + widened(layer.input(i));
  return cast(sum / static_cast<double>(layer.inputs.size()), layer.input(0).dtype());
}

Value translate_bit_shift(const LayerContext& layer) {
  require(layer.has("direction"), "the attribute 'direction' is missing");
  return map(layer.choice<Scalar>("direction",
                                  {{"LEFT", Scalar::shift_left}, {"RIGHT", Scalar::shift_right}}),
             {layer.input(0), layer.input(1)});
}

}  // namespace

OperatorTable elementwise_operators() {
  return {
      {"Abs", unary<Scalar::abs>},
      {"Acos", unary<Scalar::acos>},
      {"Acosh", unary<Scalar::acosh>},
      {"Add", binary<Scalar::add>},
      {"And", binary<Scalar::bit_and>},
      {"Asin", unary<Scalar::asin>},
      {"Asinh", unary<Scalar::asinh>},
      {"Atan", unary<Scalar::atan>},
      {"Atanh", unary<Scalar::atanh>},
      {"BitCast", translate_bit_cast},
      {"BitShift", translate_bit_shift},
      {"BitwiseAnd", binary<Scalar::bit_and>},
      {"BitwiseNot", unary<Scalar::bit_not>},
      {"BitwiseOr", binary<Scalar::bit_or>},
      {"BitwiseXor", binary<Scalar::bit_xor>},
      {"Cast", translate_cast},
      {"CastLike", translate_cast_like},
      {"Ceil", unary<Scalar::ceil>},
      {"Clip", translate_clip},
      {"Cos", unary<Scalar::cos>},
      {"Cosh", unary<Scalar::cosh>},
      {"Div", binary<Scalar::div>},
      {"Equal", binary<Scalar::equal>},
      {"Erf", unary<Scalar::erf>},
      {"Exp", unary<Scalar::exp>},
      {"Expm1", unary<Scalar::expm1>},
      {"Floor", unary<Scalar::floor>},
      {"Greater", swapped<Scalar::less>},
      {"GreaterOrEqual", swapped<Scalar::less_equal>},
      {"IsInf", translate_is_inf},
      {"IsNaN", unary<Scalar::is_nan>},
      {"Less", binary<Scalar::less>},
      {"LessOrEqual", binary<Scalar::less_equal>},
      {"Log", [](const LayerContext& layer) { return logarithm(layer.input(0)); }},
      {"Log1p", unary<Scalar::log1p>},
      {"Max", variadic<Scalar::max>},
      {"Mean", translate_mean},
      {"Min", variadic<Scalar::min>},
      {"Mod",
       [](const LayerContext& layer) {
         return map(layer.flag("fmod") ? Scalar::mod : Scalar::floor_mod,
                    {layer.input(0), layer.input(1)});
       }},
      {"Mul", binary<Scalar::mul>},
      {"Neg", unary<Scalar::neg>},
      {"Not", unary<Scalar::bit_not>},
      {"Or", binary<Scalar::bit_or>},
      {"Pow", translate_pow},
      {"Reciprocal", [](const LayerContext& layer) { return 1.0 / layer.input(0); }},
      {"Round", unary<Scalar::round>},
      {"Sign", unary<Scalar::sign>},
      {"Sin", unary<Scalar::sin>},
      {"Sinh", unary<Scalar::sinh>},
      {"Sqrt", unary<Scalar::sqrt>},
      {"Sub", binary<Scalar::sub>},
      {"Sum", variadic<Scalar::add>},
      {"Tan", unary<Scalar::tan>},
      {"Where",
       [](const LayerContext& layer) {
         return ops::select(layer.input(0), layer.input(1), layer.input(2));
       }},
      {"Xor", binary<Scalar::bit_xor>},
  };
}

}  // namespace falconet::onnx
