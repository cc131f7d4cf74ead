#pragma once

// Arithmetic on sizes and shapes, checked for overflow where the numbers may come from a file.

#include <cstddef>
#include <cstdint>
#include <span>

#include "falconet/tensor.hpp"

namespace falconet {

using std::int64_t;
using std::uint64_t;

/// No tensor has more elements than this, so sums and small multiples of sizes can't overflow. In
/// a 32-bit program, that makes any tensor's bytes fit size_t, even as int64 or float64.
constexpr int64_t max_elements = int64_t{1} << (sizeof(size_t) < 8 ? 28 : 40);

/// The most bytes that a caller's buffer or view may span.
constexpr uint64_t max_buffer_size = sizeof(size_t) < 8 ? PTRDIFF_MAX : max_elements;

/// The most that Limits::rank can be raised to.
constexpr int max_rank = 64;

/// Arithmetic on numbers from a file. These throw where the result would overflow.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_mul(int64_t a, int64_t b);

/// Narrows a size to size_t. Throws if no object can be that large, which in a 32-bit program is
/// 2 GB. A size that may exceed any tensor's is computed in 64 bits, and then passed through this
/// or to Bytes::allocate.
size_t addressable(uint64_t bytes);

/// The size of `count` elements, in 64 bits on every system.
template <class T>
constexpr uint64_t bytes_for(int64_t count) {
  return static_cast<uint64_t>(count) * sizeof(T);
}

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
