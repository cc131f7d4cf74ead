#pragma once

// The circular and hyperbolic functions and their inverses, on the terms that math.hpp states.

#include <cmath>

#include "backends/cpu/simd/math.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

constexpr bool has_fused_multiply_add = this_isa != Isa::portable || HWY_ARCH_ARM_A64;

/// Up to this size, `minus_half_turns` has enough digits of pi.
constexpr float largest_reduced_angle = has_fused_multiply_add ? 0x1p20F : 0x1p12F;

/// x - n pi, where n is a multiple of 1/2. The first steps cancel most of x, so they must be exact.
/// Without a fused multiply-add, that takes parts of pi whose products with n need no rounding.
HWY_INLINE Floats minus_half_turns(Floats x, Floats n) {
  const auto minus = [&](auto... parts) HWY_ATTR {
    ((x = hn::NegMulAdd(n, splat(parts), x)), ...);
    return x;
  };
  if constexpr (has_fused_multiply_add)
    return minus(0x1.921fb6p+1F, -0x1.777a5cp-24F, -0x1.ee59dap-49F);
  return minus(0x1.92p+1F, 0x1.fb4p-11F, 0x1.444p-23F, 0x1.68c234p-38F);
}

/// sin(x) or cos(x) for |x| <= largest_reduced_angle. Each is the sine of x's distance from the
/// nearest of the function's zeros, so it keeps its relative accuracy there.
template <bool is_cosine>
HWY_INLINE Floats bounded_sinusoid(Floats x) {
  const Floats rounder = splat(0x1.8p23F);
  const Floats half = splat(0.5F);
  const Floats inverse_pi = splat(0.318309886F);
  const Floats shifted = (is_cosine ? hn::MulAdd(x, inverse_pi, half) : x * inverse_pi) + rounder;
  const Floats n = shifted - rounder;
  const Floats r = minus_half_turns(x, is_cosine ? n - half : n);
  // The fit is on [-1.75, 1.75], since x / pi is rounded and may choose the second nearest zero.
  const Floats square = r * r;
  const Floats sine = hn::MulAdd(
      polynomial(square, 2.56973147e-06F, -0.000197922649F, 0.00833281593F, -0.166666493F),
      square * r, r);
  const Floats sign_if_odd = hn::BitCast(df, hn::ShiftLeft<31>(hn::BitCast(di, shifted)));
  // Rounding may pass 1 at a crest, where an arcsine of the result would be NaN.
  return hn::Xor(hn::CopySignToAbs(at_most(hn::Abs(sine), splat(1)), r), sign_if_odd);
}

/// Replaces the results for angles beyond largest_reduced_angle, which take hundreds of digits of
/// pi, by those of the C library.
HWY_NOINLINE inline Floats with_huge_angles(Floats x, Floats results, float (*function)(float)) {
  HWY_ALIGN float angles[lanes];
  HWY_ALIGN float each[lanes];
  hn::Store(x, df, angles);
  hn::Store(results, df, each);
  for (int i = 0; i < lanes; ++i) {
    if (std::abs(angles[i]) > largest_reduced_angle) each[i] = function(angles[i]);
  }
  return hn::Load(df, each);
}

HWY_INLINE Floats for_any_angle(Floats x, Floats results, float (*function)(float)) {
  if (HWY_LIKELY(hn::AllFalse(df, hn::Gt(hn::Abs(x), splat(largest_reduced_angle)))))
    return results;
  return with_huge_angles(x, results, function);
}

/// The odd functions work on |x|, which keeps the sign of a zero.
HWY_INLINE Floats negated_by_sign_of(Floats result, Floats x) {
  return hn::Xor(result, hn::And(x, hn::SignBit(df)));
}

HWY_INLINE Floats sin(Floats x) {
  return for_any_angle(x, negated_by_sign_of(bounded_sinusoid<false>(hn::Abs(x)), x), ::sinf);
}

