#pragma once

#include <optional>

#include "falconet/tensor.hpp"
#include "runtime/plan/lanes.hpp"

namespace falconet {

/// Where the bytes of a row-major tensor with padding lie. They form *rows*: the longest runs of
/// consecutive bytes, all of one length. A dense tensor is one row.
class StridedLayout {
 public:
  /// `strides` count bytes, and are empty for a dense tensor. Throws an Error that names the axis
  /// at fault, unless each stride steps past all that the later axes cover.
  StridedLayout(DType dtype, const Shape& shape, const Shape& strides);

  bool is_dense() const { return axes_.empty(); }
  /// The bytes from the first element to the end of the last.
  size_t extent() const { return extent_; }
  /// The same layout, if its rows are evenly spaced.
  std::optional<Lanes> as_lanes() const;

  /// Calls `visit(offset, dense_offset, length)` for each row, in order.
  template <class Visit>
  void for_each_row(const Visit& visit) const {
    size_t dense_offset = 0;
    if (row_length_ > 0) visit_rows(axes_.size(), 0, dense_offset, visit);
  }

  /// These copy from this layout to a dense one, and back.
  void gather(const std::byte* source, std::byte* dense) const;
  void scatter(const std::byte* dense, std::byte* target) const;

 private:
  struct Axis {
    size_t count = 0;
    size_t stride = 0;
  };

  template <class Visit>
  void visit_rows(size_t axes, size_t offset, size_t& dense_offset, const Visit& visit) const {
    if (axes == 0) {
      visit(offset, dense_offset, row_length_);
      dense_offset += row_length_;
      return;
    }
    const auto [count, stride] = axes_[axes - 1];
    for (size_t i = 0; i < count; ++i)
      visit_rows(axes - 1, offset + i * stride, dense_offset, visit);
  }

  /// The axes along which rows repeat, innermost first.
  std::vector<Axis> axes_;
  size_t row_length_ = 0;
  size_t extent_ = 0;
};

}  // namespace falconet
