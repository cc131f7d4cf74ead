#pragma once

// Elementary functions on float32 vectors, to within a few units in the last place. NaN gives NaN,
// and infinities their limits. The coefficients are minimax fits on the ranges stated.

#include "backends/cpu/simd/vector.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

HWY_INLINE Floats splat(float x) { return hn::Set(df, x); }

/// Evaluates a polynomial by Horner's rule. The coefficients start with the highest power's.
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float first, Rest... rest) {
  Floats sum = splat(first);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

/// x * 2^n for a whole number n in [-252, 252].
HWY_INLINE Floats times_power_of_two(Floats x, Floats n) {
#if HWY_TARGET == HWY_AVX3
  return {_mm512_scalef_ps(x.raw, n.raw)};
#else
  // Two factors, so that a result near either end of the range comes out right.
  const Ints whole = round_to_int(n);
  const Ints half = hn::ShiftRight<1>(whole);
  const auto power = [](Ints exponent) HWY_ATTR {
    return hn::BitCast(df, hn::ShiftLeft<23>(hn::Add(exponent, hn::Set(di, 127))));
  };
  return hn::Mul(hn::Mul(x, power(half)), power(hn::Sub(whole, half)));
#endif
}

HWY_INLINE Floats exp(Floats x) {
  x = clamped(x, splat(-104), splat(89));
  const Floats rounder = splat(0x1.8p23F);
  const Floats n = hn::Sub(hn::MulAdd(x, splat(1.44269504F), rounder), rounder);
  // x - n ln 2, with ln 2 in two parts of which the first multiplies exactly. |r| <= ln 2 / 2.
  const Floats r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));
  return times_power_of_two(polynomial(r, 0.0013814611F, 0.00836871004F, 0.0416683874F,
                                       0.166665207F, 0.499999935F, 1.0F, 1.0F),
                            n);
}

/// 2^x for |x| <= 250.
HWY_INLINE Floats exp2_bounded(Floats x) {
  const Floats rounder = splat(0x1.8p23F);
  const Floats n = hn::Sub(hn::Add(x, rounder), rounder);
  return times_power_of_two(polynomial(hn::Sub(x, n), 0.00132647239F, 0.00967151287F, 0.0555073375F,
                                       0.240222421F, 0.693146978F, 1.0F),
                            n);
}

/// 1 / x for x in [1, 2].
HWY_INLINE Floats reciprocal_near_one(Floats x) {
#if HWY_TARGET == HWY_AVX3
  const Floats guess = hn::ApproximateReciprocal(x);  // 14 bits, which one Newton step doubles.
  return hn::MulAdd(hn::NegMulAdd(guess, x, splat(1)), guess, guess);
#else
  return hn::Div(splat(1), x);
#endif
}

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats small = exp(hn::Or(x, hn::SignBit(df)));
  const Floats positive = reciprocal_near_one(hn::Add(small, splat(1)));
  return hn::IfThenElse(hn::Lt(x, hn::Zero(df)), hn::Mul(small, positive), positive);
}

HWY_INLINE Floats tanh(Floats x) {
  const Floats size = hn::Abs(x);
  const Floats e = exp2_bounded(hn::Mul(at_most(size, splat(10)), splat(-2.88539008F)));
  const Floats far = hn::Mul(hn::Sub(splat(1), e), reciprocal_near_one(hn::Add(e, splat(1))));
  // Near zero, 1 - e cancels.
  const Floats near =
      hn::Mul(size, polynomial(hn::Mul(x, x), -0.0502290454F, 0.133126865F, -0.333329657F, 1.0F));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(size, splat(0.3F)), near, far), x);
}

HWY_INLINE Floats erf(Floats x) {
  const Floats size = at_most(hn::Abs(x), splat(4));
  // log2(1 - erf) on [0.5, 4].
  const Floats tail =
      polynomial(size, -8.29249421e-06F, 0.000399020008F, -0.00504415904F, 0.0339973886F,
                 -0.153203924F, -0.9160885F, -1.62854112F, 7.28936604e-05F);
  const Floats far = hn::Sub(splat(1), exp2_bounded(tail));
  const Floats near = hn::Mul(
      size, polynomial(hn::Mul(x, x), -0.0244011961F, 0.112460762F, -0.376107762F, 1.12837902F));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(size, splat(0.5F)), near, far), x);
}

/// x times the standard normal CDF of x. The error is within 2e-7 of the larger of 1 and x.
HWY_INLINE Floats gelu(Floats x) {
  // The polynomial is log2 of the normal distribution's tail beyond |x|, fitted on [0, 6]. It goes
  // on falling after that, and at 11.5 the tail is 0.
  const Floats tail = exp2_bounded(polynomial(
      at_most(hn::Abs(x), splat(11.5F)), -1.67901009e-06F, 2.6002084e-05F, -0.00012570094F,
      -0.000273340168F, 0.00722558297F, -0.0525946061F, -0.459181311F, -1.15110755F, -1.0F));
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, hn::Zero(df)), tail, hn::Sub(splat(1), tail)));
}

HWY_INLINE Floats log(Floats x) {
  // x = m * 2^n with m in [sqrt(1/2), sqrt(2)), and log m = 2 atanh((m - 1) / (m + 1)).
  // A denormal has no exponent to read until it is scaled up.
  const auto is_tiny = hn::Lt(x, splat(0x1p-126F));
  const Ints bits = hn::BitCast(di, hn::IfThenElse(is_tiny, hn::Mul(x, splat(0x1p24F)), x));
  const Ints n = hn::ShiftRight<23>(hn::Sub(bits, hn::Set(di, 0x3F3504F3)));
  const Floats m = hn::BitCast(df, hn::Sub(bits, hn::ShiftLeft<23>(n)));
  const Floats s = hn::Div(hn::Sub(m, splat(1)), hn::Add(m, splat(1)));
  const Floats log_m =
      hn::Mul(s, polynomial(hn::Mul(s, s), 0.299295054F, 0.399746465F, 0.666668173F, 2.0F));
  const Floats exponent = hn::Sub(hn::ConvertTo(df, n), hn::IfThenElseZero(is_tiny, splat(24)));
  Floats result = hn::MulAdd(exponent, splat(0.693147181F), log_m);
  result = hn::IfThenElse(hn::Lt(x, splat(infinity)), result, x);
  result = hn::IfThenElse(hn::Eq(x, hn::Zero(df)), splat(-infinity), result);
  return hn::IfThenElse(hn::Lt(x, hn::Zero(df)), hn::NaN(df), result);
}

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
