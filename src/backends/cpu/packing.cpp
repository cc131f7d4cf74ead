#include "backends/cpu/packing.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backends/cpu/copy_kernels.hpp"

namespace falconet::cpu {
namespace {

Multiply kernel_for(Arithmetic arithmetic, Isa isa) {
  if (arithmetic == Arithmetic::quads) return dot_kernels(isa).quads;
  const auto& table = kernels<ProductKernels>(isa);
  if (arithmetic == Arithmetic::floats) return table.floats;
  return arithmetic == Arithmetic::pairs ? table.pairs : table.wide;
}

/// Moves groups of four bytes, which in the target lie side by side along `plane.columns`.
void move_groups(Isa isa, const CopyPlane& plane, const std::byte* from, std::byte* to) {
  const CopyKernels& copies = kernels<CopyKernels>(isa);
  if (plane.columns.source_step == 4) {
    const int64_t bytes = plane.columns.extent * 4;
    return copies.copy(bytes)({{}, plane.rows, bytes}, from, to);
  }
  // The kernels for fewer than a tile's rows or columns need aligned elements.
  const bool has_tiles = plane.rows.extent > 4 && plane.columns.extent > 4;
  const PlaneFunction transpose = has_tiles ? copies.transpose(plane) : nullptr;
  (transpose != nullptr ? transpose : copies.copy(4))(plane, from, to);
}

void pack_floats(const PanelLayout& layout, const Matrix& b, Span columns, int64_t width,
                 std::byte* to) {
  if (columns.size() < width) std::memset(to, 0, layout.steps * width * 4);
  move_groups(
      layout.isa,
      {{layout.steps, b.depth_stride * 4, width * 4}, {columns.size(), b.column_stride * 4, 4}, 4},
      b.data + columns.begin * b.column_stride * 4, to);
}

/// The usual case of `quads`, in which each step is four consecutive bytes of B.
template <class From>
void pack_whole_quads(const PanelLayout& layout, const Matrix& b, Span columns, int64_t width,
                      std::byte* to, int32_t* sums) {
  const int64_t depth = layout.steps * 4;
  const std::byte* from = b.data + columns.begin * b.column_stride;
  constexpr std::byte flip{std::is_signed_v<From> ? 0 : 128};
  if (columns.size() < width) std::fill_n(to, depth * width, flip);
  move_groups(layout.isa, {{layout.steps, 4, width * 4}, {columns.size(), b.column_stride, 4}, 4},
              from, to);
  if constexpr (flip != std::byte{0}) {
    std::for_each(to, to + depth * width, [](std::byte& weight) { weight ^= flip; });
  }
  for (int64_t n = 0; n < columns.size(); ++n) {
    const auto* column = reinterpret_cast<const From*>(from + n * b.column_stride);
    sums[n] = static_cast<int32_t>(std::accumulate(column, column + depth, 0) -
                                   depth * b.element->zero_point());
  }
}

template <class From, class To>
void pack_integers(const PanelLayout& layout, const Matrix& b, Span columns, int64_t width, To* to,
                   int32_t* sums) {
  constexpr int64_t group = 4 / sizeof(To);
  const int64_t length = layout.run_length;
  const int64_t stride = b.depth_stride;
  std::fill_n(to, layout.steps * width * group, To{0});
  for (int64_t n = 0; n < columns.size(); ++n) {
    const int32_t zero = b.element->zero_point(b.first_channel + columns.begin + n);
    const int32_t offset = group == 4 ? quad_offset(b.element->dtype) : zero;
    const From* from =
        reinterpret_cast<const From*>(b.data) + (columns.begin + n) * b.column_stride;
    To* at = to + n * group;
    int64_t sum = 0;
    const auto copy = [&](int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        sum += from[i * stride];
        at[i] = static_cast<To>(from[i * stride] - offset);
      }
      from += count * stride;
      at += width * group;
    };
    for (int64_t run = 0; run < layout.runs; ++run) {
      for (int64_t step = 0; step < length / group; ++step) copy(group);
      if (length % group != 0) copy(length % group);
    }
    sums[n] = static_cast<int32_t>(sum - layout.runs * length * zero);
  }
}

template <class To>
void pack_integers(const PanelLayout& layout, const Matrix& b, Span columns, int64_t width,
                   std::byte* to, int32_t* sums) {
  const auto pack =
      b.element->dtype == DType::int8 ? pack_integers<int8_t, To> : pack_integers<uint8_t, To>;
  pack(layout, b, columns, width, reinterpret_cast<To*>(to), sums);
}

}  // namespace

const DotKernels& dot_kernels([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  return isa == Isa::avx512 ? kernels_for<DotKernels, Isa::avx512>()
                            : kernels_for<DotKernels, Isa::avx2>();
#else
  unsupported("this build has no 8-bit dot product kernels");
#endif
}

PanelLayout::PanelLayout(Arithmetic arithmetic, Target target, int64_t runs, int64_t run_length,
                         int64_t columns)
    : arithmetic(arithmetic),
      isa(target.isa),
      runs(runs),
      run_length(run_length),
      columns(columns),
      steps_in_run(ceil_div(run_length, elements_in_step(arithmetic))),
      steps(runs * steps_in_run),
      padded_columns(round_up(columns, target.lanes())),
      multiply(kernel_for(arithmetic, target.isa)) {
  const int64_t vectors = padded_columns / target.lanes();
  const int64_t count = ceil_div(vectors, kernels<ProductKernels>(target.isa).panel_vectors);
  for (int64_t panel = 0; panel < count; ++panel)
    starts.push_back(ceil_div(vectors * panel, count) * target.lanes());
  starts.push_back(columns);
}

std::vector<int32_t> PanelLayout::step_offsets(const std::vector<int64_t>& run_offsets) const {
  std::vector<int32_t> offsets(steps);
  int32_t* next = offsets.data();
  for (const int64_t run : run_offsets) {
    for (int64_t step = 0; step < steps_in_run; ++step)
      *next++ = static_cast<int32_t>(run + step * 4);
  }
  return offsets;
}

void pack_panel(const PanelLayout& layout, int64_t panel, const Matrix& b, std::byte* to,
                int32_t* sums) {
  const Span columns = layout.columns_of(panel);
  const int64_t width = layout.width_of(panel);
  switch (layout.arithmetic) {
    case Arithmetic::floats: return pack_floats(layout, b, columns, width, to);
    case Arithmetic::quads:
      if (b.depth_stride != 1 || layout.run_length % 4 != 0) {
        return pack_integers<int8_t>(layout, b, columns, width, to, sums);
      }
      return (b.element->dtype == DType::int8
                  ? pack_whole_quads<int8_t>
                  : pack_whole_quads<uint8_t>)(layout, b, columns, width, to, sums);
    default: return pack_integers<int16_t>(layout, b, columns, width, to, sums);
  }
}

std::vector<int32_t> even_offsets(int64_t count, int64_t stride) {
  std::vector<int32_t> offsets(count);
  for (int64_t i = 0; i < count; ++i) offsets[i] = static_cast<int32_t>(i * stride);
  return offsets;
}

}  // namespace falconet::cpu
