// Int8 activations times compact weights, on 32-bit Arm.

#include "backends/cpu/compact/integer_tiles_simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

/// Two products of bytes can overflow int16, so they are widened as they are added. That leaves two
/// partial sums for each column, which are joined once in a unit.
struct CompactArmv7Dot : SumsInOrder {
  static constexpr int full_rows = 2;

  template <int bits, int rows>
  static HWY_INLINE void add_unit(Ints (&sums)[rows][compact_panel_vectors],
                                  const int8_t* (&a)[rows], int64_t at, const std::byte* words) {
    unroll<compact_panel_vectors>([&](int j) FALCONET_INLINE {
      int32x4_t low[rows] = {};
      int32x4_t high[rows] = {};
      unroll<4>([&](auto k_step) FALCONET_INLINE {
        const int8x16_t codes = vreinterpretq_s8_s32(k_step_weights<bits, k_step>(words, j).raw);
        unroll<rows>([&](int i) FALCONET_INLINE {
          const int32x2_t half = vreinterpret_s32_s8(vld1_s8(a[i] + at + k_step / 2 * 8));
          constexpr int lane = decltype(k_step)::value % 2;
          const int8x8_t activations = vreinterpret_s8_s32(vdup_lane_s32(half, lane));
          low[i] = vpadalq_s16(low[i], vmull_s8(activations, vget_low_s8(codes)));
          high[i] = vpadalq_s16(high[i], vmull_s8(activations, vget_high_s8(codes)));
        });
      });
      unroll<rows>([&](int i) FALCONET_INLINE {
        sums[i][j] += Ints(vcombine_s32(vpadd_s32(vget_low_s32(low[i]), vget_high_s32(low[i])),
                                        vpadd_s32(vget_low_s32(high[i]), vget_high_s32(high[i]))));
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
  static constexpr BaselineCompactKernels table{here::multiply_integers<here::CompactArmv7Dot>};
  return table;
}

}  // namespace falconet::cpu
