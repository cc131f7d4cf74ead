#include "formats/onnx/operators.hpp"
#include "formats/onnx/precision.hpp"
#include "ops/elementwise/activation.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// Applies `function` to the first input in at least single precision.
template <Value (*function)(Value, const Site&)>
Value precisely(const Site& n) {
  return cast(function(as_real(n[0]), n), n[0].dtype());
}

Value exceeds(Value x, double bound) { return map(Scalar::less, {scalar_like(x, bound), x}); }

Value celu(Value x, const Site& n) {
  const double alpha = n.real("alpha", 1);
  return ops::select(exceeds(x, 0), x, map(Scalar::expm1, {x / alpha}) * alpha);
}

Value selu(Value x, const Site& n) {
  const bool is_old = n.opset < 6;
  return elu(x, n.real("alpha", is_old ? 1.6732F : 1.67326319F)) *
         n.real("gamma", is_old ? 1.0507F : 1.05070102F);
}

Value shrink(Value x, const Site& n) {
  const double threshold = n.real("lambd", 0.5F);
  const double bias = n.real("bias", 0);
  return ops::select(exceeds(-x, threshold), x + bias,
                     ops::select(exceeds(x, threshold), x - bias, scalar_like(x, 0)));
}

Value swish(Value x, const Site& n) {
  const double alpha = n.real("alpha", 1);
  return x * sigmoid(alpha == 1 ? x : x * alpha);
}

Value thresholded_relu(const Site& n) {
  return ops::select(exceeds(widened(n[0]), n.real("alpha", 1)), n[0], scalar_like(n[0], 0));
}

Value any_gelu(Value x, const Site& n) {
  return gelu(x, n.choice<bool>("approximate", {{"none", false}, {"tanh", true}}));
}

template <Value (*gate)(Value, const Site&)>
Value gated(Value x, const Site& n) {
  require(x.shape() == n[1].shape(), "its two inputs must have the same shape");
  return gate(x, n) * widened(n[1]);
}

Value mish(Value x, const Site& /*n*/) { return x * ops::tanh(softplus(x)); }
Value softsign(Value x, const Site& /*n*/) { return x / (map(Scalar::abs, {x}) + 1.0); }

}  // namespace

Rules activation_rules() {
  return {
      {"Celu", precisely<celu>},
      {"Elu", [](const Site& n) { return elu(n[0], n.real("alpha", 1)); }},
      {"GeGLU", precisely<gated<any_gelu>>},
      {"Gelu", precisely<any_gelu>},
      {"HardSigmoid",
       [](const Site& n) {
         return hard_sigmoid(n[0], n.real("alpha", 0.2F), n.real("beta", 0.5F));
       }},
      {"HardSwish", [](const Site& n) { return hard_swish(n[0]); }},
      {"LeakyRelu", [](const Site& n) { return leaky_relu(n[0], n.real("alpha", 0.01F)); }},
      {"Mish", precisely<mish>},
      {"PRelu", [](const Site& n) { return prelu(n[0], n[1]); }},
      {"Relu", [](const Site& n) { return relu(n[0]); }},
      {"Selu", precisely<selu>},
      {"Shrink", precisely<shrink>},
      {"Sigmoid", [](const Site& n) { return sigmoid(n[0]); }},
      {"Softplus", [](const Site& n) { return softplus(n[0]); }},
      {"Softsign", precisely<softsign>},
      {"SwiGLU", precisely<gated<swish>>},
      {"Swish", precisely<swish>},
      {"Tanh", [](const Site& n) { return ops::tanh(n[0]); }},
      {"ThresholdedRelu", thresholded_relu},
  };
}

}  // namespace falconet::onnx
