#pragma once

// Collapses a shape around the axes that an op works along, so that one kernel serves every rank.

#include "ir/type.hpp"

namespace falconet::cpu {

/// A tensor seen as three axes: [outer, extent, inner].
struct AxisView {
  /// The middle axis stands for the axes [begin, end) of `shape`.
  AxisView(const Shape& shape, int begin, int end)
      : outer(element_count(shape, 0, begin)),
        extent(element_count(shape, begin, end)),
        inner(element_count(shape, end, static_cast<int>(shape.size()))) {}

  int64_t size() const { return outer * extent * inner; }

  int64_t outer;
  int64_t extent;
  int64_t inner;
};

/// Cuts sorted `axes` into groups [begin, end) that are adjacent in memory, so that each group can
/// be the middle of an AxisView. Axes of extent 1 don't separate groups. There is always at least
/// one group.
inline std::vector<std::pair<int, int>> adjacent_axis_groups(const std::vector<int>& axes,
                                                             const Shape& shape) {
  std::vector<std::pair<int, int>> groups;
  for (const int axis : axes) {
    if (shape[axis] == 1) continue;
    if (groups.empty() || element_count(shape, groups.back().second, axis) != 1) {
      groups.emplace_back(axis, axis);
    }
    groups.back().second = axis + 1;
  }
  if (groups.empty()) groups.emplace_back(shape.size(), shape.size());
  return groups;
}

}  // namespace falconet::cpu
