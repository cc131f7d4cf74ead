#pragma once

// Finds regular patterns in constant indices, so that a Gather or Scatter can become a faster Copy.
// The positions must be in range and not negative, and there must be at least one.

#include <optional>

#include "ops/movement/movement.hpp"

namespace falconet::ops {

/// If the positions, seen as an array of `shape`, change by a constant step along each axis, this
/// returns those steps.
std::optional<Shape> even_steps(const std::vector<int64_t>& positions, const Shape& shape);

/// If the flat positions in an array of `shape` list a strided slice (a box) in row-major order,
/// this returns the slice's ranges. Their steps are all positive.
std::optional<std::vector<Range>> as_box(const std::vector<int64_t>& positions, const Shape& shape);

/// Returns x with the elements of such a box replaced by those of `part`, which has as many.
Value replace_box(Value x, const std::vector<Range>& box, Value part);

}  // namespace falconet::ops
