// Int8 activations times compact weights, on x86 without VNNI.
//
// `pmaddubsw` adds pairs of products into int16, and saturates. With codes of at most 4 bits even a
// whole unit's sum fits, so it is exact. An 8-bit code is multiplied as two 4-bit halves.

#include "backends/cpu/compact/integer_tiles_simd.hpp"
#include "backends/cpu/simd/pair_products.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

struct CompactPairDot : SumsInOrder {
  static constexpr int full_rows = 4;

  template <int bits, int rows>
  static HWY_INLINE void add_unit(Ints (&sums)[rows][compact_panel_vectors],
                                  const int8_t* (&a)[rows], int64_t at, const std::byte* words) {
    unroll<bits == 8 ? 2 : 1>([&](auto half) FALCONET_INLINE {
      Int16s pairs[rows][compact_panel_vectors];
      unroll<4>([&](auto k_step) FALCONET_INLINE {
        Ints codes[compact_panel_vectors];
        unroll<compact_panel_vectors>([&](int j) FALCONET_INLINE {
          codes[j] = k_step_weights<bits, k_step>(words, j);
          if constexpr (bits == 8) codes[j] = bit_field_of<4, 4 * half>(codes[j]);
        });
        unroll<rows>([&](int i) FALCONET_INLINE {
          const Ints activations = repeated_k_step(a[i] + at + 4 * k_step);
          unroll<compact_panel_vectors>([&](int j) FALCONET_INLINE {
            const Int16s products = pair_products(codes[j], activations);
            pairs[i][j] = k_step == 0 ? products : pairs[i][j] + products;
            keep_in_register(pairs[i][j]);
          });
        });
      });
      unroll<rows, compact_panel_vectors>([&](int i, int j) FALCONET_INLINE {
        sums[i][j] += pair_sums(pairs[i][j], half == 0 ? 1 : 16);
      });
      // Otherwise the second half would share the first one's loads, and spill them.
      if constexpr (bits == 8) asm("" : "+r"(words), "+r"(at));
    });
  }
};

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const BaselineCompactKernels& kernels_for<BaselineCompactKernels, this_isa>() {
  namespace here = FALCONET_SIMD_ISA;
  static constexpr BaselineCompactKernels table{here::multiply_integers<here::CompactPairDot>};
  return table;
}

}  // namespace falconet::cpu
