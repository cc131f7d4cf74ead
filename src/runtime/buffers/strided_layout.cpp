#include "runtime/buffers/strided_layout.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "base/sizes.hpp"

namespace falconet {

StridedLayout::StridedLayout(DType dtype, const Shape& shape, const Shape& strides) {
  constexpr auto invalid = Error::Kind::invalid_argument;
  if (std::ssize(shape) > max_rank || std::ranges::any_of(shape, [](int64_t n) { return n < 0; })) {
    fail(invalid, "a view has the shape {}, but needs at most {} dimensions, none of them negative",
         shape, max_rank);
  }
  if (!strides.empty() && strides.size() != shape.size()) {
    fail(invalid, "a view of shape {} needs {} strides or none, but has {}", shape, shape.size(),
         strides);
  }
  if (std::ranges::count(shape, 0) > 0) return;
  row_length_ = extent_ = size_of(dtype);
  for (size_t axis = shape.size(); axis-- > 0;) {
    const auto count = static_cast<uint64_t>(shape[axis]);
    if (count == 1) continue;
    if (!strides.empty() && strides[axis] < static_cast<int64_t>(extent_)) {
      fail(invalid,
           "a view of {}{} has the strides {}, but axis {} needs at least {}: strides count bytes, "
           "and axes are in row-major order",
           dtype, shape, strides, axis, extent_);
    }
    const uint64_t stride = strides.empty() ? extent_ : static_cast<uint64_t>(strides[axis]);
    if (stride > (max_buffer_size - extent_) / (count - 1)) {
      fail(invalid, "a view of {}{} is larger than any buffer along axis {}", dtype, shape, axis);
    }
    if (axes_.empty() && stride == row_length_) {
      row_length_ *= count;
    } else if (!axes_.empty() && stride == axes_.back().count * axes_.back().stride) {
      axes_.back().count *= count;
    } else {
      axes_.push_back({static_cast<size_t>(count), static_cast<size_t>(stride)});
    }
    extent_ += (count - 1) * stride;
  }
}

std::optional<Lanes> StridedLayout::as_lanes() const {
  if (axes_.size() > 1) return std::nullopt;
  return is_dense() ? Lanes() : Lanes{axes_[0].count, axes_[0].stride};
}

void StridedLayout::gather(const std::byte* source, std::byte* dense) const {
  for_each_row([&](size_t offset, size_t dense_offset, size_t length) {
    std::memcpy(dense + dense_offset, source + offset, length);
  });
}

void StridedLayout::scatter(const std::byte* dense, std::byte* target) const {
  for_each_row([&](size_t offset, size_t dense_offset, size_t length) {
    std::memcpy(target + offset, dense + dense_offset, length);
  });
}

}  // namespace falconet
