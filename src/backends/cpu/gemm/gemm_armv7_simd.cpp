// The GEMM microkernels for 32-bit Arm. Their inner loops load 8 bytes from each row of A, and
// multiply vectors of B by one lane of those at a time.
//
// A tile is four rows by two vectors, which is 8 of the 16 registers. Only the first four can
// supply a 16-bit lane, so a taller tile would leave too few for B.

#include "backends/cpu/gemm/tile_simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

// The instructions that Armv7Loop can use. `load_k_steps` loads 8 bytes of a row, and `load_k_step`
// one element. `apply` adds one `lane` of those times a k-step of B to a row's sums.

struct Vmla {
  using Element = float;
  using Lane = float;
  static constexpr int column_multiple = 4;

  static HWY_INLINE float32x2_t load_k_steps(const float* a) { return vld1_f32(a); }
  static HWY_INLINE float32x2_t load_k_step(const float* a) { return vld1_dup_f32(a); }

  template <int lane, int rows, int vectors>
  static HWY_INLINE void apply(Floats (&sums)[rows][vectors], const float32x2_t (&a)[rows],
                               const float*& b) {
    unroll<vectors>([&](int j) FALCONET_INLINE {
      const float32x4_t columns = vld1q_f32(std::exchange(b, b + 4));
      unroll<rows>([&](int i) FALCONET_INLINE {
        sums[i][j].raw = vmlaq_lane_f32(sums[i][j].raw, columns, a[i], lane);
      });
    });
  }
};

struct Vmlal {
  using Element = int16_t;
  using Lane = int32_t;
  static constexpr int column_multiple = 8;

  static HWY_INLINE int16x4_t load_k_steps(const int16_t* a) { return vld1_s16(a); }
  static HWY_INLINE int16x4_t load_k_step(const int16_t* a) { return vld1_dup_s16(a); }

  template <int lane, int rows, int vectors>
  static HWY_INLINE void apply(Ints (&sums)[rows][vectors], const int16x4_t (&a)[rows],
                               const int16_t*& b) {
    const int16x8_t columns = vld1q_s16(std::exchange(b, b + 8));
    unroll<vectors, rows>([&](int j, int i) FALCONET_INLINE {
      const int16x4_t half = j == 0 ? vget_low_s16(columns) : vget_high_s16(columns);
      sums[i][j].raw = vmlal_lane_s16(sums[i][j].raw, half, a[i], lane);
    });
  }
};

template <class Instruction>
struct Armv7Loop {
  using Element = typename Instruction::Element;
  using Lane = typename Instruction::Lane;
  static constexpr int k_step_bytes = sizeof(Element);
  static constexpr int column_multiple = Instruction::column_multiple;
  static constexpr int panel_vectors = 2;
  static constexpr int full_rows(int /*vectors*/) { return 4; }

  template <class Vec, int rows, int vectors>
  static HWY_INLINE void accumulate(Vec (&sums)[rows][vectors], const std::byte* (&a)[rows],
                                    const GemmArgs& args, const std::byte* /*prefetch*/) {
    constexpr int k_steps_in_load = 8 / k_step_bytes;
    const auto* b = reinterpret_cast<const Element*>(args.panel);
    // The counts are `int`, since an int64 would take two of the few general registers.
    const auto k_steps = static_cast<int>(args.k_steps);
    const auto segment = static_cast<int>(args.k_steps_per_segment);
    for (int k = 0; k < k_steps; k += segment) {
      const Element* next[rows];
      unroll<rows>([&](int i) FALCONET_INLINE {
        next[i] = reinterpret_cast<const Element*>(a[i] + args.k_offsets[k]);
      });
      const auto take = [&](auto count) FALCONET_INLINE {
        decltype(Instruction::load_k_step(b)) lanes_of[rows];
        unroll<rows>([&](int i) FALCONET_INLINE {
          const Element* from = std::exchange(next[i], next[i] + count);
          lanes_of[i] =
              count == 1 ? Instruction::load_k_step(from) : Instruction::load_k_steps(from);
        });
        unroll<count>([&](auto lane) FALCONET_INLINE {
          Instruction::template apply<lane>(sums, lanes_of, b);
        });
      };
      int left = std::min(segment, k_steps - k);
      for (; left >= k_steps_in_load; left -= k_steps_in_load) {
        // A Cortex-A8 has no prefetcher, and a Cortex-A9's is often off.
        __builtin_prefetch(reinterpret_cast<const std::byte*>(b) + 256);
        take(std::integral_constant<int, k_steps_in_load>());
      }
      for (; left > 0; --left) take(std::integral_constant<int, 1>());
    }
  }
};

constexpr BaselineGemmKernels baseline_gemm_kernels{microkernel_code<Armv7Loop<Vmla>>,
                                                    microkernel_code<Armv7Loop<Vmlal>>,
                                                    acc64_microkernel_code<Armv7Loop<Vmlal>>};

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const BaselineGemmKernels& kernels_for<BaselineGemmKernels, this_isa>() {
  return FALCONET_SIMD_ISA::baseline_gemm_kernels;
}

}  // namespace falconet::cpu
