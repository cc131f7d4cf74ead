#pragma once

// Operators that both formats have, and that come down to counting along an axis.

#include <optional>

#include "ir/graph.hpp"

namespace falconet::ops {

/// start, start + delta, ... short of the limit. The three are read while specialising. The number
/// of steps between floats is worked out in float32 if that is the `precision`, and else in double.
Value range(Value start, Value limit, Value delta, DType precision);

/// Reverses the first `lengths[b]` positions along the time axis, for each b along the batch axis.
Value reverse_sequence(Value x, Value lengths, int64_t time_axis, int64_t batch_axis);

/// Draws [batch, samples] class numbers from logits of [batch, classes].
Value multinomial(Value logits, int64_t samples, std::optional<std::uint64_t> seed, DType dtype);

struct Unique {
  /// The different slices, where each first occurs, and how often.
  Value values;
  Value firsts;
  Value counts;
  /// For each slice of the input, its place among `values`.
  Value inverse;
};

/// The different slices along an axis, in dictionary order or else as they occur. Cuts the plan.
Unique unique(Value x, int64_t axis, bool sorted);

}  // namespace falconet::ops
