#pragma once

// What the kernels that reduce or resample share: which types fit 32-bit lanes, how a float lane
// becomes a stored result, and an array seen along one axis.

#include "ir/type.hpp"

namespace falconet::cpu {

constexpr bool fits_lanes(DType dtype) {
  return dtype == DType::float32 || is_8_bit(dtype) || dtype == DType::int16;
}

/// Calls `action` with a zero of the C++ type of a DType that `fits_lanes`.
template <class Action>
auto with_stored_type(DType dtype, const Action& action) {
  switch (dtype) {
    case DType::int8: return action(std::int8_t{});
    case DType::uint8: return action(std::uint8_t{});
    case DType::int16: return action(std::int16_t{});
    default: return action(float{});
  }
}

/// A float32 is stored as it is. An integer is saturate(round(x) + zero point).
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

/// An array as [outer, extent, inner].
struct Along {
  /// The middle axis stands for the axes [begin, end) of `shape`.
  Along(const Shape& shape, int begin, int end)
      : outer(element_count(shape, 0, begin)),
        extent(element_count(shape, begin, end)),
        inner(element_count(shape, end, static_cast<int>(shape.size()))) {}

  int64_t size() const { return outer * extent * inner; }

  int64_t outer;
  int64_t extent;
  int64_t inner;
};

/// Cuts increasing axes into runs [begin, end) that only axes of extent 1 interrupt.
inline std::vector<std::pair<int, int>> adjacent_runs(const std::vector<int>& axes,
                                                      const Shape& shape) {
  std::vector<std::pair<int, int>> runs;
  for (const int axis : axes) {
    if (shape[axis] == 1) continue;
    if (runs.empty() || element_count(shape, runs.back().second, axis) != 1) {
      runs.emplace_back(axis, axis);
    }
    runs.back().second = axis + 1;
  }
  if (runs.empty()) runs.emplace_back(shape.size(), shape.size());
  return runs;
}

}  // namespace falconet::cpu
