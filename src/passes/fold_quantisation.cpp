// A float operator between a dequantisation and a quantisation is that operator on 8-bit values.
// This is how ONNX's QDQ models spell every quantised operator.

#include <algorithm>
#include <cmath>
#include <map>

#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/linear/held_weights.hpp"
#include "ops/linear/integer_bias.hpp"
#include "ops/linear/resize.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"
#include "passes/match.hpp"
#include "passes/permutation.hpp"
#include "passes/rules.hpp"

namespace falconet::passes {
namespace {

using ops::Scalar;

constexpr size_t max_steps = 8;

/// Whether `value` is `ops::quantise` of its input, to 8 bits with one scale.
bool is_quantisation(Value value) {
  const auto* map = made_by<ops::Map>(value);
  const Type& type = value.type();
  if (!map || !type.is_quantised() || type.is_per_axis() || !is_8_bit(type.dtype)) return false;
  const ops::Expression& steps = map->expression;
  const auto operand = [&](const ops::Instruction& step, int i) { return steps[step.operands[i]]; };
  const auto is = [](const ops::Instruction& step, double number) {
    return step.op == Scalar::literal &&
           (is_float(step.dtype) ? step.real : step.integer) == number;
  };
  if (steps.back().op != Scalar::quantise || input_of(value, 1)) return false;
  const ops::Instruction units = operand(steps.back(), 0);
  return units.op == Scalar::div && operand(units, 0).op == Scalar::input &&
         is(operand(units, 1), type.scale()) && is(operand(steps.back(), 1), 1) &&
         is(operand(steps.back(), 2), type.zero_point()) && input_of(value).shape() == type.shape;
}

/// Whether each element of `value` is one of its input's elements or 0. Such an operation gives the
/// same result on the quantised integers as on the floats.
bool only_picks(Value value) {
  const Node* node = value.producer();
  if (!node) return false;
  if (const auto* resize = node->as<ops::Resize>()) {
    return std::ranges::all_of(resize->axes, [](const auto& axis) { return axis.weights.empty(); });
  }
  if (const auto* pool = node->as<ops::Pool>()) return pool->kind == ops::Pooling::max;
  if (node->as<ops::Pad>()) {
    const Value fill = input_of(value, 1);
    return !fill || (fill.is_constant() && fill.real() == 0);
  }
  return is_plain_view(*node) || node->as<ops::Transpose>() || node->as<ops::Slice>();
}

/// Applies to quantised x the operations that computed the float values in `steps`, which are
/// listed last first.
Value repeat(const Values& steps, Value x) {
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    const Node& node = *step->producer();
    if (node.op->is_view()) {
      x = ops::reshape(x, step->shape());
    } else if (const auto bounds = bounds_of(*step)) {
      x = ops::clamp(x, bounds->first, bounds->second);
    } else if (const auto* pad = node.as<ops::Pad>()) {
      x = ops::pad(x, pad->before, pad->after, pad->mode);
    } else {
      x = x.graph().add(node.op, {x}).front();
    }
  }
  return x;
}

/// Describes a float value that is an 8-bit `source`, dequantised and then rearranged by `steps`.
struct QuantisedSource {
  Value source;
  ElementType element;
  Values steps;
  /// Where the steps leave the quantised axis, if there is one.
  int axis = 0;

  Value build(Value stand_in) const {
    return repeat(steps, ops::marked(stand_in, element.quantisation));
  }

  /// Works out `axis`. Returns false if a step mixes the quantised axis with others.
  bool follow_axis() {
    axis = element.quantisation->axis;
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
      if (const auto* transpose = made_by<ops::Transpose>(*step)) {
        axis = inverse(transpose->order)[axis];
        continue;
      }
      const SymShape& from = input_of(*step).shape();
      SymShape scales(from.size(), 1);
      scales[axis] = from[axis];
      if (!step->producer()->op->is_view()) return false;
      const auto shape = regroup(scales, from, step->shape());
      if (!shape || std::ranges::count(*shape, from[axis]) == 0) return false;
      axis = static_cast<int>(std::ranges::find(*shape, from[axis]) - shape->begin());
    }
    return true;
  }
};