HWY_INLINE Floats cos(Floats x) { return for_any_angle(x, bounded_sinusoid<true>(x), ::cosf); }

HWY_INLINE Floats tan(Floats x) {
  const Floats ratio = bounded_sinusoid<false>(hn::Abs(x)) / bounded_sinusoid<true>(x);
  return for_any_angle(x, negated_by_sign_of(ratio, x), ::tanf);
}

HWY_INLINE Floats atan2(Floats y, Floats x) {
  const Floats across = hn::Abs(x);
  const Floats up = hn::Abs(y);
  const auto is_steep = hn::Gt(up, across);
  Floats slope = hn::IfThenElse(is_steep, across, up) / hn::IfThenElse(is_steep, up, across);
  // Two zeros have the slope 0, and two infinities the slope 1.
  slope = hn::IfThenElse(hn::Eq(up, across), hn::IfThenZeroElse(hn::Eq(up, hn::Zero(df)), splat(1)),
                         slope);
  const Floats square = slope * slope;
  Floats angle =
      hn::MulAdd(polynomial(square, 0.00292069091F, -0.016367923F, 0.0432118531F, -0.0755221369F,
                            0.106660044F, -0.142110553F, 0.199937728F, -0.333331527F),
                 square * slope, slope);
  angle = hn::IfThenElse(is_steep, splat(1.57079633F) - angle, angle);
  const auto is_leftward = hn::RebindMask(df, hn::Lt(hn::BitCast(di, x), hn::Zero(di)));
  return negated_by_sign_of(hn::IfThenElse(is_leftward, splat(3.14159265F) - angle, angle), y);
}

HWY_INLINE Floats atan(Floats x) { return atan2(x, splat(1)); }

/// sqrt(1 - x^2), in a form that doesn't cancel near 1.
HWY_INLINE Floats other_leg(Floats x) { return square_root((splat(1) - x) * (splat(1) + x)); }

HWY_INLINE Floats asin(Floats x) { return atan2(x, other_leg(x)); }
HWY_INLINE Floats acos(Floats x) { return atan2(other_leg(x), x); }

HWY_INLINE Floats sinh(Floats x) {
  const Floats size = hn::Abs(x);
  const Floats half = exp<-1>(size);
  const Floats near = size * polynomial(x * x, 0.000203721941F, 0.00833028372F, 0.16666716F, 1.0F);
  return negated_by_sign_of(
      hn::IfThenElse(hn::Lt(size, splat(1)), near, half - splat(0.25F) / half), x);
}

HWY_INLINE Floats cosh(Floats x) {
  const Floats half = exp<-1>(hn::Abs(x));
  return half + splat(0.25F) / half;
}

/// log(1 + excess), which is asinh(x) or acosh(x). For a huge x, whose square may have overflowed
/// in `excess`, both are log(2x).
HWY_INLINE Floats inverse_hyperbolic(Floats x, Floats excess) {
  const auto is_huge = hn::Gt(x, splat(0x1p24F));
  return log1p(hn::IfThenElse(is_huge, x, excess)) +
         hn::IfThenElseZero(is_huge, splat(0.693147181F));
}

HWY_INLINE Floats asinh(Floats x) {
  const Floats size = hn::Abs(x);
  const Floats excess = size + x * x / (splat(1) + square_root(hn::MulAdd(x, x, splat(1))));
  return negated_by_sign_of(inverse_hyperbolic(size, excess), x);
}

HWY_INLINE Floats acosh(Floats x) {
  const Floats above = x - splat(1);
  const Floats result = inverse_hyperbolic(x, above + square_root(above * (x + splat(1))));
  return hn::IfThenElse(hn::Lt(x, splat(1)), hn::NaN(df), result);
}

HWY_INLINE Floats atanh(Floats x) {
  const Floats size = hn::Abs(x);
  return negated_by_sign_of(splat(0.5F) * log1p(splat(2) * (size / (splat(1) - size))), x);
}

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
