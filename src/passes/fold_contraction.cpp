// Rules that fold a neighbouring node into a Conv, MatMul or Pool, where its work costs nothing.

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/compact_tensor.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/copy.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"
#include "passes/match.hpp"
#include "passes/rules.hpp"

namespace falconet::passes {
namespace {

using ops::Scalar;

/// The Pad that computes `x`, if it puts real zeros around the spatial axes alone.
const ops::Pad* zero_padding_of(Value x) {
  const auto* pad = made_by<ops::Pad>(x);
  if (!pad || pad->mode != ops::PadMode::constant || x.type().is_per_axis()) return nullptr;
  const Value fill = input_of(x, 1);
  if (!fill.is_constant() || fill.real() != x.type().zero_point()) return nullptr;
  const bool is_spatial = input_of(x).dim(0) == x.dim(0) && input_of(x).dim(-1) == x.dim(-1);
  return is_spatial && input_of(x).size() > 0 ? pad : nullptr;
}

/// Adds the Pad's amounts to the window. Returns false if a window can't hold that much padding.
bool widen(ops::Window& window, const ops::Pad& pad) {
  for (size_t axis = 0; axis < window.size(); ++axis) {
    window[axis].before += pad.before[axis + 1];
    window[axis].after += pad.after[axis + 1];
    if (window[axis].before > INT32_MAX || window[axis].after > INT32_MAX) return false;
  }
  return true;
}

template <class T>
Match without_pad(const Node& node, T op, const ops::Pad& pad) {
  if (!widen(op.window, pad)) return {};
  Values operands = node.inputs;
  operands.front() = input_of(operands.front());
  return Replacement{operands, [op](const Values& in) { return in[0].graph().apply(op, in); }};
}

/// Arithmetic on a varying value and a constant.
struct AffineStep {
  Scalar op = Scalar::add;
  Value x;
  Operand constant;
  /// constant - x
  bool is_reversed = false;
  /// The constant's place among a Replacement's operands, unless it is a literal.
  size_t operand = 0;

