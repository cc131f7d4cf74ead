#pragma once

// Loops that are unrolled by templates, so that their indices are compile-time constants.

#include <utility>

#include "backends/cpu/simd/vector.hpp"

/// For a lambda that has to be inlined into a kernel.
#define FALCONET_INLINE HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

template <class F, int... i>
HWY_INLINE void unroll_each(const F& f, std::integer_sequence<int, i...> /*indices*/) {
  (f(std::integral_constant<int, i>()), ...);
}

/// Calls f(0), ... f(count - 1) with no loop. An unroll pragma takes effect too late for g++ to
/// keep a large array of vectors wholly in registers.
template <int count, class F>
HWY_INLINE void unroll(const F& f) {
  unroll_each(f, std::make_integer_sequence<int, count>());
}

/// Calls f(i, j) for each row i and column j.
template <int rows, int columns, class F>
HWY_INLINE void unroll(const F& f) {
  unroll<rows * columns>([&](auto n) FALCONET_INLINE {
    f(std::integral_constant<int, n / columns>(), std::integral_constant<int, n % columns>());
  });
}

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
