#include "backends/compact_matrix.hpp"

#include <algorithm>

namespace falconet {
namespace {

/// The codes that share a scale along a row that these axes span, unless the blocks are uneven.
std::optional<int64_t> block_along(std::span<const CompactAxis> row) {
  int64_t block = 1;
  for (size_t i = row.size(); i-- > 0; block *= row[i].extent) {
    if (row[i].is_one_block()) continue;
    // A short block is allowed only at the end of the row.
    if (i > 0 && row[i].extent % row[i].block != 0) return {};
    return block * row[i].block;
  }
  return block;
}

}  // namespace

std::optional<CompactMatrix> CompactMatrix::of(Value weights, int64_t channels,
                                               bool depth_is_innermost) {
  const CompactTensor* form = compact_form_of(weights);
  if (form == nullptr || form->dtype != DType::float32 || form->parts.empty() ||
      (!depth_is_innermost && form->parts.size() > 1)) {
    return {};
  }
  CompactMatrix matrix{.depth = weights.size() / channels};
  for (CompactPart part : form->parts) {
    if (!depth_is_innermost) {
      const std::optional<size_t> depth_axes = part.split_off(channels);
      if (!depth_axes) return {};
      std::ranges::rotate(part.axes, part.axes.begin() + static_cast<int64_t>(*depth_axes));
      part.simplify();
    }
    const std::optional<size_t> channel_axes = part.split_off(matrix.depth);
    if (!channel_axes) return {};
    const std::optional<int64_t> block = block_along(std::span(part.axes).subspan(*channel_axes));
    const StoredNumbers& first = form->parts.front().codes;
    const bool is_alike = is_integer(first.dtype)
                              ? is_8_bit(part.codes.dtype) && part.codes.bits() == first.bits()
                              : part.codes.dtype == first.dtype;
    if (!block || !is_alike || (matrix.block != 0 && *block != matrix.block)) return {};
    matrix.block = *block;
    const int64_t rows = part.size() / matrix.depth;
    matrix.bands.push_back({std::move(part), matrix.channels, rows});
    matrix.channels += rows;
  }
  return matrix;
}

std::string CompactMatrix::format() const {
  if (!is_quantised()) return std::string(name_of(codes().dtype));
  return text("int{} {}", codes().bits(),
              block < depth ? text("in blocks of {}", block) : "by channel");
}

Digest CompactMatrix::digest() const {
  Digest result = Digest().mix(depth);
  for (const Band& band : bands) result.mix(band.part.digest());
  return result;
}

}  // namespace falconet