std::optional<QuantisedSource> quantised_source_of(Value value) {
  QuantisedSource found;
  for (; only_picks(value) && found.steps.size() < max_steps; value = input_of(value)) {
    found.steps.push_back(value);
  }
  found.source = input_of(value);
  if (made_by<ops::HeldWeights>(value)) {
    found.element = found.source.type();
    if (found.element.is_per_axis() && !found.follow_axis()) return {};
    return found;
  }
  const Operation operation = operation_of(value);
  const auto& [x, scale, zero_point] = operation.operands;
  if (operation.op != Scalar::dequantise || !x.value || !is_8_bit(x.value.dtype()) ||
      x.value.shape() != value.shape() || x.value.type().is_per_axis() ||
      !x.value.type().is_quantised() || !scale.is(x.value.type().scale()) ||
      !zero_point.is(x.value.type().zero_point())) {
    return {};
  }
  found.element = x.value.type();
  return found;
}

/// Like `quantised_source_of`, but only for a source with one scale, as activations must have.
std::optional<QuantisedSource> activations_of(Value value) {
  auto found = quantised_source_of(value);
  return found && !found->element.is_per_axis() ? found : std::nullopt;
}

Value converted(Value x, const ElementType& target) {
  return x.type().element() == target ? x : ops::quantise(x, target);
}

/// The 8-bit operands of a float contraction, or why it can't be computed from them.
struct IntegerOperands {
  QuantisedSource x;
  QuantisedSource weights;
  /// Empty if it can.
  std::string_view obstacle;
};

IntegerOperands integer_operands_of(const Node& node) {
  const auto x = activations_of(node.inputs[0]);
  if (!x) return {.obstacle = "the input isn't 8-bit with one constant float32 scale"};
  const auto weights = quantised_source_of(node.inputs[1]);
  const auto* matmul = node.as<ops::MatMul>();
  const int channel_axis = matmul ? node.inputs[1].rank() - (matmul->transpose_b ? 2 : 1) : 0;
  if (!weights || (weights->element.is_per_axis() && weights->axis != channel_axis))
    return {.obstacle = "the weights aren't 8-bit with a constant scale for each output channel"};
  return {*x, *weights};
}

/// Whether an int32 holds the contraction's sums, whatever its 8-bit operands are.
bool has_short_sums(const Node& node) {
  constexpr int64_t most_products = INT32_MAX / (255 * 255);
  const Value weights = node.inputs[1];
  if (const auto* matmul = node.as<ops::MatMul>())
    return weights.dim(matmul->transpose_b ? -1 : -2) <= most_products;
  return element_count(weights.shape(), 1, weights.rank()) <= most_products;
}

SharedOp with_output(const Node& node, const ElementType& target) {
  const auto changed = [&]<class T>(const T* old) -> SharedOp {
    auto op = std::make_shared<T>(*old);
    op->output = target;
    return op;
  };
  if (const auto* matmul = node.as<ops::MatMul>()) return changed(matmul);
  if (const auto* conv = node.as<ops::Conv>()) return changed(conv);
  return changed(node.as<ops::ConvTranspose>());
}

/// The sum of some biases for each channel, unless one of them isn't constant.
std::optional<std::vector<double>> total_bias(const Values& biases, int64_t channels) {
  std::vector<double> total(channels);
  for (const Value& bias : biases) {
    if (!bias.is_constant()) return {};
    const std::vector<double> numbers = bias.reals();
    for (int64_t i = 0; i < channels; ++i) total[i] += numbers[i % bias.size()];
  }
  return total;
}

/// Matches a float contraction of quantised operands, with or without a constant added to each
/// channel, and replaces it by an integer contraction into `target`.
Match integer_contraction(Value value, const ElementType& target, const Uses& uses) {
  Value product = value;
  Values biases;
  if (const Operation sum = operation_of(value); sum.op == Scalar::add) {
    const Value first = sum.operands[0].value;
    const auto [x, bias] = sum.both_ways()[first && first.is_constant() ? 1 : 0];
    if (!x.value || !bias.value || x.value.size() != value.size()) return {};
    product = behind_views(x.value);
    const auto shape = regroup(bias.value.shape(), value.shape(), product.shape());
    if (!shape || shape->empty() || shape->back() != bias.value.size()) return {};
    biases.push_back(bias.value);
  }
  if (!product.producer() || !is_contraction(*product.producer()) || !uses.sole_reader(product)) {
    return {};
  }
  const Node& node = *product.producer();
  if (const Value bias = input_of(product, 2)) biases.push_back(bias);
  const IntegerOperands operands = integer_operands_of(node);
  if (!operands.obstacle.empty()) return {};
  const auto total = total_bias(biases, product.dim(-1));
  const auto bias =
      total ? ops::integer_bias(*total, operands.x.element, operands.weights.source, target)
            : std::nullopt;
  if (!bias) return {};

  const SharedOp op = with_output(node, target);
  return Replacement{{operands.x.source, operands.weights.source}, [=](const Values& in) {
                       Graph& graph = in[0].graph();
                       QuantisedSource weights = operands.weights;
                       weights.element = bias->weights;
                       const Value stored =
                           bias->coarsened.empty()
                               ? in[1]
                               : graph.integers(bias->coarsened, {in[1].dtype(), in[1].shape()});
                       Values inputs{operands.x.build(in[0]), weights.build(stored), {}, {}};
                       if (!biases.empty())
                         inputs[2] = graph.integers(bias->units, {DType::int32, {product.dim(-1)}});
                       return ops::reshape(graph.add(op, inputs).front(), value.shape());
                     }};
}

