#include "backends/gpu/lowering/expression.hpp"

#include <algorithm>

#include "ops/elementwise/elementwise.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::gpu {
namespace {

using ops::Instruction;
using ops::Scalar;

/// The source of one scalar operation, as format strings in which {0}, {1} and {2} are its
/// operands.
struct ScalarSource {
  Scalar op;
  /// Each is null if the GPU lacks the operation for that kind of operand.
  const char* of_floats;
  const char* of_integers;
};

// `cast`, `quantise` and `dequantise` depend on their exact types, so pattern_of handles them.
constexpr ScalarSource scalar_sources[] = {
    {Scalar::neg, "-{0}", "int_sub(0, {0})"},
    {Scalar::abs, "fabs({0})", "int_abs({0})"},
    {Scalar::sign, "{0} > 0.0f ? 1.0f : {0} < 0.0f ? -1.0f : {0}", "clamp({0}, -1, 1)"},
    {Scalar::floor, "floor({0})"},
    {Scalar::ceil, "ceil({0})"},
    {Scalar::round, "rint({0})"},
    {Scalar::bit_not, nullptr, "~{0}"},
    {Scalar::is_nan, "is_nan({0}) ? 1 : 0"},
    {Scalar::sqrt, "sqrt({0})"},
    {Scalar::exp, "exp({0})"},
    {Scalar::expm1, "expm1({0})"},
    {Scalar::log, "log({0})"},
    {Scalar::log1p, "log1p({0})"},
    {Scalar::sigmoid, "sigmoid({0})"},
    {Scalar::tanh, "saturating_tanh({0})"},
    {Scalar::erf, "saturating_erf({0})"},
    {Scalar::sin, "sin({0})"},
    {Scalar::cos, "cos({0})"},
    {Scalar::tan, "sin({0}) / cos({0})"},
    {Scalar::asin, "atan2({0}, sqrt((1.0f - {0}) * (1.0f + {0})))"},
    {Scalar::acos, "atan2(sqrt((1.0f - {0}) * (1.0f + {0})), {0})"},
    {Scalar::atan, "atan2({0}, 1.0f)"},
    {Scalar::add, "{0} + {1}", "int_add({0}, {1})"},
    {Scalar::sub, "{0} - {1}", "int_sub({0}, {1})"},
    {Scalar::mul, "{0} * {1}", "int_mul({0}, {1})"},
    {Scalar::div, "float_div({0}, {1})", "int_div({0}, {1})"},
    {Scalar::floor_div, "floor(float_div({0}, {1}))", "int_floor_div({0}, {1})"},
    {Scalar::mod, "fmod({0}, {1})", "int_mod({0}, {1})"},
    {Scalar::floor_mod, "float_floor_mod({0}, {1})", "int_floor_mod({0}, {1})"},
    {Scalar::min, "float_min({0}, {1})", "min({0}, {1})"},
    {Scalar::max, "float_max({0}, {1})", "max({0}, {1})"},
    {Scalar::pow, "float_pow({0}, to_float({1}))"},
    {Scalar::atan2, "atan2({0}, {1})"},
    {Scalar::equal, "{0} == {1} && !is_nan({0}) ? 1 : 0", "{0} == {1} ? 1 : 0"},
    {Scalar::less, "{0} < {1} ? 1 : 0", "{0} < {1} ? 1 : 0"},
    {Scalar::less_equal, "{0} <= {1} && !is_nan({0}) ? 1 : 0", "{0} <= {1} ? 1 : 0"},
    {Scalar::bit_and, nullptr, "{0} & {1}"},
    {Scalar::bit_or, nullptr, "{0} | {1}"},
    {Scalar::bit_xor, nullptr, "{0} ^ {1}"},
    {Scalar::shift_left, nullptr, "shift_left({0}, {1})"},
    {Scalar::shift_right, nullptr, "shift_right({0}, {1})"},
    {Scalar::select, nullptr, "{0} != 0 ? {1} : {2}"},
};

std::string cast_pattern(DType from, DType to) {
  if (is_float(from) == is_float(to)) return "{0}";
  if (is_float(to)) return size_of(from) < 4 ? "to_float({0})" : "float_of_sum({0}, 0)";
  if (to == DType::boolean) return "bits_of({0}) & 0x7fffffff";
  if (to == DType::int64) return "";
  return text("truncate_into({{0}}, {} - 1, {})", lowest_of(to) + 1, highest_of(to));
}

/// The format string for an instruction, or an empty one if the GPU can't compute it.
std::string pattern_of(const Instruction& it, const ops::Expression& expression) {
  const DType from = expression[it.operands[0]].dtype;
  if (it.op == Scalar::cast) return cast_pattern(from, it.dtype);
  if (it.op == Scalar::dequantise) {
    return size_of(from) < 4 ? "to_float({0} - {2}) * {1}" : "float_of_sum({0}, -{2}) * {1}";
  }
  if (it.op == Scalar::quantise) {
    if (size_of(it.dtype) > 2) return "";
    return text("quantise({{0}}, {{1}}, {{2}}, {}, {})", lowest_of(it.dtype), highest_of(it.dtype));
  }
  if (it.op == Scalar::bit_not && from == DType::boolean) return "{0} ^ 1";
  const ScalarSource* source = std::ranges::find(scalar_sources, it.op, &ScalarSource::op);
  if (source == std::end(scalar_sources)) return "";
  const char* pattern = is_float(from) ? source->of_floats : source->of_integers;
  return pattern != nullptr ? pattern : "";
}

bool is_leaf(const Instruction& it) { return it.op == Scalar::input || it.op == Scalar::literal; }

/// Whether the value is the result of an arg-min or arg-max, or a view of one.
bool comes_from_arg_reduction(Value value) {
  const Node* producer = value.producer();
  while (producer != nullptr && producer->op->is_view() &&
         producer->inputs[0].dtype() == value.dtype()) {
    producer = producer->inputs[0].producer();
  }
  const auto* reduce = producer != nullptr ? producer->as<ops::Reduce>() : nullptr;
  return reduce != nullptr && reduce->kind >= ops::Reduction::arg_min;
}

/// Whether the expression would go wrong in a kernel, which holds only the low 32 bits of an int64.
/// Those are enough if the number is known to fit in them, as the index from an arg-max does, or if
/// it is cast to a narrower integer anyway.
bool needs_64_bits(const Node& map, const ops::Expression& expression) {
  constexpr Scalar keep_range[] = {Scalar::cast, Scalar::select, Scalar::min, Scalar::max};
  std::vector<bool> fits;
  for (const Instruction& it : expression) {
    const bool is_int64 = it.dtype == DType::int64;
    if (is_leaf(it)) {
      fits.push_back(!is_int64 ||
                     (it.op == Scalar::input ? comes_from_arg_reduction(map.inputs[it.operands[0]])
                                             : it.integer == static_cast<int32_t>(it.integer)));
      continue;
    }
    if (is_int64 && std::ranges::count(keep_range, it.op) == 0) return true;
    const bool narrows = it.op == Scalar::cast && is_integer(it.dtype) && !is_int64;
    for (int i = 0; i < operand_count(it.op); ++i) {
      if (!fits[it.operands[i]] && !narrows) return true;
    }
    fits.push_back(true);
  }
  return !fits.back();
}

std::string write_literal(const Instruction& it, const std::string& name, Dispatch& dispatch) {
  int64_t element = 0;
  if (is_float(it.dtype)) {
    store_real(&element, it.dtype, 0, it.real);
    dispatch.set_float(name, static_cast<float>(load_real(&element, it.dtype, 0)));
    return text("float_of(p_{})", name);
  }
  store_integer(&element, it.dtype, 0, it.integer);
  dispatch.set(name, load_integer(&element, it.dtype, 0));
  return text("p_{}", name);
}

}  // namespace

