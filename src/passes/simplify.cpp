// Small rules that remove work outright.

#include <algorithm>

#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/copy.hpp"
#include "ops/reduction/reduction.hpp"
#include "passes/match.hpp"
#include "passes/permutation.hpp"
#include "passes/rules.hpp"

namespace falconet::passes {
namespace {

using ops::Scalar;

struct Identity {
  Scalar op;
  double literal;
  bool commutes;
};

constexpr Identity identities[] = {
    {Scalar::mul, 1, true}, {Scalar::div, 1, false}, {Scalar::pow, 1, false},
    {Scalar::add, 0, true}, {Scalar::sub, 0, false},
};

/// Adding 0 turns -0 into 0, which a division could tell apart, but a sum of products can't.
bool ignores_sign_of_zero(Value value, const Uses& uses) {
  return !is_float(value.dtype()) ||
         std::ranges::all_of(uses.readers(value),
                             [&](const Node* reader) { return is_contraction(*reader); });
}

}  // namespace

/// Pattern: `x * 1`, `x / 1`, `x ^ 1`, `x + 0` or `x - 0`, which exporters write for options that
/// were left at their defaults. It becomes x.
///
/// It is valid if the literal doesn't broadcast x to a larger size. Adding zero is dropped only
/// where no reader can tell -0 from 0.
Match drop_identity(const Node& node, const Uses& uses) {
  const Value result = node.outputs.front();
  const Operation operation = operation_of(result);
  const auto* identity = std::ranges::find(identities, operation.op, &Identity::op);
  if (identity == std::end(identities)) return {};
  auto [x, literal] = operation.both_ways()[0];
  if (identity->commutes && x.is_literal()) std::swap(x, literal);
  if (!x.value || !literal.is(identity->literal) || x.value.size() != result.size()) return {};
  if (identity->literal == 0 && !ignores_sign_of_zero(result, uses)) return {};
  return Replacement{{x.value},
                     [result](const Values& in) { return ops::view(in[0], result.type()); }};
}

/// Pattern: `Reduce(Reshape(x))` to a single number. It becomes a Reduce of x over all axes, which
/// leaves the layout pass free to store x in any order.
///
/// It isn't valid for arg-min and arg-max, whose result is a position.
Match reduce_before_reshape(const Node& node, const Uses& /*uses*/) {
  const auto* reduce = node.as<ops::Reduce>();
  const Value result = node.outputs.front();
  if (!reduce || result.size() != 1 || reduce->kind == ops::Reduction::arg_min ||
      reduce->kind == ops::Reduction::arg_max)
    return {};
  const Value x = behind_views(node.inputs.front());
  if (x.rank() <= result.rank() || x.type().element() != node.inputs.front().type()) return {};
  ops::Reduce whole = *reduce;
  whole.axes = identity_order(x.rank());
  return Replacement{{x}, [=](const Values& in) {
                       return ops::view(in[0].graph().apply(whole, in), result.type());
                     }};
}

/// Pattern: `x ^ 2` or `x ^ 3` in float32. It becomes multiplications, which are many times faster
/// than `pow`, and overflow for the same x.
Match expand_small_power(const Node& node, const Uses& /*uses*/) {
  const Value result = node.outputs.front();
  const Operation power = operation_of(result);
  if (power.op != Scalar::pow || result.dtype() != DType::float32) return {};
  const auto [x, exponent] = power.both_ways()[0];
  if (!x.value || x.value.type() != result.type() || !(exponent.is(2) || exponent.is(3))) return {};
  return Replacement{{x.value}, [is_cube = exponent.is(3)](const Values& in) {
                       const Value square = ops::map(Scalar::mul, {in[0], in[0]});
                       return is_cube ? ops::map(Scalar::mul, {square, in[0]}) : square;
                     }};
}

}  // namespace falconet::passes
