#include "backends/cpu/gemm/packing.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cpu/movement/copy_kernels.hpp"

namespace falconet::cpu {
namespace {

/// Copies k-steps into a panel. In `plane`, an item is one k-step of one column, and the rows are
/// the k-steps. Depending on how B is stored, that is a plain copy or a transpose.
void interleave_k_steps(Isa isa, const CopyPlane& plane, const std::byte* from, std::byte* to) {
  const CopyKernels& copies = kernels<CopyKernels>(isa);
  if (plane.columns.source_stride == plane.bytes) {
    const int64_t bytes = plane.columns.extent * plane.bytes;
    return copies.copy(bytes)({{}, plane.rows, bytes}, from, to);
  }
  // The transposes for four rows or columns or fewer need aligned elements, which B may lack.
  const bool has_tiles = plane.rows.extent > 4 && plane.columns.extent > 4;
  const PlaneFunction transpose = has_tiles ? copies.transpose(plane) : nullptr;
  (transpose != nullptr ? transpose : copies.copy(plane.bytes))(plane, from, to);
}

/// Writes `count` weights less `offset`, and returns the sum of the original weights.
template <class From, class To>
int32_t convert_weights(const From* from, int64_t stride, int64_t count, int32_t offset,
                        To* __restrict to) {
  int32_t sum = 0;
  for (int64_t i = 0; i < count; ++i) {
    sum += from[i * stride];
    to[i] = static_cast<To>(from[i * stride] - offset);
  }
  return sum;
}

/// Converts B a small tile at a time, and then moves each tile into the panel with SIMD copies.
template <class From, class To>
void pack_integers(const PanelLayout& layout, const WeightMatrix& b, IndexRange columns,
                   int64_t width, std::byte* to, int32_t* sums) {
  constexpr int64_t tile_columns = tuning::packing_tile_columns;
  constexpr int64_t tile_depth = tuning::packing_tile_depth;
  const int64_t k_step_bytes = layout.b_step_bytes;
  const int64_t group = layout.depth_per_k_step;
  if (columns.size() < width) std::memset(to, 0, layout.offset_of(width));
  std::fill_n(sums, columns.size(), 0);
  To converted[tile_columns][tile_depth];
  for (int64_t first = 0; first < columns.size(); first += tile_columns) {
    const int64_t count = std::min(tile_columns, columns.size() - first);
    std::byte* target = to + first * k_step_bytes;
    for (int64_t k = 0, length = 0; k < layout.segments * layout.segment_length; k += length) {
      length = std::min(tile_depth, layout.segment_length - k % layout.segment_length);
      const int64_t k_steps = ceil_div(length, group);
      for (int64_t n = 0; n < count; ++n) {
        const int64_t column = columns.begin + first + n;
        const int32_t zero = b.element->zero_point(b.first_channel + column);
        const int32_t offset = sizeof(To) == 1 ? int8_offset(b.element->dtype) : zero;
        const From* from =
            reinterpret_cast<const From*>(b.data) + column * b.column_stride + k * b.depth_stride;
        const int64_t sum =
            b.depth_stride == 1
                ? convert_weights(from, 1, length, offset, converted[n])
                : convert_weights(from, b.depth_stride, length, offset, converted[n]);
        sums[first + n] = static_cast<int32_t>(sums[first + n] + sum - length * zero);
        std::fill(converted[n] + length, converted[n] + k_steps * group, To{0});
      }
      interleave_k_steps(layout.isa,
                         {{k_steps, k_step_bytes, width * k_step_bytes},
                          {count, sizeof converted[0], k_step_bytes},
                          k_step_bytes},
                         reinterpret_cast<const std::byte*>(converted), target);
      target += k_steps * width * k_step_bytes;
    }
  }
}

template <class To>
void pack_integer_panel(const PanelLayout& layout, int64_t panel, const WeightMatrix& b,
                        std::byte* to, int32_t* sums) {
  const auto pack =
      b.element->dtype == DType::int8 ? pack_integers<int8_t, To> : pack_integers<uint8_t, To>;
  pack(layout, b, layout.columns_of(panel), layout.width_of(panel), to, sums);
}

template <class Packed>
void unpack_integers(const PanelLayout& layout, int64_t panel, const Packed* from,
                     const WeightMatrix& b, uint8_t* to) {
  const IndexRange columns = layout.columns_of(panel);
  const int64_t group = layout.depth_per_k_step;
  const int64_t k_step_stride = layout.width_of(panel) * group;
  for (int64_t column = columns.begin; column < columns.end; ++column) {
    const int32_t offset = sizeof(Packed) == 1 ? int8_offset(b.element->dtype)
                                               : b.element->zero_point(b.first_channel + column);
    const Packed* k_step = from + (column - columns.begin) * group;
    uint8_t* next = to + column * b.column_stride;
    for (int64_t segment = 0; segment < layout.segments; ++segment) {
      for (int64_t k = 0; k < layout.segment_length; k += group, k_step += k_step_stride) {
        const int64_t count = std::min(group, layout.segment_length - k);
        for (int64_t i = 0; i < count; ++i, next += b.depth_stride)
          *next = static_cast<uint8_t>(k_step[i] + offset);
      }
    }
  }
}

void unpack_floats(const PanelLayout& layout, int64_t panel, const std::byte* from,
                   const WeightMatrix& b, std::byte* to) {
  const IndexRange columns = layout.columns_of(panel);
  const int64_t size = layout.b_step_bytes;
  const CopyAxis down{layout.k_steps, layout.width_of(panel) * size, b.depth_stride * size};
  const CopyAxis across{columns.size(), size, b.column_stride * size};
  interleave_k_steps(
      layout.isa,
      b.column_stride == 1 ? CopyPlane{down, across, size} : CopyPlane{across, down, size}, from,
      to + columns.begin * b.column_stride * size);
}

}  // namespace

PanelLayout::PanelLayout(const Microkernel& kernel, Isa isa, int64_t segments,
                         int64_t segment_length, int64_t columns)
    : kernel(kernel),
      isa(isa),
      code(kernel.code(isa)),
      depth_per_k_step(code.k_step_bytes / static_cast<int64_t>(size_of(kernel.a_type))),
      b_step_bytes(depth_per_k_step * static_cast<int64_t>(size_of(kernel.b_type))),
      segments(segments),
      segment_length(segment_length),
      columns(columns),
      k_steps_per_segment(ceil_div(segment_length, depth_per_k_step)),
      k_steps(segments * k_steps_per_segment),
      padded_columns(round_up(columns, code.column_multiple)) {
  const int64_t vectors = padded_columns / code.column_multiple;
  const int64_t count = ceil_div(padded_columns, code.panel_columns);
  for (int64_t panel = 0; panel < count; ++panel)
    starts.push_back(ceil_div(vectors * panel, count) * code.column_multiple);
  starts.push_back(columns);
}

std::vector<int32_t> PanelLayout::k_offsets(const std::vector<int64_t>& segment_offsets) const {
  std::vector<int32_t> offsets(k_steps);
  int32_t* next = offsets.data();
  for (const int64_t segment : segment_offsets) {
    for (int64_t k = 0; k < k_steps_per_segment; ++k)
      *next++ = static_cast<int32_t>(segment + k * code.k_step_bytes);
  }
  return offsets;
}

void pack_float_panel(const PanelLayout& layout, int64_t panel, const WeightMatrix& b,
                      std::byte* to, int32_t* /*sums*/) {
  pack_float_columns(layout, layout.columns_of(panel), layout.k_steps, b, to);
}

void pack_float_columns(const PanelLayout& layout, IndexRange columns, int64_t k_steps,
                        const WeightMatrix& b, std::byte* to) {
  const int64_t width = round_up(columns.size(), layout.code.column_multiple);
  const auto size = static_cast<int64_t>(size_of(layout.kernel.b_type));
  if (columns.size() < width) std::memset(to, 0, width * k_steps * size);
  interleave_k_steps(layout.isa,
                     {{k_steps, b.depth_stride * size, width * size},
                      {columns.size(), b.column_stride * size, size},
                      size},
                     b.data + columns.begin * b.column_stride * size, to);
}

void pack_deep_float_panel(const PanelLayout& layout, int64_t panel, const WeightMatrix& b,
                           std::byte* to, int32_t* /*sums*/) {
  const IndexRange columns = layout.columns_of(panel);
  const int64_t width = layout.width_of(panel);
  std::memset(to, 0, layout.offset_of(width));
  for (int64_t segment = 0; segment < layout.segments; ++segment) {
    for (int64_t k = 0; k < layout.segment_length; k += layout.depth_per_k_step) {
      const int64_t count = std::min(layout.depth_per_k_step, layout.segment_length - k);
      const std::byte* from = b.data + (segment * layout.segment_length + k) * b.depth_stride * 4;
      for (int64_t n = 0; n < columns.size(); ++n) {
        for (int64_t i = 0; i < count; ++i) {
          std::memcpy(to + n * layout.b_step_bytes + i * 4,
                      from + ((columns.begin + n) * b.column_stride + i * b.depth_stride) * 4, 4);
        }
      }
      to += width * layout.b_step_bytes;
    }
  }
}

void pack_bfloat16_panel(const PanelLayout& layout, int64_t panel, const WeightMatrix& b,
                         std::byte* to, int32_t* sums) {
  // Integers without a zero point are moved bit for bit, and their sums go unused.
  pack_integers<int16_t, int16_t>(layout, b, layout.columns_of(panel), layout.width_of(panel), to,
                                  sums);
}

void pack_int8_panel(const PanelLayout& layout, int64_t panel, const WeightMatrix& b, std::byte* to,
                     int32_t* sums) {
  pack_integer_panel<int8_t>(layout, panel, b, to, sums);
}

void pack_int16_panel(const PanelLayout& layout, int64_t panel, const WeightMatrix& b,
                      std::byte* to, int32_t* sums) {
  pack_integer_panel<int16_t>(layout, panel, b, to, sums);
}

bool can_unpack(const Microkernel& kernel) {
  return kernel.pack == pack_float_panel || kernel.pack == pack_int8_panel ||
         kernel.pack == pack_int16_panel;
}

void unpack_panel(const PanelLayout& layout, int64_t panel, const std::byte* from,
                  const WeightMatrix& b, std::byte* to) {
  auto* integers = reinterpret_cast<uint8_t*>(to);
  if (layout.kernel.pack == pack_int8_panel) {
    unpack_integers(layout, panel, reinterpret_cast<const int8_t*>(from), b, integers);
  } else if (layout.kernel.pack == pack_int16_panel) {
    unpack_integers(layout, panel, reinterpret_cast<const int16_t*>(from), b, integers);
  } else {
    unpack_floats(layout, panel, from, b, to);
  }
}

std::vector<int32_t> even_offsets(int64_t count, int64_t stride) {
  std::vector<int32_t> offsets(count);
  for (int64_t i = 0; i < count; ++i) offsets[i] = static_cast<int32_t>(i * stride);
  return offsets;
}

}  // namespace falconet::cpu
