// The activation functions: Relu, Gelu, Sigmoid, Selu, Mish, Swish, the gated GeGLU and SwiGLU, and
// others. Softmax is in normalisation.cpp.

#include "formats/onnx/float_promotion.hpp"
#include "formats/onnx/operators.hpp"
#include "ops/elementwise/activation.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// Applies `function` to the first input in float32 or wider, and casts the result back to the
/// input's type. A formula of several operations on fp16 is then rounded only once.
template <Value (*function)(Value, const LayerContext&)>
Value in_float32_or_wider(const LayerContext& layer) {
  return cast(function(promoted_to_float(layer.input(0)), layer), layer.input(0).dtype());
}

Value exceeds(Value x, double bound) { return map(Scalar::less, {scalar_like(x, bound), x}); }

/// max(0, x) + min(0, alpha * (exp(x / alpha) - 1))
Value celu(Value x, const LayerContext& layer) {
  const double alpha = layer.real("alpha", 1);
  return ops::select(exceeds(x, 0), x, map(Scalar::expm1, {x / alpha}) * alpha);
}

/// gamma * elu(x, alpha). Opset 6 gave the defaults more digits.
Value selu(Value x, const LayerContext& layer) {
  const bool is_old = layer.opset < 6;
  return elu(x, layer.real("alpha", is_old ? 1.6732F : 1.67326319F)) *
         layer.real("gamma", is_old ? 1.0507F : 1.05070102F);
}

/// x + bias below -lambd, x - bias above lambd, and 0 between them.
Value shrink(Value x, const LayerContext& layer) {
  const double threshold = layer.real("lambd", 0.5F);
  const double bias = layer.real("bias", 0);
  return ops::select(exceeds(-x, threshold), x + bias,
                     ops::select(exceeds(x, threshold), x - bias, scalar_like(x, 0)));
}

Value swish(Value x, const LayerContext& layer) {
  const double alpha = layer.real("alpha", 1);
  return x * sigmoid(alpha == 1 ? x : x * alpha);
}

Value translate_thresholded_relu(const LayerContext& layer) {
  return ops::select(exceeds(widened(layer.input(0)), layer.real("alpha", 1)), layer.input(0),
                     scalar_like(layer.input(0), 0));
}

Value gelu_by_attribute(Value x, const LayerContext& layer) {
  return gelu(x, layer.choice<bool>("approximate", {{"none", false}, {"tanh", true}}));
}

/// A gated linear unit: the activation of the first input, times the second input.
template <Value (*gate)(Value, const LayerContext&)>
Value gated(Value x, const LayerContext& layer) {
  require(x.shape() == layer.input(1).shape(), "its two inputs must have the same shape");
  return gate(x, layer) * widened(layer.input(1));
}

Value mish(Value x, const LayerContext& /*layer*/) { return x * ops::tanh(softplus(x)); }
Value softsign(Value x, const LayerContext& /*layer*/) { return x / (map(Scalar::abs, {x}) + 1.0); }

}  // namespace

OperatorTable activation_operators() {
  return {
      {"Celu", in_float32_or_wider<celu>},
      {"Elu",
       [](const LayerContext& layer) { return elu(layer.input(0), layer.real("alpha", 1)); }},
      {"GeGLU", in_float32_or_wider<gated<gelu_by_attribute>>},
      {"Gelu", in_float32_or_wider<gelu_by_attribute>},
      {"HardSigmoid",
       [](const LayerContext& layer) {
         return hard_sigmoid(layer.input(0), layer.real("alpha", 0.2F), layer.real("beta", 0.5F));
       }},
      {"HardSwish", [](const LayerContext& layer) { return hard_swish(layer.input(0)); }},
      {"LeakyRelu",
       [](const LayerContext& layer) {
         return leaky_relu(layer.input(0), layer.real("alpha", 0.01F));
       }},
      {"Mish", in_float32_or_wider<mish>},
      {"PRelu", [](const LayerContext& layer) { return prelu(layer.input(0), layer.input(1)); }},
      {"Relu", [](const LayerContext& layer) { return relu(layer.input(0)); }},
      {"Selu", in_float32_or_wider<selu>},
      {"Shrink", in_float32_or_wider<shrink>},
      {"Sigmoid", [](const LayerContext& layer) { return sigmoid(layer.input(0)); }},
      {"Softplus", [](const LayerContext& layer) { return softplus(layer.input(0)); }},
      {"Softsign", in_float32_or_wider<softsign>},
      {"SwiGLU", in_float32_or_wider<gated<swish>>},
      {"Swish", in_float32_or_wider<swish>},
      {"Tanh", [](const LayerContext& layer) { return ops::tanh(layer.input(0)); }},
      {"ThresholdedRelu", translate_thresholded_relu},
  };
}

}  // namespace falconet::onnx
