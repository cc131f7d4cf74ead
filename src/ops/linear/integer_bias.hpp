#pragma once

// Turns the float bias of a QDQ model's contraction into the int32 bias of an integer one.

#include <optional>

#include "ir/graph.hpp"

namespace falconet::ops {

struct IntegerBias {
  /// For each output channel, in units of x's scale times that channel's weights' scale.
  std::vector<int64_t> units;
  /// The weights' element type. It differs from theirs if some channel had to be coarsened.
  ElementType weights;
  /// The coarsened weights, or nothing if they stay as they are.
  std::vector<int64_t> coarsened;
};

/// Returns nothing if that would move a result by more than a sixteenth of `target`'s step.
/// `weights` are 8-bit, with one scale or one for each output channel.
///
/// The bias must leave room in an int32 for the sum. A dead channel's weights are tiny, and so are
/// its units, so ONNX Runtime's quantiser gives it a bias of nearly 2^31. Such a channel's weights
/// are *coarsened*: their scale is multiplied by a power of two, and they are rounded again.
std::optional<IntegerBias> integer_bias(const std::vector<double>& bias, const ElementType& x,
                                        Value weights, const ElementType& target);

}  // namespace falconet::ops
