#pragma once

// The inner loop of the x86 and the generic microkernels. Each k-step broadcasts four bytes from
// each row of A, and multiplies them by vectors that hold four bytes from each column of B.
// `Instruction` supplies the arithmetic:
//
//   using Lane = ...;  // The accumulators' type: float or int32_t.
//   static Vec multiply_add(Vec sum, Vec a, Vec b);
//
// If `widens_b`, a column of B has two int8 for each k-step, which become int16 as they are loaded.

#include "backends/cpu/gemm/tile_simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

struct F32MultiplyAdd {
  using Lane = float;
  static HWY_INLINE Floats multiply_add(Floats sum, Floats a, Floats b) {
    return hn::MulAdd(a, b, sum);
  }
};

template <class Instruction, bool widens_b = false>
struct BroadcastLoop {
  using Lane = typename Instruction::Lane;
  static constexpr int k_step_bytes = 4;
  static constexpr int column_multiple = lanes;
  static constexpr int panel_vectors = this_isa == Isa::avx512 ? 4 : 2;
  static constexpr int full_rows(int vectors) { return vectors == panel_vectors ? 6 : 8; }

  static constexpr int b_vector_bytes = lanes * (widens_b ? 2 : 4);

  static HWY_INLINE auto load_columns(const std::byte* b) {
    if constexpr (widens_b) {
      const hn::Rebind<int8_t, decltype(d16)> narrow;
      return hn::BitCast(di,
                         hn::PromoteTo(d16, hn::LoadU(narrow, reinterpret_cast<const int8_t*>(b))));
    } else {
      return hn::LoadU(hn::ScalableTag<Lane>(), reinterpret_cast<const Lane*>(b));
    }
  }

  template <class Vec, int rows, int vectors>
  static HWY_INLINE void accumulate(Vec (&sums)[rows][vectors], const std::byte* (&a)[rows],
                                    const GemmArgs& args, const std::byte* prefetch) {
    const hn::ScalableTag<Lane> d;
    const std::byte* b = args.panel;
    const auto k_step = [&](int64_t at, const std::byte* prefetched) FALCONET_INLINE {
      Vec columns[vectors];
      unroll<vectors>([&](int j)
                          FALCONET_INLINE { columns[j] = load_columns(b + j * b_vector_bytes); });
      if constexpr (vectors > 1) __builtin_prefetch(prefetched, 0, 2);
      unroll<rows>([&](int i) FALCONET_INLINE {
        Lane group;
        std::memcpy(&group, a[i] + at, sizeof group);
        const Vec repeated = hn::Set(d, group);
        unroll<vectors>([&](int j) FALCONET_INLINE {
          sums[i][j] = Instruction::multiply_add(sums[i][j], repeated, columns[j]);
        });
      });
      b += vectors * b_vector_bytes;
    };
    // An AVX2 k-step is so short that each instruction around it counts. Within a segment, the
    // k-steps need no table of offsets. Each also reads at most one cache line of B, so the
    // prefetch can keep a fixed distance from B's pointer, and needs none of its own.
    if constexpr (this_isa == Isa::avx2 && vectors == 2) {
      intptr_t distance = reinterpret_cast<intptr_t>(prefetch) - reinterpret_cast<intptr_t>(b);
      asm("" : "+r"(distance));
      for (int64_t first = 0; first < args.k_steps; first += args.k_steps_per_segment) {
        int64_t at = args.k_offsets[first];
        const int64_t end =
            at + std::min(args.k_steps_per_segment, args.k_steps - first) * k_step_bytes;
        do {
          asm("" : "+r"(b), "+r"(at));
          k_step(at, b + distance);
        } while ((at += k_step_bytes) != end);
      }
    } else {
      const int32_t* offset = args.k_offsets;
      const int32_t* const end = offset + args.k_steps;
      do {
        k_step(*offset, std::exchange(prefetch, prefetch + 64));
      } while (++offset != end);
    }
  }
};

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