Match integer_concat(const Node& node, const ElementType& target) {
  std::vector<QuantisedSource> parts;
  Values operands;
  for (const Value& input : node.inputs) {
    const auto part = activations_of(input);
    if (!part) return {};
    parts.push_back(*part);
    operands.push_back(part->source);
  }
  return Replacement{operands, [=, op = node.op](Values in) {
                       for (size_t i = 0; i < in.size(); ++i) {
                         in[i] = converted(parts[i].build(in[i]), target);
                       }
                       return in[0].graph().add(op, in).front();
                     }};
}

/// Returns a function that applies the node's operation to quantised x and the node's second input,
/// or null if the operation has no integer form.
std::function<Value(Value, Value)> integer_form(const Node& node, const ElementType& x,
                                                const ElementType& target) {
  if (const auto* pool = node.as<ops::Pool>()) {
    ops::Pool op = *pool;
    op.output = target;
    return [op](Value input, Value) { return ops::pool(input, op); };
  }
  if (const auto* op = node.as<ops::Reduce>(); op && op->kind != ops::Reduction::product) {
    return [=](Value input, Value) {
      return ops::reduce(op->kind, input, {op->axes.begin(), op->axes.end()}, true, target);
    };
  }
  if (const auto* op = node.as<ops::Softmax>()) {
    return [=](Value input, Value) { return ops::softmax(input, op->axis, op->beta, target); };
  }
  if (node.as<ops::Gather>()) {
    return [target, op = node.op](Value input, Value indices) {
      return converted(input.graph().add(op, {input, indices}).front(), target);
    };
  }
  if (node.as<ops::Resize>() && x == target) {
    return [op = node.op](Value input, Value) { return input.graph().add(op, {input}).front(); };
  }
  return nullptr;
}

/// Finds a way to compute the float `value`, quantised to `target`, directly from 8-bit values.
Match on_integers(Value value, const ElementType& target, const Uses& uses) {
  if (const auto x = activations_of(value)) {
    return Replacement{{x->source},
                       [=](const Values& in) { return converted(x->build(in[0]), target); }};
  }
  if (!value.producer() || !uses.sole_reader(value)) return {};
  if (Match match = integer_contraction(value, target, uses)) return match;
  const Node& node = *value.producer();
  if (node.as<ops::Concat>()) return integer_concat(node, target);
  const auto x = node.inputs.empty() ? std::nullopt : activations_of(node.inputs.front());
  const auto form = x ? integer_form(node, x->element, target) : nullptr;
  if (!form) return {};
  return Replacement{{x->source, input_of(value, 1)},
                     [=](const Values& in) { return form(x->build(in[0]), in[1]); }};
}

/// Whether `value` is dequantised integers of any width, perhaps rearranged or cast since.
bool is_dequantised(Value value) {
  for (size_t step = 0; step < 2 * max_steps; ++step, value = input_of(value)) {
    const Scalar op = operation_of(value).op;
    if (op == Scalar::dequantise || made_by<ops::HeldWeights>(value)) return true;
    if (op != Scalar::cast && !only_picks(value)) break;
  }
  return false;
}

/// Whether `value` is quantised next, but for rearrangements and elementwise operations.
bool is_quantised_next(Value value, const Uses& uses) {
  for (size_t step = 0; step < max_steps && uses.is_used(value) && !uses.is_output(value); ++step) {
    const Node& reader = *uses.readers(value).front();
    value = reader.outputs.front();
    const auto* map = reader.as<ops::Map>();
    if (map && map->expression.back().op == Scalar::quantise) return true;
    if (!map && !only_picks(value)) break;
  }
  return false;
}

}  // namespace

