#include "ops/elementwise/activation.hpp"

#include <cmath>
#include <numbers>

#include "ops/elementwise/elementwise.hpp"

namespace falconet::ops {
namespace {

Value is_negative(Value x) { return map(Scalar::less, {x, scalar_like(x, 0)}); }

/// Half floats are computed in float32, and rounded once.
Value wide_float(Value x) {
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
  const Value wide = wide_float(x);
  return cast(prelu(wide, scalar_like(wide, slope)), x.dtype());
}

Value elu(Value x, double alpha) {
  const Value wide = wide_float(x);
  const Value below = map(Scalar::expm1, {wide}) * alpha;
  return cast(select(is_negative(wide), below, wide), x.dtype());
}

Value sigmoid(Value x) { return map(Scalar::sigmoid, {x}); }
Value tanh(Value x) { return map(Scalar::tanh, {x}); }

Value hard_sigmoid(Value x, double alpha, double beta) {
  return cast(clamp(wide_float(x) * alpha + beta, 0, 1), x.dtype());
}

Value hard_swish(Value x) {
  const Value wide = wide_float(x);
  return cast(wide * hard_sigmoid(wide, 1.0 / 6, 0.5), x.dtype());
}

Value softplus(Value x) {
  // In this form, exp can't overflow.
  const Value wide = wide_float(x);
  const Value tail = map(Scalar::log1p, {map(Scalar::exp, {-map(Scalar::abs, {wide})})});
  return cast(relu(wide) + tail, x.dtype());
}

Value gelu(Value x, bool tanh_approximation) {
  const Value wide = wide_float(x);
  const double slope = std::sqrt(2 / std::numbers::pi);
  const Value step = tanh_approximation ? tanh(wide * (wide * wide * (0.044715 * slope) + slope))
                                        : map(Scalar::erf, {wide * std::sqrt(0.5)});
  return cast(wide * (step * 0.5 + 0.5), x.dtype());
}

}  // namespace falconet::ops
