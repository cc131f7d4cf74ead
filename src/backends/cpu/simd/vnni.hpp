#pragma once

// The one VNNI instruction that the kernels use. tests/vnni replaces this header by an emulation.

#include "backends/cpu/simd/vector.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

/// Adds to each lane the four products of its uint8 in `a` and its int8 in `b`, without saturating.
///
/// Written as assembly, since g++ 12 copies the sum around each use of the intrinsic, and so that
/// the kernels around it need no wider target. AVX-VNNI is the same instruction in VEX encoding.
HWY_INLINE Ints add_dot_products(Ints sum, Ints a, Ints b) {
#if HWY_TARGET == HWY_AVX3
  asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#endif
  return sum;
}

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
