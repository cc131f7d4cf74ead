#pragma once

// Which tensor types the Reduce, Pool, Softmax and Resize kernels can hold in 32-bit SIMD lanes,
// and how they store their results.

#include "backends/cpu/axis_view.hpp"
#include "ir/type.hpp"

namespace falconet::cpu {

/// Whether the kernels can load this type into float32 or int32 lanes.
constexpr bool fits_lanes(DType dtype) {
  return dtype == DType::float32 || is_8_bit(dtype) || dtype == DType::int16;
}

/// Calls `action` with a zero of the C++ type that stores `dtype`, which `fits_lanes` must accept.
template <class Action>
auto with_stored_type(DType dtype, const Action& action) {
  switch (dtype) {
    case DType::int8: return action(std::int8_t{});
    case DType::uint8: return action(std::uint8_t{});
    case DType::int16: return action(std::int16_t{});
    default: return action(float{});
  }
}

/// Whether a lane can hold a sum of `count` elements of `x`, and be stored as `result`.
inline bool sums_in_lanes(const ElementType& x, int64_t count, const ElementType& result) {
  if (x.dtype == DType::float32) return true;
  return x.is_quantised() && fits_lanes(x.dtype) && fits_lanes(result.dtype) &&
         count <= INT32_MAX / (highest_of(x.dtype) - lowest_of(x.dtype));
}

/// How a float32 lane becomes an element of the result. A float32 result is stored as it is, and an
/// integer one is saturate(round(x) + zero point).
struct ResultFormat {
  explicit ResultFormat(const ElementType& element)
      : dtype(element.dtype),
        zero_point(element.zero_point()),
        low(static_cast<float>(lowest_of(dtype) - zero_point)),
        high(static_cast<float>(highest_of(dtype) - zero_point)) {}

  DType dtype;
  std::int32_t zero_point;
  float low;
  float high;
};

}  // namespace falconet::cpu
