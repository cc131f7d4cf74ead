#pragma once

// What the float and the integer kernels share: reading a panel's parameters, prefetching, storing
// results, and covering the rows with register tiles. A tile is some rows by one panel.

#include "backends/cpu/compact/compact_kernels.hpp"
#include "backends/cpu/simd/float16.hpp"
#include "backends/cpu/simd/unroll.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

constexpr int compact_columns = compact_panel_vectors * lanes;

/// Loads a vector of float32, float16, bfloat16 or int8, and widens it to float32.
template <DType dtype>
HWY_INLINE Floats load_as_floats(const std::byte* from) {
  const auto* halves = reinterpret_cast<const uint16_t*>(from);
  if constexpr (dtype == DType::float32) {
    return hn::LoadU(df, reinterpret_cast<const float*>(from));
  } else if constexpr (dtype == DType::int8) {
    return hn::ConvertTo(df, load_widened(reinterpret_cast<const int8_t*>(from)));
  } else if constexpr (dtype == DType::bfloat16) {
    return hn::BitCast(df, hn::ShiftLeft<16>(load_widened(halves)));
  } else {
    return from_fp16(hn::LoadU(dh, halves));
  }
}

/// Loads one block's scales or zero points.
HWY_INLINE void load_parameters(DType dtype, const std::byte* from,
                                Floats (&to)[compact_panel_vectors]) {
  const auto load_all = [&](auto type, int64_t size) FALCONET_INLINE {
    unroll<compact_panel_vectors>([&](int j) FALCONET_INLINE {
      to[j] = load_as_floats<decltype(type)::value>(from + size * j * lanes);
    });
  };
  if (dtype == DType::bfloat16) {
    load_all(std::integral_constant<DType, DType::bfloat16>(), 2);
  } else if (dtype == DType::float16) {
    load_all(std::integral_constant<DType, DType::float16>(), 2);
  } else if (dtype == DType::float32) {
    load_all(std::integral_constant<DType, DType::float32>(), 4);
  } else {
    load_all(std::integral_constant<DType, DType::int8>(), 1);
  }
}

/// Fetches a later panel while the tiles of one panel run, at a pace that spreads that over all of
/// them.
struct PanelPrefetcher {
  const std::byte* next;
  int64_t step;

  /// Enough for one tile alone to cover a panel, whose units of codes have `bits` bits each.
  static constexpr int lines_per_unit(int bits) { return compact_columns * bits / 32 + 1; }

  template <int bits>
  HWY_INLINE void advance_by_unit() {
    unroll<lines_per_unit(bits)>([&](int) FALCONET_INLINE {
      __builtin_prefetch(next, 0, 2);
      next += step;
    });
  }
};

/// Where a tile lies.
struct CompactTile {
  const std::byte* panel;
  int64_t row;
  int64_t column;
  PanelPrefetcher prefetcher;
};

template <int rows>
HWY_INLINE void store_tile(const Floats (&totals)[rows][compact_panel_vectors],
                           const CompactArgs& args, const CompactTile& tile) {
  unroll<compact_panel_vectors>([&](int j) FALCONET_INLINE {
    const int64_t column = tile.column + int64_t{j} * lanes;
    const int64_t count = std::min<int64_t>(args.columns - column, lanes);
    if (count <= 0) return;
    const Floats bias =
        args.bias != nullptr ? load_tail(df, args.bias + column, count) : hn::Zero(df);
    const Floats low = hn::Set(df, args.low);
    const Floats high = hn::Set(df, args.high);
    unroll<rows>([&](int i) FALCONET_INLINE {
      Floats y = totals[i][j] + bias;
      if (args.residual != nullptr) {
        const std::byte* residual = args.residual + (tile.row + i) * args.residual_stride;
        y += load_tail(df, reinterpret_cast<const float*>(residual) + column, count);
      }
      std::byte* out = args.out + (tile.row + i) * args.out_stride;
      store_tail(clamped(y, low, high), df, reinterpret_cast<float*>(out) + column, count);
    });
  });
}

/// Multiplies by each panel in turn. `Tiles::run<rows>(args, tile)` computes one tile and advances
/// its prefetcher, for `Tiles::full_rows` rows and for 4, 2 and 1.
template <class Tiles>
void multiply_by_tiles(const CompactArgs& args) {
  constexpr int full = Tiles::full_rows;
  const CompactLayout& layout = *args.layout;
  const int64_t prefetches = ceil_div(args.rows, full) * layout.padded_depth / compact_unit *
                             PanelPrefetcher::lines_per_unit(layout.bits);
  const int64_t step = ceil_div(layout.panel_bytes, prefetches);
  CompactTile tile{args.panels, 0, 0, {}};
  for (; tile.column < args.columns;
       tile.column += compact_columns, tile.panel += layout.panel_bytes) {
    tile.prefetcher = {tile.panel + layout.panel_bytes, step};
    const auto cover = [&](auto rows) FALCONET_INLINE {
      for (; tile.row + rows <= args.rows; tile.row += rows) Tiles::template run<rows>(args, tile);
    };
    tile.row = 0;
    cover(std::integral_constant<int, full>());
    if constexpr (full > 5) cover(std::integral_constant<int, 4>());
    if constexpr (full > 2) cover(std::integral_constant<int, 2>());
    cover(std::integral_constant<int, 1>());
  }
}

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
