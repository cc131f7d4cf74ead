#pragma once

// Range, ReverseSequence, Multinomial and Unique. Both file formats have them, and all are built on
// counting along an axis.

#include <optional>

#include "ir/graph.hpp"

namespace falconet::ops {

/// start, start + delta, ... up to but not including `limit`. The three scalars are read while the
/// graph is built. For floats, the number of elements is computed in float32 if that is the
/// `precision`, and otherwise in double.
Value range(Value start, Value limit, Value delta, DType precision);

/// Reverses the first `lengths[b]` positions along the time axis, for each b along the batch axis.
Value reverse_sequence(Value x, Value lengths, int64_t time_axis, int64_t batch_axis);

/// Samples class indices [batch, samples] from logits [batch, classes].
Value multinomial(Value logits, int64_t samples, std::optional<std::uint64_t> seed, DType dtype);

struct Unique {
  /// The distinct slices, the index at which each first occurs, and how often each occurs.
  Value values;
  Value firsts;
  Value counts;
  /// For each slice of the input, its index in `values`.
  Value inverse;
};

/// Finds the distinct slices along an axis, in lexicographic order if `sorted`, and otherwise in
/// order of first occurrence. The result's shape depends on the data, so this ends a stage.
Unique unique(Value x, int64_t axis, bool sorted);

}  // namespace falconet::ops