  bool scales() const { return op == Scalar::mul || op == Scalar::div; }
};

std::optional<AffineStep> affine_step(Value result) {
  const Operation operation = operation_of(result);
  if (const Value x = operation.operands[0].value;
      operation.op == Scalar::neg && x && x.size() == result.size()) {
    return AffineStep{Scalar::mul, x, {{}, -1}};
  }
  constexpr Scalar affine[] = {Scalar::add, Scalar::sub, Scalar::mul, Scalar::div};
  if (std::ranges::count(affine, operation.op) == 0) return {};
  const auto is_known = [](const Operand& it) { return it.is_literal() || it.value.is_constant(); };
  const bool is_second = is_known(operation.operands[0]);
  const auto [x, constant] = operation.both_ways()[is_second ? 1 : 0];
  if (!is_known(constant) || is_known(x) || x.value.size() != result.size()) return {};
  if (is_second && operation.op == Scalar::div) return {};
  return AffineStep{operation.op, x.value, constant, is_second && operation.op == Scalar::sub};
}

/// Whether the step's constant varies along the last axis of `product` alone.
bool is_per_channel(const AffineStep& step, Value result, Value product) {
  const Value constant = step.constant.value;
  if (!constant) return true;
  const auto shape = regroup(constant.shape(), result.shape(), product.shape());
  return shape && shape->back() == constant.size();
}

double largest_magnitude(const std::vector<double>& numbers) {
  double largest = 0;
  for (const double number : numbers) {
    if (std::isfinite(number)) largest = std::max(largest, std::abs(number));
  }
  return largest;
}

/// Whether a tensor with this largest magnitude fits float32, with its precision intact.
bool is_in_range(double largest) {
  using Float = std::numeric_limits<float>;
  return largest == 0 || (largest >= Float::min() / Float::epsilon() && largest <= Float::max());
}

/// Whether the steps can go into the weights and bias without overflowing or underflowing there.
/// Infinite weights, for example, would give NaN where the scaled sum is finite or merely infinite.
bool folds_within_range(const std::vector<AffineStep>& steps, Value weights, Value bias) {
  // Bounds on the factor so far, and on the bias so far.
  double factor = 1;
  double shift = bias ? largest_magnitude(bias.reals()) : 0;
  for (const AffineStep& step : steps) {
    std::vector<double> numbers =
        step.constant.value ? step.constant.value.reals() : std::vector{step.constant.number};
    if (step.op == Scalar::div) {
      for (double& number : numbers) number = 1 / number;
    }
    const double largest = largest_magnitude(numbers);
    if (step.scales()) {
      if (!std::ranges::all_of(numbers, [](double x) { return std::isfinite(x); })) return false;
      factor *= largest;
      shift *= largest;
    } else {
      shift += largest;
    }
    if (!is_in_range(largest) || !is_in_range(factor) || shift > std::numeric_limits<float>::max())
      return false;
  }
  // Reading large weights would slow the planning of every shape, and a moderate factor is safe for
  // any between 1e-26 and 1e33.
  constexpr double moderate = 65536;
  constexpr int64_t cheap_to_read = 4096;
  const bool is_moderate = factor <= moderate && factor >= 1 / moderate;
  if (factor == 1 || (is_moderate && weights.size() > cheap_to_read)) return true;
  return is_in_range(factor * largest_magnitude(weights.reals()));
}

bool has_constant_float_weights(const Node& node) {
  const Value result = node.outputs.front();
  const Value bias = input_of(result, 2);
  return is_contraction(node) && result.dtype() == DType::float32 && node.inputs[1].is_constant() &&
         (!bias || bias.is_constant());
}

/// Scaling such weights would expand them. 16-bit convolutions are expanded in any case.
bool may_stay_compact(const Node& contraction) {
  const CompactTensor* form = compact_form_of(contraction.inputs[1]);
  return form != nullptr && !form->parts.empty() &&
         (form->is_quantised() || contraction.as<ops::MatMul>());
}

/// Scales each output channel of the weights.
Value scaled_weights(const Node& contraction, Value weights, Value scale) {
  const auto* matmul = contraction.as<ops::MatMul>();
  SymShape shape(matmul ? (matmul->transpose_b ? 2 : 1) : weights.rank(), 1);
  shape.front() = scale.size();
  return ops::map(Scalar::mul, {weights, ops::reshape(scale, shape)});
}

/// `operands` begin with the contraction's x, weights and bias. The steps come in their own order.
Value contract_with(const Node& contraction, const std::vector<AffineStep>& steps,
                    const Values& operands) {
  Graph& graph = operands[0].graph();
  Value scale;
  Value bias = operands[2];
  const auto one = [&] { return graph.scalar(1, DType::float32); };
  for (const AffineStep& step : steps) {
    Value constant = step.constant.is_literal() ? graph.scalar(step.constant.number, DType::float32)
                                                : ops::reshape(operands[step.operand], {-1});
    if (step.scales()) {
      scale = ops::map(step.op, {scale ? scale : one(), constant});
      if (bias) bias = ops::map(step.op, {bias, constant});
    } else if (step.is_reversed) {
      scale = ops::map(Scalar::neg, {scale ? scale : one()});
      bias = bias ? ops::map(Scalar::sub, {constant, bias}) : constant;
    } else if (bias) {
      bias = ops::map(step.op, {bias, constant});
    } else {
      bias = step.op == Scalar::sub ? ops::map(Scalar::neg, {constant}) : constant;
    }
  }
  const Value weights = scale ? scaled_weights(contraction, operands[1], scale) : operands[1];
  if (bias) bias = ops::broadcast(bias, {contraction.outputs.front().dim(-1)});
  return graph.add(contraction.op, {operands[0], weights, bias, {}}).front();
}

}  // namespace

/// Pattern: `Conv(Pad(x))` or `AveragePool(Pad(x))`. The padding becomes the window's own, and an
/// average counts it.
///
/// It is valid when the Pad adds real zeros around the spatial axes alone. A max pool isn't
/// matched, since it ignores its own padding where it would see the zeros.
Match fold_padding(const Node& node, const Uses& /*uses*/) {
  const auto* conv = node.as<ops::Conv>();
  const auto* pool = node.as<ops::Pool>();
  const bool has_own_zero_point = conv && input_of(node.outputs.front(), 3);
  if (!(conv && !has_own_zero_point) && !(pool && pool->kind == ops::Pooling::average)) return {};
  const ops::Pad* pad = zero_padding_of(node.inputs.front());
  if (!pad) return {};
  if (conv) return without_pad(node, *conv, *pad);

  ops::Pool average = *pool;
  average.counted_padding.resize(average.window.size());
  for (size_t axis = 0; axis < average.window.size(); ++axis) {
    average.counted_padding[axis].first += pad->before[axis + 1];
    average.counted_padding[axis].second += pad->after[axis + 1];
  }
  return without_pad(node, average, *pad);
}

/// Pattern: a float32 Conv or MatMul with constant weights, followed by additions, subtractions,
/// multiplications and divisions by a constant for each output channel. Batch norm and a separate
/// bias are such. They go into the weights and the bias.
///
/// It is valid while those stay within float32's range. It reorders sums, so it needs fast math.
Match fold_scale_and_shift(const Node& node, const Uses& uses) {
  constexpr size_t max_steps = 8;
  const Value result = node.outputs.front();
  if (!node.as<ops::Map>() || result.dtype() != DType::float32) return {};
  std::vector<AffineStep> steps;
  Values step_results;
  Value product = result;
  while (!is_contraction(*product.producer())) {
    if (is_plain_view(*product.producer())) {
      product = input_of(product);
    } else if (const auto step = affine_step(product); step && steps.size() < max_steps) {
      steps.insert(steps.begin(), *step);
      step_results.insert(step_results.begin(), product);
      product = step->x;
    } else {
      return {};
    }
    if (!product.producer() || !uses.sole_reader(product)) return {};
  }
  const Node* contraction = product.producer();
  if (!has_constant_float_weights(*contraction)) return {};

  Values operands{input_of(product, 0), input_of(product, 1), input_of(product, 2)};
  for (size_t i = 0; i < steps.size(); ++i) {
    if (!is_per_channel(steps[i], step_results[i], product)) return {};
    steps[i].operand = operands.size();
    operands.push_back(steps[i].constant.value);
  }
  if (std::ranges::any_of(steps, &AffineStep::scales) && may_stay_compact(*contraction)) return {};
  if (!folds_within_range(steps, operands[1], operands[2])) return {};
  return Replacement{operands, [=](const Values& in) {
                       return ops::view(contract_with(*contraction, steps, in), result.type());
                     }};
}

}  // namespace falconet::passes
