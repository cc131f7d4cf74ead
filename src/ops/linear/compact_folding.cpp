// How constant folding carries a compact form through a Copy or a cast. ir/compact_tensor.hpp
// explains compact forms.

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/compact_tensor.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/copy.hpp"

namespace falconet::ops {
namespace {

/// One axis of a CopyRegion, and how far it moves in the source.
struct SourceAxis {
  int64_t extent;
  int64_t stride;
};

/// A region's axes in the order in which they fill the target. It is empty unless they fill one
/// contiguous range, and move forwards in the source.
std::vector<SourceAxis> axes_in_target_order(const CopyRegion& region) {
  std::vector<size_t> order(region.extents.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t axis) { return region.target_strides[axis].hint(); });
  std::vector<SourceAxis> axes;
  int64_t filled = 1;
  for (const size_t axis : order) {
    if (region.target_strides[axis] != filled || region.source_strides[axis] <= 0) return {};
    axes.insert(axes.begin(), {region.extents[axis], region.source_strides[axis]});
    filled *= region.extents[axis];
  }
  return axes;
}

/// The elements of `part` that those axes visit from `offset`, if a part can describe them.
std::optional<CompactPart> strided_part(CompactPart part, int64_t offset,
                                        const std::vector<SourceAxis>& walk) {
  for (const SourceAxis& axis : walk) {
    if (!part.split_off(axis.stride)) return {};
  }
  std::vector<CompactAxis> axes;
  std::vector<bool> is_taken(part.axes.size());
  for (const SourceAxis& axis : walk) {
    const auto outer_axes = std::ssize(axes);
    size_t position = *part.split_off(axis.stride);
    for (int64_t left = axis.extent, index = offset / axis.stride; left > 1;) {
      if (position == 0 || is_taken[--position]) return {};
      is_taken[position] = true;
      CompactAxis taken = part.axes[position];
      const int64_t first = index % taken.extent;
      index /= taken.extent;
      if (first == 0 && left % taken.extent == 0) {
        left /= taken.extent;
      } else if (first + left <= taken.extent && first % taken.block == 0) {
        taken.extent = std::exchange(left, 1);
      } else {
        return {};
      }
      axes.insert(axes.begin() + outer_axes, taken);
    }
  }
  part.start = part.offsets_of(offset);
  part.axes = std::move(axes);
  part.simplify();
  return part;
}

/// Appends the parts that a region reads from `source`. Returns false if parts can't describe it.
bool append_region(const CopyRegion& region, const CompactTensor& source,
                   std::vector<CompactPart>& parts) {
  std::vector<SourceAxis> walk = axes_in_target_order(region);
  if (walk.empty()) return false;
  // A contiguous range may go on into later parts.
  const bool is_contiguous = walk.size() == 1 && walk[0].stride == 1;
  int64_t offset = region.source_offset;
  int64_t left = element_count(region.extents);
  for (const CompactPart& part : source.parts) {
    if (offset >= part.size()) {
      offset -= part.size();
      continue;
    }
    if (is_contiguous) walk[0].extent = std::min(left, part.size() - offset);
    const std::optional<CompactPart> piece = strided_part(part, std::exchange(offset, 0), walk);
    if (!piece) return false;
    parts.push_back(*piece);
    if ((left -= piece->size()) == 0) return true;
  }
  return false;
}

/// What a result that has no parts records of its inputs: that it expands quantised weights.
SharedCompactTensor expansion_of(const Values& inputs, DType dtype) {
  const auto is_quantised = [&](Value input) {
    const CompactTensor* form = compact_form_of(input);
    return form != nullptr && is_float(form->dtype) && form->is_quantised();
  };
  if (!is_float(dtype) || std::ranges::none_of(inputs, is_quantised)) return nullptr;
  return std::make_shared<const CompactTensor>(CompactTensor{dtype});
}

}  // namespace

SharedCompactTensor Copy::fold_compact_form(const Values& inputs) const {
  if (std::ranges::none_of(inputs, compact_form_of)) return nullptr;
  std::vector<CopyRegion> in_order = regions;
  std::ranges::sort(in_order, {}, [](const CopyRegion& it) { return it.target_offset.hint(); });
  CompactTensor result{type.dtype};
  for (const CopyRegion& region : in_order) {
    const CompactTensor* source = compact_form_of(inputs[region.input]);
    if (source == nullptr || !append_region(region, *source, result.parts))
      return expansion_of(inputs, type.dtype);
  }
  return std::make_shared<const CompactTensor>(std::move(result));
}

SharedCompactTensor Map::fold_compact_form(const Values& inputs) const {
  const DType dtype = expression.back().dtype;
  const bool is_cast = expression.size() == 2 && expression[1].op == Scalar::cast &&
                       inputs.size() == 1 && inputs[0].shape() == shape;
  if (!is_cast) return expansion_of(inputs, dtype);
  const Value x = inputs[0];
  if (is_16_bit_float(x.dtype()) && dtype == DType::float32) {
    return std::make_shared<const CompactTensor>(
        CompactTensor{dtype, {dense_part({x.constant(), x.dtype()}, x.size())}});
  }
  const CompactTensor* form = compact_form_of(x);
  if (form == nullptr || x.dtype() != DType::float32 || !is_16_bit_float(dtype))
    return expansion_of(inputs, dtype);
  return std::make_shared<const CompactTensor>(CompactTensor{dtype, form->parts});
}

}  // namespace falconet::ops
