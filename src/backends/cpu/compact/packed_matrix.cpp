#include "backends/cpu/compact/packed_matrix.hpp"

#include <algorithm>

#include "backends/cpu/compact/compact_packing.hpp"

namespace falconet::cpu {
namespace {

/// Whether each float32 is a bfloat16 too, as the scales of a model that was trained in that are.
bool are_bfloat16(const Bytes& floats) {
  uint16_t fraction = 0;
  for (size_t at = 0; at < floats.size() && fraction == 0; at += sizeof(float))
    std::memcpy(&fraction, floats.data() + at, sizeof fraction);
  return floats.data() != nullptr && fraction == 0;
}

DType scale_type_of(const CompactPart& part, WeightCache& cache) {
  const StoredNumbers& scales = part.scales;
  if (is_16_bit_float(scales.dtype)) return scales.dtype;
  const bool narrows =
      scales.contents && scales.dtype == DType::float32 &&
      cache.test_stored_bytes(*scales.contents, Digest().mix("bfloat16"), are_bfloat16);
  return narrows ? DType::bfloat16 : DType::float32;
}

/// The narrowest type for the part's relative zero points, or nothing if they are all 0.
std::optional<DType> zero_type_of(const CompactPart& part) {
  const StoredNumbers& zeros = part.zero_points;
  if (!zeros.contents) {
    const int64_t relative = int64_t{part.shared_zero_point} - middle_code_of(part.codes);
    if (relative == 0) return {};
    return relative == static_cast<int8_t>(relative) ? DType::int8 : DType::float32;
  }
  if (zeros.dtype == part.codes.dtype && zeros.bits() <= part.codes.bits()) return DType::int8;
  return is_8_bit(zeros.dtype) ? DType::bfloat16 : DType::float32;
}

void choose_parameter_types(const CompactMatrix& matrix, WeightCache& cache,
                            CompactLayout& layout) {
  layout.scale_type = scale_type_of(matrix.bands.front().part, cache);
  for (const CompactMatrix::Band& band : std::span(matrix.bands).subspan(1)) {
    if (scale_type_of(band.part, cache) != layout.scale_type) layout.scale_type = DType::float32;
  }
  for (const CompactMatrix::Band& band : matrix.bands) {
    const std::optional<DType> needed = zero_type_of(band.part);
    layout.has_zero_points |= needed.has_value();
    if (needed && size_of(*needed) > size_of(layout.zero_type)) layout.zero_type = *needed;
  }
}

CompactLayout compact_layout_for(const CompactMatrix& matrix, const StepBuilder& builder) {
  CompactLayout layout{.bits = matrix.codes().bits(),
                       .code_type = matrix.is_quantised() ? DType::uint8 : matrix.codes().dtype,
                       .channels = matrix.channels,
                       .depth = matrix.depth,
                       .padded_depth = round_up(matrix.depth, compact_unit),
                       .block = std::min(round_up(matrix.block, compact_unit), max_compact_block),
                       .panel_columns = int64_t{compact_panel_vectors} * builder.target.lanes()};
  if (layout.is_quantised()) {
    choose_parameter_types(matrix, builder.context.weights, layout);
    const auto bytes_of = [&](DType dtype) {
      return layout.panel_columns * static_cast<int64_t>(size_of(dtype));
    };
    layout.block_scale_bytes = bytes_of(layout.scale_type);
    layout.block_zero_bytes = layout.has_zero_points ? bytes_of(layout.zero_type) : 0;
    layout.scales_at = bytes_of(DType::float32);
    layout.zeros_at = layout.scales_at + layout.blocks() * layout.block_scale_bytes;
    layout.codes_at = round_up(layout.zeros_at + layout.blocks() * layout.block_zero_bytes, 64);
  }
  layout.panel_bytes =
      layout.codes_at + layout.panel_columns * layout.padded_depth * layout.bits / 8;
  return layout;
}

}  // namespace

bool can_pack(const CompactMatrix& matrix) {
  if (!matrix.is_quantised()) return size_of(matrix.codes().dtype) <= sizeof(float);
  return matrix.block == matrix.depth ||
         (matrix.block % compact_unit == 0 && matrix.block <= max_compact_block);
}

PackedMatrix::PackedMatrix(const CompactMatrix& matrix, const StepBuilder& builder)
    : layout(compact_layout_for(matrix, builder)) {
  const Digest key = matrix.digest().mix("compact").mix(builder.target.name());
  packed_ = builder.context.weights.pack(key, builder.context.threads, [&] {
    return compact_packing_of(matrix, layout, builder.target.isa);
  });
}

void PackedMatrix::read_channel(int64_t channel, float* weights) const {
  const ChannelPlace place(layout, channel);
  const std::byte* words = packed_->data() + place.words;
  if (!layout.is_quantised()) {
    for (int64_t k = 0; k < layout.depth; ++k)
      weights[k] = static_cast<float>(load_real(words, layout.code_type, k * layout.panel_columns));
    return;
  }
  const int bits = layout.bits;
  const uint32_t mask = (1U << bits) - 1;
  const uint32_t middle = 1U << (bits - 1);
  const uint32_t flip = stores_signed_codes(bits) ? middle : 0;
  const auto parameter = [&](DType dtype, int64_t first, int64_t block) {
    return static_cast<float>(
        load_real(packed_->data() + first, dtype, block * layout.panel_columns));
  };
  for (int64_t k = 0, block = 0; k < layout.depth; ++block) {
    const float scale = parameter(layout.scale_type, place.scales, block);
    const float zero =
        static_cast<float>(middle) +
        (layout.has_zero_points ? parameter(layout.zero_type, place.zeros, block) : 0);
    for (const int64_t end = std::min(k + layout.block, layout.depth); k < end; ++k) {
      const uint32_t word =
          reinterpret_cast<const uint32_t*>(words)[k * bits / 32 * layout.panel_columns];
      weights[k] = (static_cast<float>((word >> (k * bits % 32) & mask) ^ flip) - zero) * scale;
    }
  }
}

}  // namespace falconet::cpu
