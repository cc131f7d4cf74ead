// Finds normalisations that an exporter has spelled out. As composites they make one pass over each
// row, where their pieces make five or more.

#include "ops/elementwise/elementwise.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"
#include "passes/match.hpp"
#include "passes/rules.hpp"

namespace falconet::passes {
namespace {

using ops::Reduction;
using ops::Scalar;

/// A Reduce whose result broadcasts back against its input.
struct Statistic {
  Value of;
  std::vector<int> axes;
};

/// Matches `value`, which may be absent, as a Reduce of this kind. If it isn't one, the result's
/// `of` is absent.
Statistic statistic(Value value, Reduction kind) {
  const Value reduced = behind_views(value);
  const auto* reduce = made_by<ops::Reduce>(reduced);
  if (!reduce || reduce->kind != kind || reduced.shape() != value.shape()) return {};
  return {input_of(reduced), reduce->axes};
}

/// If `value` is `x - reduce(x)` with this kind and these axes, returns x. Otherwise returns an
/// absent value.
Value before_subtracting(Value value, Reduction kind, const std::vector<int>& axes) {
  const Operation difference = operation_of(value);
  const Value x = difference.operands[0].value;
  if (difference.op != Scalar::sub || !x || x.shape() != value.shape()) return {};
  const Statistic subtracted = statistic(difference.operands[1].value, kind);
  return subtracted.of == x && subtracted.axes == axes ? x : Value();
}

/// If `value` is `x ^ exponent`, returns x. It also knows `x * x`, `sqrt(x)` and `1 / ...` as
/// spellings of a power. Otherwise returns an absent value.
Value base_of(Value value, double exponent) {
  const Operation operation = operation_of(value);
  const auto [a, b] = operation.both_ways()[0];
  Value base;
  if ((operation.op == Scalar::pow && b.is(exponent)) ||
      (operation.op == Scalar::mul && exponent == 2 && a.value == b.value) ||
      (operation.op == Scalar::sqrt && exponent == 0.5)) {
    base = a.value;
  } else if (operation.op == Scalar::div && exponent < 0 && a.is(1)) {
    base = base_of(b.value, -exponent);
  }
  return base && base.shape() == value.shape() ? base : Value();
}

/// mean(deviation^2) + epsilon
struct Variance {
  Value deviation;
  std::vector<int> axes;
  float epsilon = 0;

