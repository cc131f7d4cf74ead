// Arithmetic, comparisons, logic and casts.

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
Value unary(const Site& n) {
  return map(op, {n[0]});
}

template <Scalar op>
Value binary(const Site& n) {
  return map(op, {n[0], n[1]});
}

template <Scalar op>
Value swapped(const Site& n) {
  return map(op, {n[1], n[0]});
}

template <Scalar op>
Value variadic(const Site& n) {
  Value result = n[0];
  for (size_t i = 1; i < n.inputs.size(); ++i) result = map(op, {result, n[i]});
  return result;
}

/// Null unless a few multiplications, a square root and a division can give x^exponent.
Value simple_power(Value x, double exponent) {
  const double size = std::abs(exponent);
  const bool is_real = is_float(x.dtype());
  if (exponent < 0) {
    // The power of a large x would overflow where its reciprocal doesn't vanish yet.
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

Value power(const Site& n) {
  const Value x = n[0];
  const Value exponent = n[1];
  if (exponent.is_constant() && exponent.size() == 1) {
    if (const Value result = simple_power(widened(x), exponent.real())) {
      return reshape(cast(result, x.dtype()), broadcast_shapes(x.shape(), exponent.shape()));
    }
  }
  return map(Scalar::pow, {x, exponent});
}

Value clip(const Site& n) {
  if (n.opset < 11) return clamp(n[0], n.real("min", -infinity), n.real("max", infinity));
  const Value raised = n[1] ? map(Scalar::max, {n[0], reshape(n[1], {})}) : n[0];
  return n[2] ? map(Scalar::min, {raised, reshape(n[2], {})}) : raised;
}

Value is_infinite(const Site& n) {
  const Value x = n[0];
  const bool positive = n.flag("detect_positive", true);
  const bool negative = n.flag("detect_negative", true);
  if (!positive && !negative) return filled(n.graph, {DType::boolean, x.shape()}, 0);
  return map(Scalar::equal, {positive && negative ? map(Scalar::abs, {x}) : x,
                             scalar_like(x, positive ? infinity : -infinity)});
}

Value bit_cast(const Site& n) {
  const DType dtype = dtype_from(n.integer("to"));
  require(size_of(dtype) == size_of(n[0].dtype()), "{} and {} differ in width", n[0].dtype(),
          dtype);
  // A boolean's byte has to be 0 or 1.
  if (dtype == DType::boolean) return cast(n[0], dtype);
  return bitcast(n[0], {dtype, n[0].shape()});
}

/// These attributes bear only on casts to 8-bit floats, which are refused.
void ignore_float8_options(const Site& n) { n.ignore({"saturate", "round_mode"}); }

/// Before opset 6, `to` is the name of one of TensorProto's data types rather than its number.
DType named_dtype(const Site& n) {
  return n.choice<DType>("to", {{"FLOAT", DType::float32},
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

Value cast_to(const Site& n) {
  ignore_float8_options(n);
  const Attribute* to = n.find("to");
  const bool is_named = n.opset < 6 && to != nullptr && !to->strings.empty();
  return cast(n[0], is_named ? named_dtype(n) : dtype_from(n.integer("to")));
}

Value cast_like(const Site& n) {
  ignore_float8_options(n);
  if (n.narrow_bits(1) != 0)
    unsupported("casts to {}-bit integers aren't supported", n.narrow_bits(1));
  return cast(n[0], n[1].dtype());
}

Value mean(const Site& n) {
  Value sum = widened(n[0]);
  for (size_t i = 1; i < n.inputs.size(); ++i) sum = sum + widened(n[i]);
  return cast(sum / static_cast<double>(n.inputs.size()), n[0].dtype());
}

Value bit_shift(const Site& n) {
  require(n.has("direction"), "the attribute 'direction' is missing");
  return map(
      n.choice<Scalar>("direction", {{"LEFT", Scalar::shift_left}, {"RIGHT", Scalar::shift_right}}),
      {n[0], n[1]});
}

}  // namespace

Rules elementwise_rules() {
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
      {"BitCast", bit_cast},
      {"BitShift", bit_shift},
      {"BitwiseAnd", binary<Scalar::bit_and>},
      {"BitwiseNot", unary<Scalar::bit_not>},
      {"BitwiseOr", binary<Scalar::bit_or>},
      {"BitwiseXor", binary<Scalar::bit_xor>},
      {"Cast", cast_to},
      {"CastLike", cast_like},
      {"Ceil", unary<Scalar::ceil>},
      {"Clip", clip},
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
      {"IsInf", is_infinite},
      {"IsNaN", unary<Scalar::is_nan>},
      {"Less", binary<Scalar::less>},
      {"LessOrEqual", binary<Scalar::less_equal>},
      {"Log", [](const Site& n) { return logarithm(n[0]); }},
      {"Log1p", unary<Scalar::log1p>},
      {"Max", variadic<Scalar::max>},
      {"Mean", mean},
      {"Min", variadic<Scalar::min>},
      {"Mod",
       [](const Site& n) {
         return map(n.flag("fmod") ? Scalar::mod : Scalar::floor_mod, {n[0], n[1]});
       }},
      {"Mul", binary<Scalar::mul>},
      {"Neg", unary<Scalar::neg>},
      {"Not", unary<Scalar::bit_not>},
      {"Or", binary<Scalar::bit_or>},
      {"Pow", power},
      {"Reciprocal", [](const Site& n) { return 1.0 / n[0]; }},
      {"Round", unary<Scalar::round>},
      {"Sign", unary<Scalar::sign>},
      {"Sin", unary<Scalar::sin>},
      {"Sinh", unary<Scalar::sinh>},
      {"Sqrt", unary<Scalar::sqrt>},
      {"Sub", binary<Scalar::sub>},
      {"Sum", variadic<Scalar::add>},
      {"Tan", unary<Scalar::tan>},
      {"Where", [](const Site& n) { return ops::select(n[0], n[1], n[2]); }},
      {"Xor", binary<Scalar::bit_xor>},
  };
}

}  // namespace falconet::onnx