std::string_view register_type(DType dtype) { return is_float(dtype) ? "float" : "int"; }

bool is_storable(DType dtype) {
  using enum DType;
  constexpr DType storable[] = {float32, float16, boolean, int8, uint8,
                                int16,   uint16,  int32,   int64};
  return std::ranges::count(storable, dtype) > 0;
}

std::optional<std::string> refuse_expression(const Node& map) {
  const ops::Expression& expression = map.as<ops::Map>()->expression;
  for (const Instruction& it : expression) {
    if (!is_storable(it.dtype)) return text("it has no {} arithmetic", it.dtype);
    if (!is_leaf(it) && pattern_of(it, expression).empty()) {
      return text("it has no {} from {} to {}", name_of(it.op), expression[it.operands[0]].dtype,
                  it.dtype);
    }
  }
  if (needs_64_bits(map, expression)) return "it has no int64 arithmetic";
  return std::nullopt;
}

std::string write_expression(const Node& map, std::span<const std::string> inputs,
                             const std::string& result, Dispatch& dispatch) {
  const ops::Expression& expression = map.as<ops::Map>()->expression;
  const auto name = [&](int i) {
    return i + 1 == std::ssize(expression) ? result : text("{}_{}", result, i);
  };
  std::string statements;
  for (int i = 0; i < std::ssize(expression); ++i) {
    const Instruction& it = expression[i];
    const auto [a, b, c] = it.operands;
    const bool is_in_range =
        it.op == Scalar::min || it.op == Scalar::max || it.op == Scalar::quantise;
    std::string value = it.op == Scalar::input ? inputs[a]
                        : it.op == Scalar::literal
                            ? write_literal(it, name(i), dispatch)
                            : text(pattern_of(it, expression), name(a), name(b), name(c));
    if (!is_leaf(it) && !is_in_range) value = text("wrap_{}({})", it.dtype, value);
    statements += text("  PRECISE {} {} = {};\n", register_type(it.dtype), name(i), value);
  }
  return statements;
}

}  // namespace falconet::gpu