/// Pattern: `Quantise(op(Dequantise(x), ...))`, where op is a contraction, pool, reduction,
/// softmax, concatenation, gather or resize. Rearrangements may stand on either side of op, and
/// clamps after it. It becomes op on the 8-bit values.
///
/// It is valid when activations have one scale, weights have one for each output channel at most,
/// and a bias is close to a whole number of the sum's units. An exact integer sum replaces a float
/// one, so a result near a tie may move by one step.
Match fold_quantisation(const Node& node, const Uses& uses) {
  const Value result = node.outputs.front();
  if (!is_quantisation(result)) return {};
  const ElementType& target = result.type();
  Value value = node.inputs.front();
  // A bare conversion between two scales is as short as it gets.
  if (const auto x = activations_of(value); x && x->steps.empty() && x->element != target)
    return {};

  // Quantising keeps the order of numbers, so it may come before picking and clamping.
  Values steps;
  while ((only_picks(value) || bounds_of(value)) && uses.sole_reader(value) &&
         steps.size() < max_steps) {
    steps.push_back(value);
    value = input_of(value);
  }
  Match match = on_integers(value, target, uses);
  if (!match) return {};
  match->build = [steps, build = std::move(match->build)](const Values& in) {
    return repeat(steps, build(in));
  };
  return match;
}

/// Pattern: a float contraction of two dequantised 8-bit operands that `fold_quantisation` didn't
/// take. Its result may be added to another, have several readers, or not be quantised at all, or
/// its bias may not suit an integer sum. It becomes the int32 sum, which is then scaled and biased
/// in float32.
///
/// It is valid for the operands that `fold_quantisation` takes, if the sum can't overflow.
Match sum_in_integers(const Node& node, const Uses& /*uses*/) {
  if (!is_contraction(node) || node.inputs[0].dtype() != DType::float32) return {};
  const IntegerOperands operands = integer_operands_of(node);
  if (!operands.obstacle.empty() || !has_short_sums(node)) return {};
  std::vector<double> units;
  for (const float scale : operands.weights.element.quantisation->scales)
    units.push_back(double{operands.x.element.scale()} * scale);
  const SharedOp op = with_output(node, {DType::int32});
  return Replacement{
      {operands.x.source, operands.weights.source, input_of(node.outputs[0], 2)},
      [=](const Values& in) {
        Graph& graph = in[0].graph();
        const Value sums =
            graph.add(op, {operands.x.build(in[0]), operands.weights.build(in[1]), {}, {}}).front();
        const Value scaled =
            ops::map(Scalar::mul, {ops::cast(sums, DType::float32),
                                   graph.reals(units, {DType::float32, {std::ssize(units)}})});
        return in[2] ? ops::map(Scalar::add, {scaled, ops::reshape(in[2], {in[2].size()})})
                     : scaled;
      }};
}

std::vector<std::string> float_contraction_notices(const Uses& uses) {
  std::map<std::string_view, std::vector<std::string_view>> layers_by_obstacle;
  for (const Node* node : uses.live_nodes()) {
    if (!is_contraction(*node) || node->origins.empty() || !is_dequantised(node->inputs[0]) ||
        !(is_dequantised(node->inputs[1]) || is_quantised_next(node->outputs[0], uses))) {
      continue;
    }
    std::string_view obstacle = integer_operands_of(*node).obstacle;
    if (obstacle.empty() && !has_short_sums(*node) && !is_quantised_next(node->outputs[0], uses))
      obstacle = "the result isn't quantised, and its sums could overflow an int32";
    if (!obstacle.empty()) layers_by_obstacle[obstacle].push_back(node->origins.front());
  }
  std::vector<std::string> notices;
  for (const auto& [obstacle, layers] : layers_by_obstacle) {
    notices.push_back(text(
        "'{}'{} computed in float, though between quantised tensors, because {}. To get 8-bit "
        "kernels, quantise with 8-bit activations per tensor and 8-bit weights per output channel",
        layers.front(), layers.size() == 1 ? " is" : text(" and {} more are", layers.size() - 1),
        obstacle));
  }
  return notices;
}

/// Pattern: HeldWeights that neither rule above took. HeldWeights keeps quantised weights
/// from being folded to floats too early; now they become a float constant. It is always valid.
Match release_weights(const Node& node, const Uses& /*uses*/) {
  if (!node.as<ops::HeldWeights>()) return {};
  return Replacement{node.inputs, [](const Values& in) { return ops::dequantise(in[0]); }};
}

}  // namespace falconet::passes
