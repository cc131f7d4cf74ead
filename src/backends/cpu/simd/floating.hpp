#pragma once

// One interface to float32 and fp16 vector arithmetic, for the kernels that serve both types.

#include "backends/cpu/simd/float16.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

/// `clamp_below(x, low)` is max(x, low), and `clamp_above(x, high)` is min(x, high).
template <class Lane>
struct FloatMath;

template <>
struct FloatMath<float> {
  static HWY_INLINE Floats splat(float x) { return hn::Set(df, x); }
  static HWY_INLINE Floats add(Floats a, Floats b) { return a + b; }
  static HWY_INLINE Floats multiply_add(Floats sum, Floats a, Floats b) {
    return hn::MulAdd(a, b, sum);
  }
  static HWY_INLINE Floats clamp_below(Floats x, Floats low) { return at_least(x, low); }
  static HWY_INLINE Floats clamp_above(Floats x, Floats high) { return at_most(x, high); }
};

#if HWY_ARCH_ARM_A64

/// Lets the assembler accept instructions that only some CPUs have. The compiler's own target stays
/// at the baseline, so it never emits them elsewhere.
#define FALCONET_ARM_EXTENDED ".arch armv8.2-a+fp16+dotprod+i8mm+bf16\n"

template <>
struct FloatMath<Fp16Bits> {
  using Fp16s = hn::Vec128<Fp16Bits>;

  static HWY_INLINE Fp16s splat(float x) {
    const uint16x4_t four = vreinterpret_u16_f16(vcvt_f16_f32(vdupq_n_f32(x)));
    return Fp16s(vcombine_u16(four, four));
  }
  static HWY_INLINE Fp16s add(Fp16s a, Fp16s b) {
    asm(FALCONET_ARM_EXTENDED "fadd %0.8h, %0.8h, %1.8h" : "+w"(a.raw) : "w"(b.raw));
    return a;
  }
  static HWY_INLINE Fp16s multiply_add(Fp16s sum, Fp16s a, Fp16s b) {
    asm(FALCONET_ARM_EXTENDED "fmla %0.8h, %1.8h, %2.8h" : "+w"(sum.raw) : "w"(a.raw), "w"(b.raw));
    return sum;
  }
  static HWY_INLINE Fp16s clamp_below(Fp16s x, Fp16s low) {
    asm(FALCONET_ARM_EXTENDED "fmax %0.8h, %0.8h, %1.8h" : "+w"(x.raw) : "w"(low.raw));
    return x;
  }
  static HWY_INLINE Fp16s clamp_above(Fp16s x, Fp16s high) {
    asm(FALCONET_ARM_EXTENDED "fmin %0.8h, %0.8h, %1.8h" : "+w"(x.raw) : "w"(high.raw));
    return x;
  }
};

#endif

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
