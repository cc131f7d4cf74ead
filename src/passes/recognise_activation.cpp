// Exporters spell these activations in several ways. One short spelling saves an operation for each
// element, and is all that a backend need recognise.

#include <cmath>
#include <numbers>

#include "ops/elementwise/activation.hpp"
#include "passes/match.hpp"
#include "passes/rules.hpp"

namespace falconet::passes {
namespace {

using ops::Scalar;

bool is_near(double number, double wanted) { return std::abs(number / wanted - 1) < 1e-6; }

/// If `value` is `x + literal`, returns x. Otherwise returns an absent value.
Value before_adding(Value value, double literal) {
  const Operation sum = operation_of(value);
  for (const auto& [x, term] : sum.both_ways()) {
    if (sum.op == Scalar::add && term.is(literal)) return x.value;
  }
  return {};
}

/// `value` without any scaling by a literal, which goes into `scale`.
Value unscaled(Value value, double& scale) {
  const Value x = before_scaling(value, scale);
  return x ? x : value;
}

/// clamp(x + 3, 0, 6), which may be a maximum and then a minimum.
bool is_hard_gate(Value gate, Value x) {
  if (bounds_of(gate) == std::pair(-HUGE_VAL, 6.0) &&
      bounds_of(input_of(gate)) == std::pair(0.0, HUGE_VAL)) {
    return before_adding(input_of(input_of(gate)), 3) == x;
  }
  return bounds_of(gate) == std::pair(0.0, 6.0) && before_adding(input_of(gate), 3) == x;
}

/// erf(x / sqrt(2)) + 1
bool is_normal_gate(Value gate, Value x) {
  const Operation erf = operation_of(before_adding(gate, 1));
  double scale = 1;
  return erf.op == Scalar::erf && before_scaling(erf.operands[0].value, scale) == x &&
         is_near(scale, 1 / std::numbers::sqrt2);
}

/// scale * x * gate(x)
struct Gated {
  double scale;
  bool (*is_gate)(Value gate, Value x);
  Value (*build)(Value x);
};

constexpr Gated activations[] = {
    {1.0 / 6, is_hard_gate, ops::hard_swish},
    {0.5, is_normal_gate, [](Value x) { return ops::gelu(x, false); }},
};

Match activation_of(Value result, Value x, Value gate, double scale) {
  if (!x || !gate || x.type() != result.type()) return {};
  for (const Gated& activation : activations) {
    if (!is_near(scale, activation.scale) || !activation.is_gate(gate, x)) continue;
    return Replacement{{x}, [&activation](const Values& in) { return activation.build(in[0]); }};
  }
  return {};
}

}  // namespace

/// Pattern: `x * relu6(x + 3) / 6`, which is hard swish, or `x * (erf(x / sqrt(2)) + 1) / 2`, which
/// is GELU. The constant factor may be on x, on the gate or on their product.
///
/// It is valid in float32 when the constants are right to six digits. It distributes the factor
/// over a sum, so it needs fast math.
Match recognise_activation(const Node& node, const Uses& /*uses*/) {
  const Value result = node.outputs.front();
  double outer_scale = 1;
  const Operation product = operation_of(unscaled(result, outer_scale));
  if (product.op != Scalar::mul || result.dtype() != DType::float32) return {};
  for (const auto& [a, b] : product.both_ways()) {
    double scale = outer_scale;
    const Value gate = unscaled(b.value, scale);
    if (Match match = activation_of(result, a.value, gate, scale)) return match;
    const Value x = before_scaling(a.value, scale);
    if (Match match = activation_of(result, x, gate, scale)) return match;
  }
  return {};
}

}  // namespace falconet::passes
