// Int8 activations times compact weights, on AArch64. Each unit of a row is loaded as one vector.

#include "backends/cpu/compact/integer_tiles_simd.hpp"
#include "backends/cpu/simd/floating.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

struct SdotByLane {
  static constexpr int full_rows = 6;

  template <int lane>
  static HWY_INLINE int32x4_t add(int32x4_t sum, int32x4_t codes, int8x16_t unit) {
    asm(FALCONET_ARM_EXTENDED "sdot %0.4s, %1.16b, %2.4b[%c3]"
        : "+w"(sum)
        : "w"(codes), "w"(unit), "i"(lane));
    return sum;
  }
};

/// For CPUs without SDOT. Two products of bytes can overflow int16, so they are widened first.
struct SmullByLane {
  static constexpr int full_rows = 4;

  template <int lane>
  static HWY_INLINE int32x4_t add(int32x4_t sum, int32x4_t codes, int8x16_t unit) {
    const int8x16_t a = vreinterpretq_s8_s32(vdupq_laneq_s32(vreinterpretq_s32_s8(unit), lane));
    const int8x16_t b = vreinterpretq_s8_s32(codes);
    const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)));
    return vaddq_s32(sum, vpaddq_s32(low, vpaddlq_s16(vmull_high_s8(a, b))));
  }
};

template <class Instruction>
struct CompactLaneDot : SumsInOrder {
  static constexpr int full_rows = Instruction::full_rows;

  template <int bits, int rows>
  static HWY_INLINE void add_unit(Ints (&sums)[rows][compact_panel_vectors],
                                  const int8_t* (&a)[rows], int64_t at, const std::byte* words) {
    int8x16_t units[rows];
    unroll<rows>([&](int i) FALCONET_INLINE { units[i] = vld1q_s8(a[i] + at); });
    unroll<4, compact_panel_vectors>([&](auto k_step, int j) FALCONET_INLINE {
      const Ints codes = k_step_weights<bits, k_step>(words, j);
      unroll<rows>([&](int i) FALCONET_INLINE {
        sums[i][j].raw = Instruction::template add<k_step>(sums[i][j].raw, codes.raw, units[i]);
      });
    });
  }
};

/// SMMLA multiplies two rows of eight bytes by two columns of eight, into a 2 x 2 block of sums. So
/// the sums of two rows are kept as the blocks of columns 0 and 1, and of columns 2 and 3. A single
/// row uses SDOT.
struct CompactI8mmDot {
  static constexpr int full_rows = 8;

  static HWY_INLINE void add_matrix_product(Ints& sum, int8x16_t rows, int32x4_t columns) {
    asm(FALCONET_ARM_EXTENDED "smmla %0.4s, %1.16b, %2.16b"
        : "+w"(sum.raw)
        : "w"(rows), "w"(columns));
  }

  template <int rows>
  static HWY_INLINE void reorder(Ints (&sums)[rows][compact_panel_vectors]) {
    if constexpr (rows > 1) {
      unroll<rows / 2, compact_panel_vectors>([&](int pair, int j) FALCONET_INLINE {
        const int64x2_t upper = vreinterpretq_s64_s32(sums[2 * pair][j].raw);
        const int64x2_t lower = vreinterpretq_s64_s32(sums[2 * pair + 1][j].raw);
        sums[2 * pair][j].raw = vreinterpretq_s32_s64(vzip1q_s64(upper, lower));
        sums[2 * pair + 1][j].raw = vreinterpretq_s32_s64(vzip2q_s64(upper, lower));
      });
    }
  }

  template <int bits, int rows>
  static HWY_INLINE void add_unit(Ints (&sums)[rows][compact_panel_vectors],
                                  const int8_t* (&a)[rows], int64_t at, const std::byte* words) {
    if constexpr (rows == 1) {
      CompactLaneDot<SdotByLane>::add_unit<bits>(sums, a, at, words);
    } else {
      unroll<2>([&](auto half) FALCONET_INLINE {
        int8x16_t pairs[rows / 2];
        unroll<rows / 2>([&](int pair) FALCONET_INLINE {
          pairs[pair] = vcombine_s8(vld1_s8(a[2 * pair] + at + 8 * half),
                                    vld1_s8(a[2 * pair + 1] + at + 8 * half));
        });
        unroll<compact_panel_vectors>([&](int j) FALCONET_INLINE {
          const int32x4_t first = k_step_weights<bits, 2 * half>(words, j).raw;
          const int32x4_t second = k_step_weights<bits, 2 * half + 1>(words, j).raw;
          const int32x4_t columns[] = {vzip1q_s32(first, second), vzip2q_s32(first, second)};
          unroll<rows>([&](int i) FALCONET_INLINE {
            add_matrix_product(sums[i][j], pairs[i / 2], columns[i % 2]);
          });
        });
      });
    }
  }
};

constexpr BaselineCompactKernels baseline_compact_kernels{
    multiply_integers<CompactLaneDot<SmullByLane>>};
constexpr ArmCompactKernels arm_compact_kernels{multiply_integers<CompactLaneDot<SdotByLane>>,
                                                multiply_integers<CompactI8mmDot>};

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const BaselineCompactKernels& kernels_for<BaselineCompactKernels, this_isa>() {
  return FALCONET_SIMD_ISA::baseline_compact_kernels;
}

template <>
const ArmCompactKernels& kernels_for<ArmCompactKernels, this_isa>() {
  return FALCONET_SIMD_ISA::arm_compact_kernels;
}

}  // namespace falconet::cpu
