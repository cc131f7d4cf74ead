#include "ops/movement/index_pattern.hpp"

#include "ops/movement/copy.hpp"

namespace falconet::ops {

std::optional<Shape> even_steps(const std::vector<int64_t>& positions, const Shape& shape) {
  Shape steps(shape.size(), 0);
  int64_t block = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    steps[axis] = positions[block] - positions[0];
    const int64_t end = block * shape[axis];
    for (int64_t i = block; i < end; ++i) {
      if (positions[i] - positions[i - block] != steps[axis]) return std::nullopt;
    }
    block = end;
  }
  return steps;
}

std::optional<std::vector<Range>> as_box(const std::vector<int64_t>& positions,
                                         const Shape& shape) {
  const Shape strides = dense_strides(shape);
  std::vector<Range> box(shape.size());
  Shape counts(shape.size(), 1);
  Shape steps(shape.size(), 0);
  int64_t block = 1;
  // The first and last positions, and the first one's neighbour along each axis, determine the only
  // box that could match. All the positions are checked against it afterwards.
  for (size_t axis = shape.size(); axis-- > 0;) {
    const auto coordinate = [&](int64_t flat) { return flat / strides[axis] % shape[axis]; };
    const int64_t first = coordinate(positions.front());
    const int64_t span = coordinate(positions.back()) - first;
    box[axis] = {first, 1};
    if (span == 0) continue;
    if (span < 0 || block >= std::ssize(positions)) return std::nullopt;
    const int64_t step = coordinate(positions[block]) - first;
    if (step <= 0) return std::nullopt;
    box[axis] = {first, span / step + 1, step};
    counts[axis] = box[axis].count;
    steps[axis] = counts[axis] > 1 ? step * strides[axis] : 0;
    block *= counts[axis];
  }
  if (block != std::ssize(positions) || even_steps(positions, counts) != steps) return std::nullopt;
  return box;
}

Value replace_box(Value x, const std::vector<Range>& box, Value part) {
  const Shape dense = dense_strides(x.shape());
  std::vector<CopyRegion> regions;
  // For each axis in turn, copy from x what lies before, between and after the box's positions, and
  // then narrow to those positions. What is left at the end is the box.
  Shape extents = x.shape();
  Shape strides = dense;
  int64_t offset = 0;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto [start, count, step] = box[axis];
    const auto keep = [&](int64_t from, int64_t width, int64_t repeats) {
      CopyRegion region{0, extents, offset + from * dense[axis], strides};
      region.extents[axis] = width;
      region.extents.insert(region.extents.begin() + axis, repeats);
      region.source_strides.insert(region.source_strides.begin() + axis, step * dense[axis]);
      region.target_offset = region.source_offset;
      region.target_strides = region.source_strides;
      regions.push_back(std::move(region));
    };
    const int64_t end = start + (count - 1) * step + 1;
    keep(0, start, 1);
    keep(start + 1, step - 1, count - 1);
    keep(end, x.dim(axis) - end, 1);
    offset += start * dense[axis];
    extents[axis] = count;
    strides[axis] *= step;
  }
  regions.push_back({1, extents, 0, dense_strides(extents), offset, strides});
  return copy({x, part}, x.type(), regions);
}

}  // namespace falconet::ops
