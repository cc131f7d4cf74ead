#pragma once

// x86's inner loop of a product. Each step broadcasts four bytes of each row of A, and multiplies
// them into vectors of four-byte groups of B. `Dot` supplies the multiply-add:
//
//   using Lane = float or int32_t;
//   static Vec add_product(Vec sum, Vec a, Vec b);

#include "backends/cpu/simd/product.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

template <class Dot>
struct BroadcastLoop {
  using Lane = typename Dot::Lane;
  static constexpr int step_bytes = 4;
  static constexpr int column_multiple = lanes;
  static constexpr int panel_vectors = this_isa == Isa::avx512 ? 4 : 2;
  static constexpr int full_rows(int vectors) { return vectors == panel_vectors ? 6 : 8; }

  template <class Vec, int rows, int vectors>
  static HWY_INLINE void accumulate(Vec (&sums)[rows][vectors], const std::byte* (&a)[rows],
                                    const Product& p, const std::byte* upcoming) {
    const hn::ScalableTag<Lane> d;
    const auto* b = reinterpret_cast<const Lane*>(p.panel);
    const auto step = [&](int64_t at, const std::byte* fetched) FALCONET_INLINE {
      Vec columns[vectors];
      unroll<vectors>([&](int j) FALCONET_INLINE { columns[j] = hn::LoadU(d, b + j * lanes); });
      if constexpr (vectors > 1) __builtin_prefetch(fetched, 0, 2);
      unroll<rows>([&](int i) FALCONET_INLINE {
        Lane group;
        std::memcpy(&group, a[i] + at, sizeof group);
        const Vec repeated = hn::Set(d, group);
        unroll<vectors>([&](int j) FALCONET_INLINE {
          sums[i][j] = Dot::add_product(sums[i][j], repeated, columns[j]);
        });
      });
      b += vectors * lanes;
    };
    // AVX2's steps are so short that each instruction around them counts. Within a run they need no
    // table, and each is one line of B, so what is fetched keeps its distance from that.
    if constexpr (this_isa == Isa::avx2 && vectors == 2) {
      intptr_t distance = reinterpret_cast<intptr_t>(upcoming) - reinterpret_cast<intptr_t>(b);
      asm("" : "+r"(distance));
      for (int64_t first = 0; first < p.steps; first += p.steps_in_run) {
        int64_t at = p.step_offsets[first];
        const int64_t end = at + std::min(p.steps_in_run, p.steps - first) * step_bytes;
        do {
          asm("" : "+r"(b), "+r"(at));
          step(at, reinterpret_cast<const std::byte*>(b) + distance);
        } while ((at += step_bytes) != end);
      }
    } else {
      const int32_t* offset = p.step_offsets;
      const int32_t* const end = offset + p.steps;
      do {
        step(*offset, std::exchange(upcoming, upcoming + 64));
      } while (++offset != end);
    }
  }
};

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
