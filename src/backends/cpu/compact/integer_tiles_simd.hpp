#pragma once

// The kernel for int8 activations, around the instructions that a `Dot` supplies:
//
//   static constexpr int full_rows;  // The height of a full tile.
//
//   // Adds one unit's dot products. `a[i] + at` is that unit of row i, and `words` its weights.
//   template <int bits, int rows>
//   static void add_unit(Ints (&sums)[rows][2], const int8_t* (&a)[rows], int64_t at,
//                        const std::byte* words);
//
//   // Converts sums to the order in which `add_unit` keeps them, or back.
//   template <int rows> static void reorder(Ints (&sums)[rows][2]);
//
// A unit is four k-steps, each of which multiplies four bytes of a row by four bytes in each lane.
// A block's products are summed exactly in int32, and then scaled and added up in float32.

#include "backends/cpu/compact/compact_tile_simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

/// The codes in bits [shift, shift + bits) of each byte.
template <int bits, int shift>
HWY_INLINE Ints bit_field_of(Ints words) {
  if constexpr (bits == 8) return words;
  const hn::ScalableTag<uint8_t> bytes;
#if HWY_ARCH_X86_64
  // x86 can't shift bytes, but the mask drops what a wider shift brings in.
  const Ints shifted = shift == 0 ? words : hn::ShiftRight<shift>(words);
#else
  const Ints shifted = hn::BitCast(di, hn::ShiftRight<shift>(hn::BitCast(bytes, words)));
  if constexpr (shift + bits == 8) return shifted;
#endif
  return shifted & hn::BitCast(di, hn::Set(bytes, (1 << bits) - 1));
}

/// The weights of one k-step of a unit, for vector `j` of the panel, with a code in each byte.
template <int bits, int k_step>
HWY_INLINE Ints k_step_weights(const std::byte* words, int j) {
  constexpr int per_byte = 8 / bits;
  const int64_t at = k_step / per_byte * compact_columns + j * lanes;
  return bit_field_of<bits, k_step % per_byte * bits>(
      hn::LoadU(di, reinterpret_cast<const int32_t*>(words) + at));
}

/// Four activations, repeated in every lane.
HWY_INLINE Ints repeated_k_step(const int8_t* a) {
  int32_t group = 0;
  std::memcpy(&group, a, sizeof group);
  return hn::Set(di, group);
}

struct SumsInOrder {
  template <int rows>
  static HWY_INLINE void reorder(Ints (& /*sums*/)[rows][compact_panel_vectors]) {}
};

template <class Dot, int bits>
struct IntegerTiles {
  static constexpr int full_rows = Dot::full_rows;
  static constexpr int vectors = compact_panel_vectors;

  template <int rows>
  static HWY_NOINLINE void run(const CompactArgs& args, CompactTile& tile) {
    const CompactLayout& layout = *args.layout;
    const int8_t* a[rows];
    Floats totals[rows][vectors];
    int64_t block_at = layout.padded_depth;
    const auto block_of = [&](int i) FALCONET_INLINE -> const RoundedBlock& {
      return *reinterpret_cast<const RoundedBlock*>(a[i] + block_at);
    };
    unroll<rows>([&](int i) FALCONET_INLINE {
      a[i] = reinterpret_cast<const int8_t*>(args.a + (tile.row + i) * args.a_stride);
      // This hides how the pointer was made. Otherwise the compiler recomputes it at every k-step.
      asm("" : "+r"(a[i]));
      // Only a whole row is ever shifted, so the shift multiplies each column's whole sum.
      const Floats offset = hn::Set(df, block_of(i).shift * block_of(i).step);
      unroll<vectors>([&](int64_t j) FALCONET_INLINE {
        totals[i][j] = offset * load_as_floats<DType::float32>(tile.panel + j * lanes * 4);
      });
    });

    const std::byte* words = tile.panel + layout.codes_at;
    const std::byte* scales = tile.panel + layout.scales_at;
    PanelPrefetcher prefetcher = tile.prefetcher;
    for (int64_t at = 0, block = 0; at < layout.padded_depth; ++block) {
      Ints sums[rows][vectors];
      unroll<rows, vectors>([&](int i, int j)
                                FALCONET_INLINE { sums[i][j] = hn::Set(di, block_of(i).start); });
      Dot::reorder(sums);
      const int64_t end = std::min(at + layout.block, layout.padded_depth);
      do {
        Dot::template add_unit<bits>(sums, a, at, words);
        prefetcher.advance_by_unit<bits>();
        words += compact_columns * compact_unit * bits / 8;
      } while ((at += compact_unit) != end);
      Dot::reorder(sums);

      Floats dots[rows][vectors];
      Floats parameters[vectors];
      unroll<rows, vectors>([&](int i, int j)
                                FALCONET_INLINE { dots[i][j] = hn::ConvertTo(df, sums[i][j]); });
      if (layout.has_zero_points) {
        const std::byte* zeros = tile.panel + layout.zeros_at + block * layout.block_zero_bytes;
        load_parameters(layout.zero_type, zeros, parameters);
        unroll<rows, vectors>([&](int i, int j) FALCONET_INLINE {
          dots[i][j] = hn::NegMulAdd(parameters[j], hn::Set(df, block_of(i).sum), dots[i][j]);
        });
      }
      load_parameters(layout.scale_type, scales, parameters);
      unroll<rows, vectors>([&](int i, int j) FALCONET_INLINE {
        const Floats scale = parameters[j] * hn::Set(df, block_of(i).step);
        totals[i][j] = hn::MulAdd(dots[i][j], scale, totals[i][j]);
      });
      scales += layout.block_scale_bytes;
      block_at += sizeof(RoundedBlock);
    }
    tile.prefetcher = prefetcher;
    store_tile(totals, args, tile);
  }
};

template <class Dot>
void multiply_integers(const CompactArgs& args) {
  if (args.layout->bits == 2) return multiply_by_tiles<IntegerTiles<Dot, 2>>(args);
  if (args.layout->bits == 4) return multiply_by_tiles<IntegerTiles<Dot, 4>>(args);
  multiply_by_tiles<IntegerTiles<Dot, 8>>(args);
}

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
