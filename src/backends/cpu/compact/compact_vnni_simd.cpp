// Int8 activations times compact weights, with AVX-VNNI and AVX-512 VNNI.

#include "backends/cpu/compact/integer_tiles_simd.hpp"
#include "backends/cpu/simd/vnni.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

struct CompactVnniDot : SumsInOrder {
  static constexpr int full_rows = this_isa == Isa::avx512 ? 6 : 5;

  template <int bits, int rows>
  static HWY_INLINE void add_unit(Ints (&sums)[rows][compact_panel_vectors],
                                  const int8_t* (&a)[rows], int64_t at, const std::byte* words) {
    unroll<4>([&](auto k_step) FALCONET_INLINE {
      const Ints left = k_step_weights<bits, k_step>(words, 0);
      const Ints right = k_step_weights<bits, k_step>(words, 1);
      unroll<rows>([&](int i) FALCONET_INLINE {
        const Ints activations = repeated_k_step(a[i] + at + 4 * k_step);
        sums[i][0] = add_dot_products(sums[i][0], left, activations);
        sums[i][1] = add_dot_products(sums[i][1], right, activations);
      });
    });
  }
};

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const VnniCompactKernels& kernels_for<VnniCompactKernels, this_isa>() {
  namespace here = FALCONET_SIMD_ISA;
  static constexpr VnniCompactKernels table{here::multiply_integers<here::CompactVnniDot>};
  return table;
}

}  // namespace falconet::cpu
