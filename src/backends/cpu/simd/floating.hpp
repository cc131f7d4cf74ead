#pragma once

// The few operations that the kernels for float32 and for half floats have in common.

#include "backends/cpu/simd/vector.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

/// Highway has no half-precision arithmetic, so such lanes go by their bits.
using HalfBits = uint16_t;

template <class Lane>
struct Floating;

template <>
struct Floating<float> {
  static HWY_INLINE Floats splat(float x) { return hn::Set(df, x); }
  static HWY_INLINE Floats add(Floats a, Floats b) { return a + b; }
  static HWY_INLINE Floats add_product(Floats sum, Floats a, Floats b) {
    return hn::MulAdd(a, b, sum);
  }
  static HWY_INLINE Floats raise(Floats x, Floats low) { return at_least(x, low); }
  static HWY_INLINE Floats lower(Floats x, Floats high) { return at_most(x, high); }
};

#if HWY_ARCH_ARM_A64

/// Lets the assembler take instructions that only some CPUs have. The compiler's own target stays
/// plain, so it never uses them unasked.
#define FALCONET_ARM_EXTENDED ".arch armv8.2-a+fp16+dotprod+i8mm\n"

template <>
struct Floating<HalfBits> {
  using Halves = hn::Vec128<HalfBits>;

  static HWY_INLINE Halves splat(float x) {
    const uint16x4_t four = vreinterpret_u16_f16(vcvt_f16_f32(vdupq_n_f32(x)));
    return Halves(vcombine_u16(four, four));
  }
  static HWY_INLINE Halves add(Halves a, Halves b) {
    asm(FALCONET_ARM_EXTENDED "fadd %0.8h, %0.8h, %1.8h" : "+w"(a.raw) : "w"(b.raw));
    return a;
  }
  static HWY_INLINE Halves add_product(Halves sum, Halves a, Halves b) {
    asm(FALCONET_ARM_EXTENDED "fmla %0.8h, %1.8h, %2.8h" : "+w"(sum.raw) : "w"(a.raw), "w"(b.raw));
    return sum;
  }
  static HWY_INLINE Halves raise(Halves x, Halves low) {
    asm(FALCONET_ARM_EXTENDED "fmax %0.8h, %0.8h, %1.8h" : "+w"(x.raw) : "w"(low.raw));
    return x;
  }
  static HWY_INLINE Halves lower(Halves x, Halves high) {
    asm(FALCONET_ARM_EXTENDED "fmin %0.8h, %0.8h, %1.8h" : "+w"(x.raw) : "w"(high.raw));
    return x;
  }
};

#endif

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
