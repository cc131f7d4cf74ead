#include "backends/cpu/packing.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cpu/copy_kernels.hpp"

namespace falconet::cpu {
namespace {

/// Moves the groups of bytes that steps take, which in the target lie side by side along
/// `plane.columns`.
void move_groups(Isa isa, const CopyPlane& plane, const std::byte* from, std::byte* to) {
  const CopyKernels& copies = kernels<CopyKernels>(isa);
  if (plane.columns.source_step == plane.bytes) {
    const int64_t bytes = plane.columns.extent * plane.bytes;
    return copies.copy(bytes)({{}, plane.rows, bytes}, from, to);
  }
  // The kernels for fewer than a tile's rows or columns need aligned elements.
  const bool has_tiles = plane.rows.extent > 4 && plane.columns.extent > 4;
  const PlaneFunction transpose = has_tiles ? copies.transpose(plane) : nullptr;
  (transpose != nullptr ? transpose : copies.copy(plane.bytes))(plane, from, to);
}

void pack_floats(const PanelLayout& layout, const Matrix& b, Span columns, int64_t width,
                 std::byte* to) {
  const int64_t size = layout.kernel.step_bytes;
  if (columns.size() < width) std::memset(to, 0, layout.offset_of(width));
  move_groups(layout.isa,
              {{layout.steps, b.depth_stride * size, width * size},
               {columns.size(), b.column_stride * size, size},
               size},
              b.data + columns.begin * b.column_stride * size, to);
}

/// Writes `count` elements less `offset`, and gives their sum as they were.
template <class From, class To>
int32_t convert(const From* from, int64_t stride, int64_t count, int32_t offset,
                To* __restrict to) {
  int32_t sum = 0;
  for (int64_t i = 0; i < count; ++i) {
    sum += from[i * stride];
    to[i] = static_cast<To>(from[i * stride] - offset);
  }
  return sum;
}

/// Converts a block of columns and a stretch of a run at a time, and then moves it with vectors.
template <class From, class To>
void pack_integers(const PanelLayout& layout, const Matrix& b, Span columns, int64_t width,
                   std::byte* to, int32_t* sums) {
  constexpr int64_t block = 16;
  constexpr int64_t stretch = 256;
  const int64_t step_bytes = layout.kernel.step_bytes;
  const int64_t group = layout.elements_in_step();
  if (columns.size() < width) std::memset(to, 0, layout.offset_of(width));
  std::fill_n(sums, columns.size(), 0);
  To converted[block][stretch];
  for (int64_t first = 0; first < columns.size(); first += block) {
    const int64_t count = std::min(block, columns.size() - first);
    std::byte* target = to + first * step_bytes;
    for (int64_t k = 0, length = 0; k < layout.runs * layout.run_length; k += length) {
      length = std::min(stretch, layout.run_length - k % layout.run_length);
      const int64_t steps = ceil_div(length, group);
      for (int64_t n = 0; n < count; ++n) {
        const int64_t column = columns.begin + first + n;
        const int32_t zero = b.element->zero_point(b.first_channel + column);
        const int32_t offset = sizeof(To) == 1 ? byte_offset(b.element->dtype) : zero;
        const From* from =
            reinterpret_cast<const From*>(b.data) + column * b.column_stride + k * b.depth_stride;
        const int64_t sum = b.depth_stride == 1
                                ? convert(from, 1, length, offset, converted[n])
                                : convert(from, b.depth_stride, length, offset, converted[n]);
        sums[first + n] = static_cast<int32_t>(sums[first + n] + sum - length * zero);
        std::fill(converted[n] + length, converted[n] + steps * group, To{0});
      }
      move_groups(layout.isa,
                  {{steps, step_bytes, width * step_bytes},
                   {count, sizeof converted[0], step_bytes},
                   step_bytes},
                  reinterpret_cast<const std::byte*>(converted), target);
      target += steps * width * step_bytes;
    }
  }
}

template <class To>
void pack_integers(const PanelLayout& layout, const Matrix& b, Span columns, int64_t width,
                   std::byte* to, int32_t* sums) {
  const auto pack =
      b.element->dtype == DType::int8 ? pack_integers<int8_t, To> : pack_integers<uint8_t, To>;
  pack(layout, b, columns, width, to, sums);
}

}  // namespace

PanelLayout::PanelLayout(Arithmetic arithmetic, Target target, int64_t runs, int64_t run_length,
                         int64_t columns)
    : arithmetic(arithmetic),
      isa(target.isa),
      kernel(microkernel_for(arithmetic, target)),
      runs(runs),
      run_length(run_length),
      columns(columns),
      steps_in_run(ceil_div(run_length, elements_in_step())),
      steps(runs * steps_in_run),
      padded_columns(round_up(columns, kernel.column_multiple)) {
  const int64_t vectors = padded_columns / kernel.column_multiple;
  const int64_t count = ceil_div(padded_columns, kernel.panel_columns);
  for (int64_t panel = 0; panel < count; ++panel)
    starts.push_back(ceil_div(vectors * panel, count) * kernel.column_multiple);
  starts.push_back(columns);
}

std::vector<int32_t> PanelLayout::step_offsets(const std::vector<int64_t>& run_offsets) const {
  std::vector<int32_t> offsets(steps);
  int32_t* next = offsets.data();
  for (const int64_t run : run_offsets) {
    for (int64_t step = 0; step < steps_in_run; ++step)
      *next++ = static_cast<int32_t>(run + step * kernel.step_bytes);
  }
  return offsets;
}

void pack_panel(const PanelLayout& layout, int64_t panel, const Matrix& b, std::byte* to,
                int32_t* sums) {
  const Span columns = layout.columns_of(panel);
  const int64_t width = layout.width_of(panel);
  switch (layout.arithmetic) {
    case Arithmetic::floats:
    case Arithmetic::halves: return pack_floats(layout, b, columns, width, to);
    case Arithmetic::bytes: return pack_integers<int8_t>(layout, b, columns, width, to, sums);
    default: return pack_integers<int16_t>(layout, b, columns, width, to, sums);
  }
}

std::vector<int32_t> even_offsets(int64_t count, int64_t stride) {
  std::vector<int32_t> offsets(count);
  for (int64_t i = 0; i < count; ++i) offsets[i] = static_cast<int32_t>(i * stride);
  return offsets;
}

}  // namespace falconet::cpu
