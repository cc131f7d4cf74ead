#pragma once

// Helpers that the ops share, for checking inputs in `result_types` and for printing `attributes`.

#include <optional>

#include "ir/graph.hpp"

namespace falconet::ops {

/// Throws unless there are `needed` inputs and up to `optional` more.
void expect_inputs(const Op& op, const Values& inputs, size_t needed, size_t optional = 0);

/// Throws unless `axis` is in [0, rank).
void expect_axis(const Op& op, int axis, Value x);

/// Throws unless there is at least one axis, and they increase within [0, rank).
void expect_axes(const Op& op, const std::vector<int>& axes, Value x);

/// Turns axes that may be negative, repeated and in any order into an increasing list of axes that
/// aren't negative.
std::vector<int> sorted_axes(const std::vector<int64_t>& axes, int rank);

/// Input `index`, or an absent Value if there are too few inputs.
inline Value optional_input(const Values& inputs, size_t index) {
  return index < inputs.size() ? inputs[index] : Value();
}

constexpr bool is_number(DType dtype) { return is_float(dtype) || is_integer(dtype); }

/// Whether it is an 8- or 16-bit integer, whose sums and sums of products are exact in 64 bits.
inline bool is_narrow(DType dtype) { return is_integer(dtype) && size_of(dtype) <= 2; }

/// Moves a per-axis quantisation to `axis`. Any other ElementType is returned as it is.
ElementType with_quantised_axis(const ElementType& element, int axis);

/// Text that differs for any two different ElementTypes. `to_text` doesn't ensure that for per-axis
/// quantisation.
std::string exact_text(const ElementType& element);
/// Text such as " into int8(scale 0.5, zero point 0)", or nothing if `output` is unset.
std::string output_text(const std::optional<ElementType>& output);
/// A digest in hexadecimal, which stands in for a table that is too long to print.
std::string to_text(const Digest& digest);

}  // namespace falconet::ops
