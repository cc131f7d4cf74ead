// Recognises the Copies and Gathers that lose no element, and undoes them. It lets a model drop a
// weight that was transposed or reordered before it was packed.

#include <algorithm>
#include <cstring>
#include <numeric>

#include "ops/movement/copy.hpp"
#include "ops/movement/indexing.hpp"

namespace falconet::ops {
namespace {

/// One axis of a Copy, with the strides of its result and its input in bytes.
struct UndoneAxis {
  int64_t extent;
  int64_t result_stride;
  int64_t input_stride;
};

template <size_t size>
void copy_row_back(const UndoneAxis& axis, const std::byte* result, std::byte* input) {
  for (int64_t i = 0; i < axis.extent; ++i)
    std::memcpy(input + i * size, result + i * axis.result_stride, size);
}

/// The last of `axes` is contiguous in the input.
void copy_back(std::span<const UndoneAxis> axes, const std::byte* result, std::byte* input) {
  const UndoneAxis& axis = axes.front();
  if (axes.size() == 1 && axis.input_stride == 4) return copy_row_back<4>(axis, result, input);
  if (axes.size() == 1 && axis.input_stride == 1) return copy_row_back<1>(axis, result, input);
  for (int64_t i = 0; i < axis.extent; ++i) {
    const std::byte* from = result + i * axis.result_stride;
    std::byte* to = input + i * axis.input_stride;
    if (axes.size() == 1) {
      std::memcpy(to, from, axis.input_stride);
    } else {
      copy_back(axes.subspan(1), from, to);
    }
  }
}

}  // namespace

std::optional<Rearrangement> Copy::rearrangement(const Values& /*inputs*/) const {
  if (regions.size() != 1 || regions[0].input != 0 || regions[0].target_offset != 0) return {};
  const CopyRegion region = regions[0].simplified();
  const auto element_size = static_cast<int64_t>(size_of(type.dtype));
  std::vector<UndoneAxis> axes;
  for (size_t i = 0; i < region.extents.size(); ++i) {
    axes.push_back({region.extents[i], region.target_strides[i] * element_size,
                    region.source_strides[i] * element_size});
  }
  // Each element of a range is read once if the axes can be put in an order that makes them dense.
  std::ranges::sort(axes, std::greater(), &UndoneAxis::input_stride);
  int64_t dense_stride = element_size;
  for (size_t i = axes.size(); i-- > 0; dense_stride *= axes[i].extent) {
    if (axes[i].input_stride != dense_stride) return {};
  }
  Rearrangement found{.offset = static_cast<size_t>(region.source_offset * element_size)};
  if (axes.size() == 1 && axes[0].result_stride == element_size) return found;
  found.undo = [axes](const std::byte* result, std::byte* input) {
    copy_back(axes, result, input);
  };
  if (axes.size() == 2 && axes[0].result_stride == element_size &&
      axes[1].result_stride == axes[0].extent * element_size) {
    found.transposed = {axes[1].extent, axes[0].extent};
  }
  return found;
}

std::optional<Rearrangement> Gather::rearrangement(const Values& inputs) const {
  const Value x = inputs[0];
  if (batch_axes != 0 || inputs[1].size() != x.dim(axis)) return {};
  std::vector<int64_t> order = inputs[1].integers();
  std::vector<int64_t> sorted = order;
  std::ranges::sort(sorted);
  for (int64_t i = 0; i < std::ssize(sorted); ++i) {
    if (sorted[i] != i) return {};
  }
  const int64_t tables = element_count(x.shape(), 0, axis);
  const size_t item_size = static_cast<size_t>(x.type().byte_size()) / tables / order.size();
  return Rearrangement{.undo = [=](const std::byte* result, std::byte* input) {
    for (int64_t table = 0; table < tables; ++table, input += order.size() * item_size) {
      for (const int64_t position : order) {
        std::memcpy(input + position * item_size, result, item_size);
        result += item_size;
      }
    }
  }};
}

}  // namespace falconet::ops
