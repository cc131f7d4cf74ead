#pragma once

// Softmax, and the normalisation layers.

#include <optional>

#include "ir/graph.hpp"

namespace falconet::ops {

/// exp(beta * x) / sum(exp(beta * x)) along `axis`, which may not be negative.
///
/// x is float, or 8-bit with a quantised `output`. The 8-bit form is defined to the bit, so that
/// all backends agree. For each element q, it looks up entry = softmax_table[max(q) - q], and it
/// sums the entries exactly. The result is saturate(round(float32(entry) * r) + zero point), where
///
///     r = (float32(1 / output scale) * 2^-62) * float32(floor(2^62 / sum))
///
/// That form needs no float division at run time, which GPUs round differently.
struct Softmax final : Op {
  int axis = 0;
  float beta = 1;
  std::optional<ElementType> output;

  std::string_view name() const override { return "Softmax"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
};

/// round(2^22 * exp(-beta * scale * d)) for d in [0, 256). `beta` is positive.
std::vector<std::int32_t> softmax_table(float scale, float beta);

/// Adds a Softmax. It also takes fp16, bf16 and 16-bit quantised x, which it computes in float32.
Value softmax(Value x, int64_t axis, float beta = 1, const std::optional<ElementType>& output = {});
Value log_softmax(Value x, int64_t axis);

/// (x - mean) / sqrt(variance + epsilon) of a float x, over some axes. If it isn't `centred`, the
/// mean is taken to be 0, which is RMS normalisation. Any learned scale and shift is a separate
/// Map.
struct Normalise final : Op {
  /// They are in increasing order, and none is negative.
  std::vector<int> axes;
  float epsilon = 0;
  bool centred = true;

  std::string_view name() const override { return "Normalise"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
};

/// The core of layer, instance and group normalisation. fp16 and bf16 are computed in float32.
Value normalise(Value x, const std::vector<int64_t>& axes, float epsilon, bool centred = true);

/// Batch normalisation with stored statistics, as in inference. The four parameters are vectors
/// along `axis`.
Value batch_norm(Value x, int64_t axis, Value scale, Value shift, Value mean, Value variance,
                 float epsilon);

/// x / max(sqrt(sum of squares along the axis), epsilon)
Value l2_normalise(Value x, int64_t axis, float epsilon);

/// x / (bias + alpha * s)^beta, where s sums the squares from `before` positions back along the
/// axis to `after` positions on.
Value local_response_norm(Value x, int64_t axis, int64_t before, int64_t after, float bias,
                          float alpha, float beta);

}  // namespace falconet::ops
