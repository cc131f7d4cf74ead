// Elementwise layers: arithmetic, comparisons, logic, activations, casts and quantisation.

#include "ops/elementwise/elementwise.hpp"

#include <array>
#include <cmath>

#include "formats/armnn/layer.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/quantise.hpp"

namespace falconet::armnn {
namespace {

using namespace ops;

using Elementwise = Value (*)(const Values&);

template <Scalar op>
Value unary(const Values& in) {
  return map(op, {real_values(in[0])});
}

template <Scalar op>
Value binary(const Values& in) {
  return map(op, {real_values(in[0]), real_values(in[1])});
}

/// The IR has no "greater", so a > b is written as b < a.
template <Scalar op>
Value swapped(const Values& in) {
  return binary<op>({in[1], in[0]});
}

Value not_equal(const Values& in) { return map(Scalar::bit_not, {binary<Scalar::equal>(in)}); }
Value reciprocal_root(const Values& in) { return 1.0 / widened(unary<Scalar::sqrt>(in)); }

Value squared_difference(const Values& in) {
  const Value difference = binary<Scalar::sub>(in);
  return difference * difference;
}

// The descriptors of the next four have one field, the operation.

LayerTranslation parse_elementwise_unary(Layer& layer) {
  using enum Scalar;
  constexpr auto operations =
      std::to_array<Elementwise>({unary<abs>, reciprocal_root, unary<sqrt>, unary<exp>, unary<neg>,
                                  unary<bit_not>, unary<log>, unary<sin>, unary<ceil>});
  return choose(operations, layer.descriptor(), 0, "operation");
}

LayerTranslation parse_elementwise_binary(Layer& layer) {
  using enum Scalar;
  constexpr auto operations =
      std::to_array<Elementwise>({binary<add>, binary<div>, binary<max>, binary<min>, binary<mul>,
                                  binary<sub>, squared_difference, binary<pow>, binary<floor_div>});
  return choose(operations, layer.descriptor(), 0, "operation");
}

LayerTranslation parse_comparison(Layer& layer) {
  using enum Scalar;
  constexpr auto operations =
      std::to_array<Elementwise>({binary<equal>, swapped<less>, swapped<less_equal>, binary<less>,
                                  binary<less_equal>, not_equal});
  return choose(operations, layer.descriptor(), 0, "operation");
}

LayerTranslation parse_logical_binary(Layer& layer) {
  constexpr auto operations =
      std::to_array<Elementwise>({binary<Scalar::bit_and>, binary<Scalar::bit_or>});
  return choose(operations, layer.descriptor(), 0, "operation");
}

/// An activation of real numbers, with its two parameters.
using Activation = Value (*)(Value x, double a, double b);

/// By ActivationFunction code. The two that only clamp are null.
constexpr auto activations = std::to_array<Activation>({
    [](Value x, double, double) { return sigmoid(x); },
    [](Value x, double a, double b) {
      return a == 1 && b == 1 ? ops::tanh(x) : ops::tanh(x * b) * a;
    },
    [](Value x, double a, double b) { return x * a + b; },
    nullptr,
    nullptr,
    [](Value x, double, double) { return softplus(x); },
    [](Value x, double a, double) { return leaky_relu(x, a); },
    [](Value x, double, double) { return map(Scalar::abs, {x}); },
    [](Value x, double, double) { return map(Scalar::sqrt, {x}); },
    [](Value x, double, double) { return x * x; },
    [](Value x, double a, double) { return elu(x, a); },
    [](Value x, double, double) { return hard_swish(x); },
    [](Value x, double, double) { return gelu(x, false); },
});

/// Descriptor: activationFunction, a, b.
LayerTranslation parse_activation(Layer& layer) {
  const Table descriptor = layer.descriptor();
  const double a = descriptor.real(1);
  const double b = descriptor.real(2);
  if (const Activation function = choose(activations, descriptor, 0, "function")) {
    return [=](const Values& in) { return function(widened(real_values(in[0])), a, b); };
  }
  // The input takes the result's scale first, so a quantised one is clamped as integers, and that
  // can merge with the layer before.
  constexpr int bounded_relu = 4;
  const bool is_bounded = descriptor.code(0) == bounded_relu;
  return [=, element = layer.output().element](const Values& in) {
    return clamp(rescale(in[0], element), is_bounded ? b : 0, is_bounded ? a : HUGE_VAL);
  };
}

Value translate_prelu(const Values& in) { return prelu(real_values(in[0]), real_values(in[1])); }

/// It ignores scales. Arm NN's 8- and 16-bit integers are all quantised types, so a cast to one
/// rounds and saturates.
LayerTranslation parse_cast(Layer& layer) {
  return [dtype = layer.output().element.dtype](const Values& in) {
    const Value x = raw(in[0]);
    if (!is_integer(dtype) || size_of(dtype) > 2 || x.dtype() == dtype) return cast(x, dtype);
    return raw(requantise(x, {dtype, per_tensor(1, 0)}));
  };
}

LayerTranslation parse_quantise(Layer& layer) {
  const ElementType element = layer.output().element;
  require(element.is_quantised(), "its output has no scale");
  return [=](const Values& in) {
    return is_float(in[0].dtype()) ? quantise(in[0], element) : requantise(in[0], element);
  };
}

Value translate_dequantise(const Values& in) {
  require(is_float(in[0].dtype()) || in[0].type().is_quantised(), "its input has no scale");
  return dequantise(in[0]);
}

constexpr auto elementwise_entries = std::to_array<LayerEntry>({
    {1, "Activation", 1, parse_activation},
    {2, "Addition", 2, no_descriptor<binary<Scalar::add>>},
    {10, "Multiplication", 2, no_descriptor<binary<Scalar::mul>>},
    {17, "Division", 2, no_descriptor<binary<Scalar::div>>},
    {18, "Minimum", 2, no_descriptor<binary<Scalar::min>>},
    {19, "Equal", 2, no_descriptor<binary<Scalar::equal>>},
    {20, "Maximum", 2, no_descriptor<binary<Scalar::max>>},
    {23, "Rsqrt", 1, no_descriptor<reciprocal_root>},
    {24, "Floor", 1, no_descriptor<unary<Scalar::floor>>},
    {25, "Greater", 2, no_descriptor<swapped<Scalar::less>>},
    {27, "Subtraction", 2, no_descriptor<binary<Scalar::sub>>},
    {37, "Quantize", 1, parse_quantise},
    {38, "Dequantize", 1, no_descriptor<translate_dequantise>},
    {43, "Prelu", 2, no_descriptor<translate_prelu>},
    {47, "Abs", 1, no_descriptor<unary<Scalar::abs>>},
    {53, "Comparison", 2, parse_comparison},
    {55, "ElementwiseUnary", 1, parse_elementwise_unary},
    {60, "LogicalBinary", 2, parse_logical_binary},
    {62, "Cast", 1, parse_cast},
    {70, "ElementwiseBinary", 2, parse_elementwise_binary},
});

}  // namespace

std::span<const LayerEntry> elementwise_layers() { return elementwise_entries; }

}  // namespace falconet::armnn
