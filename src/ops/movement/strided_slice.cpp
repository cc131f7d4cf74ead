#include "ops/movement/strided_slice.hpp"

#include <algorithm>

#include "ops/movement/movement.hpp"

namespace falconet::ops {
namespace {

bool has_bit(uint32_t mask, size_t entry) { return (mask >> entry & 1) != 0; }

Range masked_range(const SliceMasks& masks, size_t entry, SymInt begin, SymInt end, int64_t step,
                   SymInt extent) {
  if (has_bit(masks.begin, entry)) begin = step > 0 ? 0 : -1;
  if (begin < 0 && begin >= -extent) begin += extent;
  if (has_bit(masks.shrink_axis, entry)) return {begin, 1};
  if (masks.ends_are_offsets) end = checked_add(end, std::clamp<SymInt>(begin, 0, extent));
  if (has_bit(masks.end, entry)) end = step > 0 ? extent : -extent - 1;
  return Range::python(begin, end, step, extent);
}

}  // namespace

Value strided_slice(Value x, const SymShape& begins, const SymShape& ends, const SymShape& steps,
                    const SliceMasks& masks) {
  const size_t count = begins.size();
  require(count < 32, "it has {} indices, but at most 31 are allowed", count);
  require(ends.size() == count && steps.size() == count, "it has {} begins, {} ends and {} strides",
          count, ends.size(), steps.size());
  // The axes that no entry indexes are kept whole, at the ellipsis or else at the end.
  int64_t spare = x.rank();
  for (size_t entry = 0; entry < count; ++entry) {
    spare -= has_bit(masks.ellipsis | masks.new_axis, entry) ? 0 : 1;
  }
  require(spare >= 0, "it has more indices than its input has axes");

  std::vector<Range> ranges;
  SymShape shape;
  const auto next_extent = [&] { return x.shape()[ranges.size()]; };
  const auto keep_spare_axes = [&] {
    for (; spare > 0; --spare) ranges.push_back({0, shape.emplace_back(next_extent())});
  };
  for (size_t entry = 0; entry < count; ++entry) {
    if (has_bit(masks.ellipsis, entry)) {
      keep_spare_axes();
    } else if (has_bit(masks.new_axis, entry)) {
      shape.push_back(1);
    } else {
      ranges.push_back(
          masked_range(masks, entry, begins[entry], ends[entry], steps[entry], next_extent()));
      if (!has_bit(masks.shrink_axis, entry)) shape.push_back(ranges.back().count);
    }
  }
  keep_spare_axes();
  return reshape(slice(x, std::move(ranges)), std::move(shape));
}

}  // namespace falconet::ops
