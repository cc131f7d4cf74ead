#pragma once

#include <optional>

#include "ir/graph.hpp"

namespace falconet::ops {

/// exp(beta * x) over its sum along an axis that isn't negative.
///
/// x is float, or 8-bit with a quantised `output`. The 8-bit form looks up `softmax_table` at
/// (largest - q), sums those integers exactly, and gives each element
/// saturate(round(float32(entry) * r) + zero point). r is float32(1 / output scale) * 2^-62 times
/// float32(floor(2^62 / sum)), in that order, so that no float is divided.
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

/// Also takes 16-bit and half-float x, by way of float32.
Value softmax(Value x, int64_t axis, float beta = 1, const std::optional<ElementType>& output = {});
Value log_softmax(Value x, int64_t axis);

/// (x - mean) / sqrt(variance + epsilon) of float x over some axes. If it isn't `centred`, the mean
/// is taken to be 0, which is RMS normalisation. A scale and shift follow as a Map.
struct Normalise final : Op {
  /// Increasing, and not negative.
  std::vector<int> axes;
  float epsilon = 0;
  bool centred = true;

  std::string_view name() const override { return "Normalise"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
};

/// The core of layer, instance and group normalisation. Half floats go by way of float32.
Value normalise(Value x, const std::vector<int64_t>& axes, float epsilon, bool centred = true);

/// With stored statistics. The four parameters are vectors along `axis`.
Value batch_norm(Value x, int64_t axis, Value scale, Value shift, Value mean, Value variance,
                 float epsilon);

/// x / max(sqrt(sum of squares along the axis), epsilon)
Value l2_normalise(Value x, int64_t axis, float epsilon);

/// x / (bias + alpha * s)^beta, where s sums the squares from `before` positions back along the
/// axis to `after` positions on.
Value local_response_norm(Value x, int64_t axis, int64_t before, int64_t after, float bias,
                          float alpha, float beta);

}  // namespace falconet::ops