  Value centred_input() const { return before_subtracting(deviation, Reduction::mean, axes); }
};

std::optional<Variance> variance_of(Value value) {
  Value mean_square = value;
  double epsilon = 0;
  if (const Operation sum = operation_of(value); sum.op == Scalar::add) {
    const auto [term, literal] = sum.both_ways()[sum.operands[0].is_literal() ? 1 : 0];
    if (!literal.is_literal() || !term.value || term.value.shape() != value.shape()) return {};
    mean_square = term.value;
    epsilon = literal.number;
  }
  const Statistic mean = statistic(mean_square, Reduction::mean);
  const Value deviation = base_of(mean.of, 2);
  if (!deviation || !(epsilon >= 0)) return {};
  return Variance{deviation, mean.axes, static_cast<float>(epsilon)};
}

Value normalised(Value x, const Variance& variance, bool centred) {
  ops::Normalise op;
  op.axes = variance.axes;
  op.epsilon = variance.epsilon;
  op.centred = centred;
  return x.graph().apply(std::move(op), {x});
}

/// Matches `numerator / sqrt(under_root)` as a normalisation.
Match normalise_of(Value result, Value numerator, Value under_root) {
  const auto variance = variance_of(under_root);
  if (!variance || !numerator || numerator.shape() != result.shape()) return {};
  const Value x = variance->centred_input();
  // The difference from the mean may have been computed twice.
  const bool centred = x && before_subtracting(numerator, Reduction::mean, variance->axes) == x;
  if (!centred && numerator != variance->deviation) return {};
  return Replacement{{centred ? x : numerator},
                     [=](const Values& in) { return normalised(in[0], *variance, centred); }};
}

/// The other factor of `product`, if one is `factor`.
Value cofactor(Value product, Value factor) {
  const Operation operation = operation_of(product);
  if (operation.op != Scalar::mul) return {};
  for (const auto& [a, b] : operation.both_ways()) {
    if (a.value == factor) return b.value;
  }
  return {};
}

/// x * factor + (shift - mean * factor), where factor = scale / sqrt(variance).
Match distributed_normalise_of(Value result, Value x, Value factor, Value offset) {
  const Operation difference = operation_of(offset);
  const Value shift = difference.operands[0].value;
  if (!x || !factor || difference.op != Scalar::sub || !shift) return {};
  const Statistic mean = statistic(cofactor(difference.operands[1].value, factor), Reduction::mean);
  const Operation product = operation_of(factor);
  if (mean.of != x || x.shape() != result.shape() || product.op != Scalar::mul) return {};
  for (const auto& [inverse_root, scale] : product.both_ways()) {
    const auto variance = variance_of(base_of(inverse_root.value, -0.5));
    if (!variance || !scale.value || variance->centred_input() != x ||
        variance->axes != mean.axes) {
      continue;
    }
    return Replacement{{x, scale.value, shift}, [=](const Values& in) {
                         const Value unit = normalised(in[0], *variance, true);
                         return ops::map(Scalar::add,
                                         {ops::map(Scalar::mul, {unit, in[1]}), in[2]});
                       }};
  }
  return {};
}

}  // namespace

/// Pattern: `d / sqrt(mean(d ^ 2) + epsilon)`, or d times the reciprocal of that root. With `d = x
/// - mean(x)` it is layer normalisation, and otherwise RMS normalisation of d. It becomes
/// Normalise.
///
/// It is valid in float32, when both means are over the same axes and epsilon is a literal that
/// isn't negative.
Match recognise_normalise(const Node& node, const Uses& /*uses*/) {
  const Value result = node.outputs.front();
  const Operation last = operation_of(result);
  if (last.op == Scalar::input || result.dtype() != DType::float32) return {};
  if (last.op == Scalar::div) {
    return normalise_of(result, last.operands[0].value, base_of(last.operands[1].value, 0.5));
  }
  if (last.op != Scalar::mul) return {};
  for (const auto& [a, b] : last.both_ways()) {
    if (Match match = normalise_of(result, a.value, base_of(b.value, -0.5))) return match;
  }
  return {};
}

/// Pattern: `x * f + (shift - mean(x) * f)`, where `f = scale / sqrt(variance(x) + epsilon)`. That
/// is how Keras spells layer normalisation. It becomes `Normalise(x) * scale + shift`.
///
/// It is valid under the same conditions as `recognise_normalise`. It factors a sum, so it needs
/// fast math.
Match recognise_keras_normalise(const Node& node, const Uses& /*uses*/) {
  const Value result = node.outputs.front();
  const Operation sum = operation_of(result);
  if (sum.op != Scalar::add || result.dtype() != DType::float32) return {};
  for (const auto& [scaled, offset] : sum.both_ways()) {
    const Operation product = operation_of(scaled.value);
    if (product.op != Scalar::mul) continue;
    for (const auto& [x, factor] : product.both_ways()) {
      if (Match match = distributed_normalise_of(result, x.value, factor.value, offset.value)) {
        return match;
      }
    }
  }
  return {};
}

/// Pattern: `e / sum(e)`, where `e = exp(x - max(x))`. Without that subtraction the graph's own
/// result differs from a softmax wherever the powers or their sum overflow, so it isn't matched.
Match recognise_softmax(const Node& node, const Uses& /*uses*/) {
  const Value result = node.outputs.front();
  const Operation quotient = operation_of(result);
  if (quotient.op != Scalar::div || result.dtype() != DType::float32) return {};
  const Statistic sum = statistic(quotient.operands[1].value, Reduction::sum);
  const Operation power = operation_of(sum.of);
  const Value exponent = power.operands[0].value;
  if (power.op != Scalar::exp || sum.of != quotient.operands[0].value || sum.axes.size() != 1 ||
      !exponent || exponent.shape() != result.shape()) {
    return {};
  }
  const Value x = before_subtracting(exponent, Reduction::max, sum.axes);
  if (!x) return {};
  return Replacement{{x},
                     [axis = sum.axes[0]](const Values& in) { return ops::softmax(in[0], axis); }};
}

}  // namespace falconet::passes
