#pragma once

// What the ops' shape rules and attribute texts share.

#include <optional>

#include "ir/graph.hpp"

namespace falconet::ops {

/// Throws unless there are `needed` inputs and up to `optional` more.
void expect_inputs(const Op& op, const Values& inputs, size_t needed, size_t optional = 0);

/// Throws unless `axis` is in [0, rank).
void expect_axis(const Op& op, int axis, Value x);

/// Throws unless there is at least one axis, and they increase within [0, rank).
void expect_axes(const Op& op, const std::vector<int>& axes, Value x);

/// Axes that may be negative, repeated and in any order, as an op wants them.
std::vector<int> sorted_axes(const std::vector<int64_t>& axes, int rank);

/// Absent if the list is too short.
inline Value optional_input(const Values& inputs, size_t index) {
  return index < inputs.size() ? inputs[index] : Value();
}

constexpr bool is_number(DType dtype) { return is_float(dtype) || is_integer(dtype); }

/// An 8- or 16-bit integer, of which sums and sums of products are exact.
inline bool is_narrow(DType dtype) { return is_integer(dtype) && size_of(dtype) <= 2; }

/// The same ElementType, but for the axis along which it is quantised, if it has one.
ElementType with_quantised_axis(const ElementType& element, int axis);

/// Text that differs for any two Elements that do, which `to_text` of per-axis ones doesn't.
std::string exact_text(const ElementType& element);
/// " into int8 ...", or nothing.
std::string output_text(const std::optional<ElementType>& output);
/// Stands for a table that is too long to print.
std::string to_text(const Digest& digest);

}  // namespace falconet::ops
