// The gradient of a Map: the chain rule, from its last instruction to its first.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "passes/match.hpp"
#include "train/gradient_rules.hpp"

namespace falconet::train {
namespace {

using namespace ops;

/// One instruction, y = op(a, b, c), and the gradient g of y.
struct InstructionValues {
  Value g, y, a, b, c;
};

Value of(Scalar op, Value x) { return map(op, {x}); }
Value root(Value x) { return of(Scalar::sqrt, x); }
Value is_zero(Value x) { return map(Scalar::equal, {x, scalar_like(x, 0)}); }

/// All of g goes to the first operand if the condition holds, and else to the second.
Values either(Value condition, Value g) {
  return {where(condition, g), select(condition, scalar_like(g, 0), g)};
}

Values power_rule(const InstructionValues& p) {
  const Value exponent = cast(p.b, p.a.dtype());
  const Value zero = scalar_like(p.g, 0);
  const Value slope = exponent * map(Scalar::pow, {p.a, exponent - 1.0});
  return {p.g * select(is_zero(exponent), zero, slope),
          p.g * select(is_zero(p.a), zero, p.y * of(Scalar::log, p.a))};
}

Values angle_rule(const InstructionValues& p) {
  const Value share = p.g / (p.a * p.a + p.b * p.b);
  return {share * p.b, -(share * p.a)};
}

Values selection_rule(const InstructionValues& p) {
  const Values shares = either(p.a, p.g);
  return {{}, shares[0], shares[1]};
}

struct ScalarGradientRule {
  Scalar op;
  /// A gradient for each operand. Unused ones are dead nodes, which cost nothing.
  Values (*apply)(const InstructionValues&);
};

using P = const InstructionValues&;
constexpr double erf_slope = 2 * std::numbers::inv_sqrtpi;

// Operations that aren't listed are piecewise constant, so their gradient is zero.
constexpr ScalarGradientRule scalar_rules[] = {
    {Scalar::cast, [](P p) { return Values{p.g}; }},
    {Scalar::neg, [](P p) { return Values{-p.g}; }},
    {Scalar::abs, [](P p) { return Values{p.g * of(Scalar::sign, p.a)}; }},
    // The result is zero wherever g is. Otherwise the clamped norm of a zero vector would give 0 /
    // 0.
    {Scalar::sqrt, [](P p) { return Values{select(is_zero(p.g), p.g, p.g / (p.y * 2.0))}; }},
    {Scalar::exp, [](P p) { return Values{p.g * p.y}; }},
    {Scalar::expm1, [](P p) { return Values{select(is_zero(p.g), p.g, p.g * (p.y + 1.0))}; }},
    {Scalar::log, [](P p) { return Values{p.g / p.a}; }},
    {Scalar::log1p, [](P p) { return Values{p.g / (p.a + 1.0)}; }},
    {Scalar::sigmoid, [](P p) { return Values{p.g * (p.y * (1.0 - p.y))}; }},
    {Scalar::tanh, [](P p) { return Values{p.g * (1.0 - p.y * p.y)}; }},
    {Scalar::erf, [](P p) { return Values{p.g * (of(Scalar::exp, -(p.a * p.a)) * erf_slope)}; }},
    {Scalar::sin, [](P p) { return Values{p.g * of(Scalar::cos, p.a)}; }},
    {Scalar::cos, [](P p) { return Values{-(p.g * of(Scalar::sin, p.a))}; }},
    {Scalar::tan, [](P p) { return Values{p.g * (p.y * p.y + 1.0)}; }},
    {Scalar::asin, [](P p) { return Values{p.g / root(1.0 - p.a * p.a)}; }},
    {Scalar::acos, [](P p) { return Values{-(p.g / root(1.0 - p.a * p.a))}; }},
    {Scalar::atan, [](P p) { return Values{p.g / (p.a * p.a + 1.0)}; }},
    {Scalar::sinh, [](P p) { return Values{p.g * of(Scalar::cosh, p.a)}; }},
    {Scalar::cosh, [](P p) { return Values{p.g * of(Scalar::sinh, p.a)}; }},
    {Scalar::asinh, [](P p) { return Values{p.g / root(p.a * p.a + 1.0)}; }},
    {Scalar::acosh, [](P p) { return Values{p.g / root(p.a * p.a - 1.0)}; }},
    {Scalar::atanh, [](P p) { return Values{p.g / (1.0 - p.a * p.a)}; }},
    {Scalar::add, [](P p) { return Values{p.g, p.g}; }},
    {Scalar::sub, [](P p) { return Values{p.g, -p.g}; }},
    {Scalar::mul, [](P p) { return Values{p.g * p.b, p.g * p.a}; }},
    {Scalar::div, [](P p) { return Values{p.g / p.b, -(p.g * p.y / p.b)}; }},
    {Scalar::mod, [](P p) { return Values{p.g, p.g * of(Scalar::round, (p.y - p.a) / p.b)}; }},
    {Scalar::floor_mod,
     [](P p) { return Values{p.g, -(p.g * map(Scalar::floor_div, {p.a, p.b}))}; }},
    {Scalar::min, [](P p) { return either(map(Scalar::less_equal, {p.a, p.b}), p.g); }},
    {Scalar::max, [](P p) { return either(map(Scalar::less_equal, {p.b, p.a}), p.g); }},
    {Scalar::pow, power_rule},
    {Scalar::atan2, angle_rule},
    {Scalar::select, selection_rule},
    {Scalar::dequantise,
     [](P p) {
       return Values{{}, p.g * map(Scalar::dequantise, {p.a, scalar_like(p.b, 1), p.c})};
     }},
};

DType compute_type(DType dtype) { return is_16_bit_float(dtype) ? DType::float32 : dtype; }

/// Recomputes the value of each of the Map's instructions, each as a Map of its own.
Values instruction_values(const GradientContext& b, const Expression& expression) {
  Graph& graph = b.g.graph();
  Values values;
  for (const Instruction& instruction : expression) {
    if (instruction.op == Scalar::input) {
      values.push_back(widened(raw(b.node.inputs[instruction.operands[0]])));
    } else if (instruction.op == Scalar::literal) {
      values.push_back(is_float(instruction.dtype)
                           ? graph.scalar(instruction.real, compute_type(instruction.dtype))
                           : graph.integers({instruction.integer}, {instruction.dtype, {}}));
    } else if (&instruction == &expression.back()) {
      values.push_back(b.output());
    } else if (instruction.op == Scalar::cast) {
      values.push_back(cast(values[instruction.operands[0]], compute_type(instruction.dtype)));
    } else {
      Values operands;
      for (int i = 0; i < operand_count(instruction.op); ++i)
        operands.push_back(values[instruction.operands[i]]);
      values.push_back(map(instruction.op, operands));
    }
  }
  return values;
}

/// This reads only the clamp's result, so that a kernel with a fused ReLU needn't also store the
/// values before the clamp.
Value clamp_gradient(const GradientContext& b, double low, double high) {
  const Value y = b.output();
  Value g = b.g;
  if (low > -HUGE_VAL) g = where(map(Scalar::less, {scalar_like(y, low), y}), g);
  if (high < HUGE_VAL) g = where(map(Scalar::less, {y, scalar_like(y, high)}), g);
  return g;
}

}  // namespace

Values map_gradient(const GradientContext& b) {
  if (const auto bounds = passes::bounds_of(b.node.outputs[0])) {
    return {clamp_gradient(b, bounds->first, bounds->second)};
  }
  const Expression& expression = b.op<Map>().expression;
  const Values values = instruction_values(b, expression);
  Values seeds(expression.size());
  seeds.back() = b.g;
  Values results(b.node.inputs.size());
  for (size_t at = expression.size(); at-- > 0;) {
    const Instruction& instruction = expression[at];
    const auto [first, second, third] = instruction.operands;
    if (!seeds[at]) continue;
    if (instruction.op == Scalar::input && b.wants(first)) {
      results[first] = plus(results[first], sum_to(seeds[at], b.shape(first)));
    }
    const ScalarGradientRule* rule =
        std::ranges::find(scalar_rules, instruction.op, &ScalarGradientRule::op);
    if (rule == std::end(scalar_rules)) continue;
    const Values shares =
        rule->apply({seeds[at], values[at], values[first], values[second], values[third]});
    for (size_t i = 0; i < shares.size(); ++i) {
      const int operand = instruction.operands[i];
      if (!shares[i] || !is_float(values[operand].dtype())) continue;
      seeds[operand] = plus(seeds[operand], cast(shares[i], values[operand].dtype()));
    }
  }
  return results;
}

}  // namespace falconet::train
