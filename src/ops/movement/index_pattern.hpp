#pragma once

// Finds the regular patterns in constant indices, which a Copy follows faster than Gather or
// Scatter would. Positions are within range and not negative, and there is at least one.

#include <optional>

#include "ops/movement/movement.hpp"

namespace falconet::ops {

/// If the positions, as an array of `shape`, advance evenly along each axis: by how much.
std::optional<Shape> even_steps(const std::vector<int64_t>& positions, const Shape& shape);

/// If the flat positions in an array of `shape` list a box in row-major order: its ranges, which
/// all run forwards.
std::optional<std::vector<Range>> as_box(const std::vector<int64_t>& positions, const Shape& shape);

/// x with the elements of such a box replaced by those of `part`, which has as many.
Value replace_box(Value x, const std::vector<Range>& box, Value part);

}  // namespace falconet::ops
