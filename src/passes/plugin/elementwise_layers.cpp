// The layers that translations spell as Maps: arithmetic, activations and conversions.

#include <algorithm>
#include <cmath>

#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "passes/plugin/layer_patterns.hpp"

namespace falconet::passes {
namespace {

using ops::Scalar;
using ops::operator*;
using ops::operator/;

constexpr std::pair<Scalar, falconet_layer_kind> scalar_kinds[] = {
    {Scalar::add, FALCONET_LAYER_ADD},     {Scalar::sub, FALCONET_LAYER_SUB},
    {Scalar::mul, FALCONET_LAYER_MUL},     {Scalar::div, FALCONET_LAYER_DIV},
    {Scalar::min, FALCONET_LAYER_MIN},     {Scalar::max, FALCONET_LAYER_MAX},
    {Scalar::pow, FALCONET_LAYER_POW},     {Scalar::sigmoid, FALCONET_LAYER_SIGMOID},
    {Scalar::tanh, FALCONET_LAYER_TANH},   {Scalar::abs, FALCONET_LAYER_ABS},
    {Scalar::neg, FALCONET_LAYER_NEG},     {Scalar::sqrt, FALCONET_LAYER_SQRT},
    {Scalar::exp, FALCONET_LAYER_EXP},     {Scalar::log, FALCONET_LAYER_LOG},
    {Scalar::cast, FALCONET_LAYER_CONVERT}};

/// In a pattern, these literals match any number, which becomes the attribute of that name.
constexpr double any_alpha = 1001;
constexpr double any_beta = 1002;

/// An activation's pattern is whatever `build` adds to a graph, so it can't drift from the ops.
struct ActivationPattern {
  falconet_layer_kind kind;
  /// Its last operation. A pattern is built only for a value that ends in that.
  Scalar last;
  Value (*build)(Value x, Value y);
};

constexpr ActivationPattern activation_patterns[] = {
    {FALCONET_LAYER_HARD_SWISH, Scalar::mul, [](Value x, Value) { return ops::hard_swish(x); }},
    {FALCONET_LAYER_HARD_SWISH, Scalar::mul,
     [](Value x, Value) { return ops::hard_sigmoid(x, 1.0 / 6, 0.5) * x; }},
    {FALCONET_LAYER_SILU, Scalar::mul, [](Value x, Value) { return x * ops::sigmoid(x); }},
    {FALCONET_LAYER_SILU, Scalar::mul, [](Value x, Value) { return ops::sigmoid(x) * x; }},
    {FALCONET_LAYER_GELU, Scalar::mul, [](Value x, Value) { return ops::gelu(x, false); }},
    {FALCONET_LAYER_GELU_TANH, Scalar::mul, [](Value x, Value) { return ops::gelu(x, true); }},
    {FALCONET_LAYER_SOFTPLUS, Scalar::add, [](Value x, Value) { return ops::softplus(x); }},
    {FALCONET_LAYER_RSQRT, Scalar::div,
     [](Value x, Value) { return 1 / ops::map(Scalar::sqrt, {x}); }},
    {FALCONET_LAYER_PRELU, Scalar::select, ops::prelu},
    {FALCONET_LAYER_LEAKY_RELU, Scalar::select,
     [](Value x, Value) { return ops::leaky_relu(x, any_alpha); }},
    {FALCONET_LAYER_ELU, Scalar::select, [](Value x, Value) { return ops::elu(x, any_alpha); }},
    {FALCONET_LAYER_ELU, Scalar::select, [](Value x, Value) { return ops::elu(x, 1); }},
    {FALCONET_LAYER_HARD_SIGMOID, Scalar::min,
     [](Value x, Value) { return ops::hard_sigmoid(x, any_alpha, any_beta); }},
};

/// Whether `value` is computed as `pattern` is. It binds the pattern's inputs and parameters in
/// `layer`.
bool matches(Value value, Value pattern, LayerPattern& layer) {
  if (value.type().is_quantised()) return false;
  const auto* wanted = made_by<ops::Map>(pattern);
  if (wanted == nullptr) {
    layer.inputs.resize(std::max<size_t>(layer.inputs.size(), pattern.id() + 1));
    Value& bound = layer.inputs[pattern.id()].value;
    if (!bound) bound = value;
    return bound == value;
  }
  const auto is_alike = [&](const ops::Instruction& found, ops::Instruction instruction) {
    if (instruction.real == any_alpha)
      instruction.real = layer.attributes.alpha = found.real;
    else if (instruction.real == any_beta)
      instruction.real = layer.attributes.beta = found.real;
    return found == instruction;
  };
  const auto* map = made_by<ops::Map>(value);
  return map && std::ranges::equal(map->expression, wanted->expression, is_alike) &&
         std::ranges::equal(value.producer()->inputs, pattern.producer()->inputs,
                            [&](Value input, Value part) { return matches(input, part, layer); });
}

LayerPattern clamp_layer(Value x, double low, double high) {
  return {FALCONET_LAYER_CLAMP, {{x}}, {.low = low, .high = high}};
}

FoundLayer arithmetic_layer_of(Value value) {
  const Operation operation = operation_of(value);
  const auto* entry =
      std::ranges::find(scalar_kinds, operation.op, [](const auto& it) { return it.first; });
  if (entry == std::end(scalar_kinds) || !is_float(value.dtype())) return {};
  LayerPattern layer{entry->second};
  for (int i = 0; i < ops::operand_count(operation.op); ++i) {
    const Operand& operand = operation.operands[i];
    if (operand.value && !is_float(operand.value.dtype())) return {};
    layer.inputs.push_back(operand);
  }
  const Value x = layer.inputs.front().value;
  if (layer.inputs.size() == 1 && (!x || x.shape() != value.shape())) return {};
  return layer;
}

}  // namespace

Value before_dequantising(Value value) {
  const Operation operation = operation_of(value);
  const auto& [x, scale, zero_point] = operation.operands;
  if (operation.op != Scalar::dequantise || !x.value) return {};
  const Type& type = x.value.type();
  const bool is_by_type = type.is_quantised() && !type.is_per_axis() && scale.is(type.scale()) &&
                          zero_point.is(type.zero_point());
  return is_by_type && type.shape == value.shape() ? x.value : Value();
}

Value before_quantising(Value value) {
  const auto* map = made_by<ops::Map>(value);
  const Type& type = value.type();
  const Value x = input_of(value);
  if (!map || !type.is_quantised() || type.is_per_axis() || !x || input_of(value, 1) ||
      x.type() != Type(DType::float32, type.shape)) {
    return {};
  }
  const ops::Expression& steps = map->expression;
  const auto operand = [&](const ops::Instruction& step, int i) { return steps[step.operands[i]]; };
  const auto is = [](const ops::Instruction& step, float number) {
    return step.op == Scalar::literal && step.real == number;
  };
  const ops::Instruction& last = steps.back();
  if (last.op != Scalar::quantise || operand(last, 2).op != Scalar::literal ||
      operand(last, 2).integer != type.zero_point()) {
    return {};
  }
  // `ops::requantise` multiplies by the scale's inverse, and `ops::quantise` divides by the scale.
  const ops::Instruction units = operand(last, 0);
  const bool multiplies = units.op == Scalar::input && is(operand(last, 1), 1 / type.scale());
  const bool divides = units.op == Scalar::div && operand(units, 0).op == Scalar::input &&
                       is(operand(units, 1), type.scale()) && is(operand(last, 1), 1);
  return multiplies || divides ? x : Value();
}

FoundLayer elementwise_layer_of(Value value) {
  const Type& type = value.type();
  const auto bounds = stored_bounds_of(value);
  if (bounds && (is_float(type.dtype) || type.is_quantised())) {
    const auto real = [&](double stored) { return (stored - type.zero_point()) * type.scale(); };
    return clamp_layer(input_of(value), real(bounds->first), real(bounds->second));
  }
  for (const Value x : {before_quantising(value), before_dequantising(value)}) {
    if (x) return LayerPattern{FALCONET_LAYER_CONVERT, {{x}}};
  }
  return arithmetic_layer_of(value);
}

FoundLayer activation_layer_of(Value value) {
  const auto* map = made_by<ops::Map>(value);
  if (!map || value.dtype() != DType::float32) return {};
  for (const ActivationPattern& pattern : activation_patterns) {
    if (pattern.last != map->expression.back().op) continue;
    Graph graph(value.graph().evaluator());
    const Value x = graph.input({DType::float32, {2}});
    const Value y = graph.input({DType::float32, {2}});
    LayerPattern layer{pattern.kind, {}, {.alpha = 1}};
    if (matches(value, pattern.build(x, y), layer) &&
        layer.inputs.front().value.shape() == value.shape()) {
      return layer;
    }
  }
  // A ReLU6 may be a maximum and then a minimum.
  const auto upper = bounds_of(value);
  const auto lower = upper ? bounds_of(input_of(value)) : std::nullopt;
  if (!lower || upper->first != -HUGE_VAL || lower->second != HUGE_VAL) return {};
  return clamp_layer(input_of(input_of(value)), lower->first, upper->second);
}

FoundLayer layer_of_dequantised(Value value) {
  if (const Value x = before_dequantising(value))
    return LayerPattern{FALCONET_LAYER_CONVERT, {{x}}};
  for (const auto find : {activation_layer_of, elementwise_layer_of}) {
    FoundLayer layer = find(value);
    // The dequantisation of a constant has been folded, so it stays a float.
    const auto take_integers = [](Operand& input) {
      if (input.is_literal() || input.value.is_constant()) return true;
      input.value = before_dequantising(input.value);
      return static_cast<bool>(input.value);
    };
    if (layer && std::ranges::all_of(layer->inputs, take_integers)) return layer;
  }
  return {};
}

FoundLayer quantised_layer_of(Value value) {
  const Value real = before_quantising(value);
  return real ? layer_of_dequantised(real) : std::nullopt;
}

}  // namespace falconet::passes
