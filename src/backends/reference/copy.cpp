// Copy and Reshape.

#include "ops/movement/copy.hpp"

#include <algorithm>

#include "backends/reference/kernels.hpp"

namespace falconet::reference {
namespace {

/// Prepares a region for copy_plane, which handles its last two axes. It adds an axis if there is
/// only one. If the source or the target is contiguous along an outer axis, that axis moves to
/// second from last, so that a transposition falls within the plane.
ops::CopyRegion as_planes(ops::CopyRegion region) {
  const auto lists = {&region.extents, &region.source_strides, &region.target_strides};
  if (region.extents.size() == 1) {
    for (SymShape* list : lists) list->insert(list->begin(), 1);
    return region;
  }
  const auto beside_last = std::ssize(region.extents) - 2;
  for (int64_t axis = 0; axis < beside_last; ++axis) {
    if (region.source_strides[axis] != 1 && region.target_strides[axis] != 1) continue;
    for (SymShape* list : lists) std::swap((*list)[axis], (*list)[beside_last]);
    break;
  }
  return region;
}

template <class T>
void copy_plane(const ops::CopyRegion& region, size_t axis, const T* source, T* __restrict target,
                Pacer& pacer) {
  const int64_t rows = region.extents[axis];
  const int64_t columns = region.extents[axis + 1];
  const int64_t source_row = region.source_strides[axis];
  const int64_t target_row = region.target_strides[axis];
  const int64_t source_step = region.source_strides[axis + 1];
  const int64_t target_step = region.target_strides[axis + 1];
  if (source_step == 1 && target_step == 1) {
    for (int64_t row = 0; row < rows; ++row) {
      pacer.copy_n(source + row * source_row, columns, target + row * target_row);
    }
    return;
  }
  // Working in tiles lets a transposition use the whole of each cache line before it is evicted.
  constexpr int64_t tile = 32;
  for (int64_t top = 0; top < rows; top += tile) {
    for (int64_t left = 0; left < columns; left += tile) {
      const int64_t right = std::min(columns, left + tile);
      pacer.advance(tile * (right - left));
      for (int64_t row = top; row < std::min(rows, top + tile); ++row) {
        for (int64_t column = left; column < right; ++column) {
          target[row * target_row + column * target_step] =
              source[row * source_row + column * source_step];
        }
      }
    }
  }
}

template <class T>
void copy_from_axis(const ops::CopyRegion& region, size_t axis, const T* source, T* target,
                    Pacer& pacer) {
  if (axis + 2 == region.extents.size()) return copy_plane(region, axis, source, target, pacer);
  for (int64_t i = 0; i < region.extents[axis]; ++i) {
    copy_from_axis(region, axis + 1, source + i * region.source_strides[axis],
                   target + i * region.target_strides[axis], pacer);
  }
}

template <class T>
PreparedKernel copy_as(std::vector<ops::CopyRegion> regions) {
  size_t table_bytes = heap_bytes(regions);
  for (const ops::CopyRegion& region : regions) {
    table_bytes += heap_bytes(region.extents, region.source_strides, region.target_strides);
  }
  return {.run =
              [regions = std::move(regions)](const Buffers& buffers) {
                Pacer pacer;
                for (const ops::CopyRegion& region : regions) {
                  copy_from_axis(region, 0, buffers.input<T>(region.input) + region.source_offset,
                                 buffers.output<T>() + region.target_offset, pacer);
                }
              },
          .table_bytes = table_bytes};
}

}  // namespace

PreparedKernel copy(const Node& node) {
  std::vector<ops::CopyRegion> regions;
  for (const ops::CopyRegion& region : node.as<ops::Copy>()->regions) {
    if (element_count(region.extents) > 0) regions.push_back(as_planes(region.simplified()));
  }
  switch (size_of(node.outputs[0].dtype())) {
    case 1: return copy_as<uint8_t>(std::move(regions));
    case 2: return copy_as<uint16_t>(std::move(regions));
    case 4: return copy_as<uint32_t>(std::move(regions));
    default: return copy_as<uint64_t>(std::move(regions));
  }
}

PreparedKernel reshape(const Node& node) {
  return {[size = node.outputs[0].type().byte_size()](const Buffers& buffers) {
    Pacer().copy_n(buffers.inputs[0], static_cast<int64_t>(size), buffers.outputs[0]);
  }};
}

}  // namespace falconet::reference
