#pragma once

// The kernel for float activations. It turns each vector of weights into float32 in a register, and
// multiplies every row of the tile by that.

#include "backends/cpu/compact/compact_tile_simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

/// `code_type` and `bits` are as in CompactLayout.
template <DType code_type, int bits>
struct FloatTiles {
  static constexpr int full_rows = has_32_registers ? 8 : 5;
  static constexpr int vectors = compact_panel_vectors;
  static constexpr bool is_quantised = code_type == DType::uint8;
  /// The codes that one pass of the innermost loop takes: a word of integers, or two floats.
  static constexpr int group = is_quantised ? 32 / bits : 2;

  /// Calls `use(k, j, weights)` for each code k of one group, and each vector j, with the zero
  /// points subtracted. A single row has little else to do, so only there is the loop unrolled.
  template <int rows, class Use>
  static HWY_INLINE void for_each_code(const std::byte* words, const Floats (&zeros)[vectors],
                                       const Use& use) {
    if constexpr (is_quantised) {
      Ints codes[vectors];
      unroll<vectors>([&](int64_t j) FALCONET_INLINE {
        codes[j] = hn::LoadU(di, reinterpret_cast<const int32_t*>(words) + j * lanes);
        if (stores_signed_codes(bits)) codes[j] ^= hn::Set(di, static_cast<int32_t>(0x80808080));
      });
      const auto next = [&](int64_t k) FALCONET_INLINE {
        unroll<vectors>([&](int j) FALCONET_INLINE {
          use(k, j, hn::ConvertTo(df, codes[j] & hn::Set(di, (1 << bits) - 1)) - zeros[j]);
          codes[j] = hn::ShiftRight<bits>(codes[j]);
        });
      };
      if constexpr (rows == 1) {
        unroll<group>(next);
      } else {
        for (int64_t k = 0; k < group; ++k) next(k);
      }
    } else {
      unroll<group, vectors>([&](int64_t k, int j) FALCONET_INLINE {
        use(k, j, load_as_floats<code_type>(words + (k * vectors + j) * lanes * bits / 8));
      });
    }
  }

  template <int rows>
  static HWY_NOINLINE void run(const CompactArgs& args, CompactTile& tile) {
    // A single row sums even and odd codes apart, so that it doesn't wait on each multiply-add, and
    // scales each block's sums. Taller tiles lack the registers, and scale the weights instead.
    constexpr int chains = rows == 1 ? 2 : rows;
    const CompactLayout& layout = *args.layout;
    const float* a[rows];
    unroll<rows>([&](int i) FALCONET_INLINE {
      a[i] = reinterpret_cast<const float*>(args.a + (tile.row + i) * args.a_stride);
      asm("" : "+r"(a[i]));
    });
    Floats sums[chains][vectors];
    Floats totals[1][vectors];
    unroll<chains, vectors>([&](int i, int j)
                                FALCONET_INLINE { sums[i][j] = totals[0][j] = hn::Zero(df); });

    const std::byte* words = tile.panel + layout.codes_at;
    PanelPrefetcher prefetcher = tile.prefetcher;
    for (int64_t at = 0, block = 0; at < layout.padded_depth; ++block) {
      Floats scales[vectors] = {hn::Set(df, 1), hn::Set(df, 1)};
      Floats zeros[vectors] = {hn::Zero(df), hn::Zero(df)};
      if constexpr (is_quantised) load_block(layout, tile.panel, block, scales, zeros);
      for (const int64_t end = std::min(at + layout.block, layout.padded_depth); at != end;) {
        do {
          for_each_code<rows>(words, zeros, [&](int64_t k, int j, Floats weights) FALCONET_INLINE {
            if constexpr (is_quantised && rows > 1) weights *= scales[j];
            unroll<rows>([&](int i) FALCONET_INLINE {
              Floats& sum = sums[rows == 1 ? k % 2 : i][j];
              sum = hn::MulAdd(hn::Set(df, a[i][at + k]), weights, sum);
            });
          });
          words += compact_columns * group * bits / 8;
        } while ((at += group) % compact_unit != 0);
        prefetcher.advance_by_unit<bits>();
      }
      if constexpr (rows == 1) {
        unroll<vectors>([&](int j) FALCONET_INLINE {
          totals[0][j] = hn::MulAdd(sums[0][j] + sums[1][j], scales[j], totals[0][j]);
          sums[0][j] = sums[1][j] = hn::Zero(df);
        });
      }
    }
    tile.prefetcher = prefetcher;
    if constexpr (rows == 1) {
      store_tile(totals, args, tile);
    } else {
      store_tile(sums, args, tile);
    }
  }

  /// `zeros` must start as 0. They become the stored code that stands for zero.
  static HWY_INLINE void load_block(const CompactLayout& layout, const std::byte* panel,
                                    int64_t block, Floats (&scales)[vectors],
                                    Floats (&zeros)[vectors]) {
    load_parameters(layout.scale_type, panel + layout.scales_at + block * layout.block_scale_bytes,
                    scales);
    if (layout.has_zero_points) {
      load_parameters(layout.zero_type, panel + layout.zeros_at + block * layout.block_zero_bytes,
                      zeros);
    }
    unroll<vectors>([&](int j) FALCONET_INLINE { zeros[j] += hn::Set(df, 1 << (bits - 1)); });
  }
};

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
