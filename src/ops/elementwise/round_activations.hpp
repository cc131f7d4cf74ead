#pragma once

// Dynamic quantisation: how a float tensor is rounded to 8 bits before it meets quantised weights,
// where the file's own runtime does that too.

#include "ir/graph.hpp"

namespace falconet::ops {

/// Rounds each group of a float32 tensor's elements to evenly spaced levels that span the group's
/// own range. The result is float32 too. A backend that gives it to a contraction with quantised
/// weights can use integer dot products, and never store it. Without fast math it is left out.
///
/// The axes from `first_axis` on make up a row. Every operation below is rounded to float32, and a
/// group that holds NaN or an infinity becomes NaN.
///
/// If `block` is 0, a group is a row and the 256 levels are asymmetric, as in LiteRT:
///
///   step = max(max(highest, 0) * (1 / 255) - min(lowest, 0) * (1 / 255), least_step)
///   units(x) = round(x * (1 / step))
///   result = min(units(x), units(min(lowest, 0)) + 255) * step
///
/// Otherwise a group is `block` consecutive elements of a row, or fewer at its end, and the 255
/// levels are symmetric, as in ONNX Runtime:
///
///   step = max(largest magnitude * (1 / 127), least_step)
///   result = units(x) * step
struct RoundTo8Bits final : Op {
  /// It keeps 1 / step finite.
  static constexpr float least_step = 1e-37F;

  int first_axis = 0;
  int64_t block = 0;

  std::string_view name() const override { return "RoundTo8Bits"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
};

/// Adds a RoundTo8Bits if x is float32 and isn't constant, and otherwise returns x. `first_axis`
/// may be negative.
Value round_to_8_bits(Value x, int64_t first_axis, int64_t block = 0);

/// Whether activations may be rounded for these quantised weights. A few weights are simply folded
/// to floats, so rounding would only cost time and accuracy.
inline bool repays_rounding(Value weights) {
  return weights.is_constant() && weights.size() > Constant::small_size;
}

/// Whether float activations and these weights make one of TFLite's dynamic-range operators, and
/// the activations should be rounded.
inline bool is_dynamic_range(Value weights) {
  return weights.dtype() == DType::int8 && weights.type().is_quantised() &&
         repays_rounding(weights);
}

}  // namespace falconet::ops
