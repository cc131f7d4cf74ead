#include "ops/elementwise/activation.hpp"

#include <cmath>
#include <numbers>

#include "ops/elementwise/elementwise.hpp"

namespace falconet::ops {
namespace {

Value is_negative(Value x) { return map(Scalar::less, {x, scalar_like(x, 0)}); }

/// Checks that x is float, and widens fp16 and bf16 to float32, so that the result is rounded only
/// once.
Value activation_input(Value x) {
  require(is_float(x.dtype()), "this activation needs floats, but has {}", x.type());
  return widened(x);
}

}  // namespace

Value relu(Value x) { return clamp(x, 0, HUGE_VAL); }
Value relu6(Value x) { return clamp(x, 0, 6); }

Value prelu(Value x, Value slope) {
  const Value scaled = x * slope;
  return select(is_negative(x), scaled, x);
}

Value leaky_relu(Value x, double slope) {
  const Value input = activation_input(x);
  return cast(prelu(input, scalar_like(input, slope)), x.dtype());
}

Value elu(Value x, double alpha) {
  const Value input = activation_input(x);
  const Value below = map(Scalar::expm1, {input}) * alpha;
  return cast(select(is_negative(input), below, input), x.dtype());
}

Value sigmoid(Value x) { return map(Scalar::sigmoid, {x}); }
Value tanh(Value x) { return map(Scalar::tanh, {x}); }

Value hard_sigmoid(Value x, double alpha, double beta) {
  return cast(clamp(activation_input(x) * alpha + beta, 0, 1), x.dtype());
}

Value hard_swish(Value x) {
  const Value input = activation_input(x);
  return cast(input * hard_sigmoid(input, 1.0 / 6, 0.5), x.dtype());
}

Value softplus(Value x) {
  // softplus(x) = max(x, 0) + log1p(exp(-|x|)), in which exp can't overflow.
  const Value input = activation_input(x);
  const Value tail = map(Scalar::log1p, {map(Scalar::exp, {-map(Scalar::abs, {input})})});
  return cast(relu(input) + tail, x.dtype());
}

Value gelu(Value x, bool tanh_approximation) {
  const Value input = activation_input(x);
  const double slope = std::sqrt(2 / std::numbers::pi);
  const Value erf = tanh_approximation ? tanh(input * (input * input * (0.044715 * slope) + slope))
                                       : map(Scalar::erf, {input * std::sqrt(0.5)});
  return cast(input * (erf * 0.5 + 0.5), x.dtype());
}

}  // namespace falconet::ops
