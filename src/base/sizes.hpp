#pragma once

// Arithmetic on sizes and shapes, checked for overflow where the numbers may come from a file.

#include <cstdint>
#include <span>

#include "falconet/tensor.hpp"

namespace falconet {

using std::int64_t;

/// No tensor has more elements than this, so sums and small multiples of sizes can't overflow.
constexpr int64_t max_elements = int64_t{1} << 40;

/// The most that Limits::rank can be raised to.
constexpr int max_rank = 64;

/// Arithmetic on numbers from a file. These throw where the result would overflow.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_mul(int64_t a, int64_t b);

/// The product of the extents. Throws on a negative extent, or where the extents that aren't zero
/// multiply to more than `max_elements`.
int64_t element_count(std::span<const int64_t> shape);
inline int64_t element_count(const Shape& shape) { return element_count(std::span(shape)); }

/// The product of the extents of axes [begin, end).
int64_t element_count(const Shape& shape, int begin, int end);

/// The strides of a row-major array, in elements.
Shape dense_strides(const Shape& shape);

/// Both of these need a >= 0 and b > 0.
constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace falconet
