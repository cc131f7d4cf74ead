#pragma once

// The one rule for quantised arithmetic: dequantise, compute, quantise, with ties to even and
// saturation. Every backend follows these functions down to the order of the float operations.

#include "ir/graph.hpp"

namespace falconet::ops {

/// float32(q - zero point) * scale. A value that isn't quantised is returned as it is.
Value dequantise(Value x);

/// saturate(round(x / scale) + zero point): how a float tensor becomes a quantised one.
Value quantise(Value x, const ElementType& target);

/// saturate(round(x * float32(1 / scale)) + zero point): how a quantised operator that computes in
/// float produces its result. It multiplies because, unlike division, that gives the same bits on
/// every device. A quantised x is dequantised first, unless it has the target's ElementType
/// already. If the target isn't quantised, this only dequantises and casts.
Value requantise(Value x, const ElementType& target);

/// These view the same bytes with no quantisation, and with the given quantisation.
Value raw(Value x);
Value marked(Value x, SharedQuantisation quantisation);

/// The requantisation multiplier, which turns an exact integer sum into the output's units. It is
/// computed in double and rounded once. `sum_scale` is the input's scale times the weight's or, for
/// an average, the input's scale divided by the count.
inline float sum_multiplier(double sum_scale, float output_scale) {
  return static_cast<float>(sum_scale / output_scale);
}

/// saturate(round(float32(sum) * multiplier) + zero point): how Conv, MatMul, Pool and Reduce end.
int64_t requantise_sum(int64_t sum, float multiplier, const ElementType& output);

/// `quantise` of one number, such as an activation's bound.
int64_t quantise_number(double number, const ElementType& target);

}  // namespace falconet::ops
