// Int8 activations times compact weights, on a processor that has no kernel of its own.

#include "backends/cpu/compact/integer_tiles_simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

struct CompactGenericDot : SumsInOrder {
  static constexpr int full_rows = 2;

  template <int bits, int rows>
  static HWY_INLINE void add_unit(Ints (&sums)[rows][compact_panel_vectors],
                                  const int8_t* (&a)[rows], int64_t at, const std::byte* words) {
    unroll<4, compact_panel_vectors>([&](auto k_step, int j) FALCONET_INLINE {
      const Ints codes = k_step_weights<bits, k_step>(words, j);
      unroll<4, rows>([&](auto byte, int i) FALCONET_INLINE {
        sums[i][j] += signed_field<8, byte>(codes) * hn::Set(di, a[i][at + 4 * k_step + byte]);
      });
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
  static constexpr BaselineCompactKernels table{here::multiply_integers<here::CompactGenericDot>};
  return table;
}

}  // namespace falconet::cpu
