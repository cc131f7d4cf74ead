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

/// e^x * 2^shift, for a shift of 0 or -1. It overflows only if the whole product does.
template <int shift = 0>
HWY_INLINE Floats exp(Floats x) {
  x = clamped(x, splat(-104), splat(90));
  const Floats rounder = splat(0x1.8p23F);
  const Floats n = hn::Sub(hn::MulAdd(x, splat(1.44269504F), rounder), rounder);
  // x - n ln 2, with ln 2 in two parts of which the first multiplies exactly. |r| <= ln 2 / 2.
  const Floats r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));
  return times_power_of_two(polynomial(r, 0.0013814611F, 0.00836871004F, 0.0416683874F,
                                       0.166665207F, 0.499999935F, 1.0F, 1.0F),
                            shift == 0 ? n : hn::Add(n, splat(shift)));
}

HWY_INLINE Floats expm1(Floats x) {
  const Floats near = x * polynomial(x, 0.000198498096F, 0.00139961765F, 0.00833357904F,
                                     0.0416653586F, 0.16666664F, 0.500000039F, 1.0F);
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.5F)), near, exp(x) - splat(1));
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
  return splat(1) / x;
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

/// A positive finite number as mantissa * 2^exponent, with the mantissa in [sqrt(1/2), sqrt(2)).
struct SplitFloats {
  Floats mantissa;
  Floats exponent;
};

HWY_INLINE SplitFloats split_exponent(Floats x) {
  // A denormal has no exponent to read until it is scaled up.
  const auto is_tiny = hn::Lt(x, splat(0x1p-126F));
  const Ints bits = hn::BitCast(di, hn::IfThenElse(is_tiny, hn::Mul(x, splat(0x1p24F)), x));
  const Ints n = hn::ShiftRight<23>(hn::Sub(bits, hn::Set(di, 0x3F3504F3)));
  return {hn::BitCast(df, hn::Sub(bits, hn::ShiftLeft<23>(n))),
          hn::Sub(hn::ConvertTo(df, n), hn::IfThenElseZero(is_tiny, splat(24)))};
}

HWY_INLINE Floats log(Floats x) {
  // log m = 2 atanh((m - 1) / (m + 1)).
  const auto [m, exponent] = split_exponent(x);
  const Floats s = (m - splat(1)) / (m + splat(1));
  const Floats log_m =
      hn::Mul(s, polynomial(hn::Mul(s, s), 0.299295054F, 0.399746465F, 0.666668173F, 2.0F));
  Floats result = hn::MulAdd(exponent, splat(0.693147181F), log_m);
  result = hn::IfThenElse(hn::Lt(x, splat(infinity)), result, x);
  result = hn::IfThenElse(hn::Eq(x, hn::Zero(df)), splat(-infinity), result);
  return hn::IfThenElse(hn::Lt(x, hn::Zero(df)), hn::NaN(df), result);
}

HWY_INLINE Floats log1p(Floats x) {
  const Floats sum = x + splat(1);
  // What rounding the sum has lost, times the logarithm's slope. It is NaN at the domain's ends.
  const Floats correction = (x - (sum - splat(1))) / sum;
  const Floats result = log(sum) + hn::IfThenZeroElse(hn::IsNaN(correction), correction);
  return hn::IfThenElse(hn::Eq(sum, splat(1)), x, result);
}

#if HWY_ARCH_X86_64 || HWY_ARCH_ARM_A64

/// (mantissa * 2^exponent)^y for half a vector. The power magnifies the logarithm's error a
/// hundredfold, so this works in float64. A power that float32 holds, such as 10^3, is then exact.
template <class Half>
HWY_INLINE Half half_power(Half mantissa, Half exponent, Half y) {
  const hn::ScalableTag<double> wide;
  const hn::ScalableTag<int64_t> bits;
  const auto number = [&](double x) HWY_ATTR { return hn::Set(wide, x); };
  const auto horner = [&](auto x, double first, auto... rest) HWY_ATTR {
    auto sum = number(first);
    ((sum = hn::MulAdd(sum, x, number(rest))), ...);
    return sum;
  };
  const auto m = hn::PromoteTo(wide, mantissa);
  const auto s = (m - number(1)) / (m + number(1));
  const auto atanh_s = s * horner(s * s, 0.0979196415483806, 0.110881033538742, 0.142860543316338,
                                  0.199999978135626, 0.33333333337892, 1.0);
  const auto log2_x =
      hn::MulAdd(atanh_s, number(2.8853900817779268), hn::PromoteTo(wide, exponent));
  const auto t = hn::Min(hn::Max(log2_x * hn::PromoteTo(wide, y), number(-200)), number(200));
  const auto rounder = number(0x1.8p52);
  const auto shifted = t + rounder;
  const auto fraction_power =
      horner(t - (shifted - rounder), 1.31789256351156e-06, 1.53091557894558e-05,
             0.000154038254855408, 0.00133334548618309, 0.00961812861610886, 0.0555041093526484,
             0.240226506981106, 0.693147180548212, 1.0);
  const auto power =
      hn::BitCast(bits, fraction_power) + hn::ShiftLeft<52>(hn::BitCast(bits, shifted));
  return hn::DemoteTo(hn::Half<decltype(df)>(), hn::BitCast(wide, power));
}

/// It has the special cases of C's `pow`.
HWY_INLINE Floats pow(Floats x, Floats y) {
  const hn::Half<decltype(df)> half;
  const Floats size = hn::Abs(x);
  const auto is_infinite = hn::Eq(size, splat(infinity));
  SplitFloats parts = split_exponent(size);
  parts.exponent = hn::IfThenElse(is_infinite, size, parts.exponent);
  parts.exponent = hn::IfThenElse(hn::Eq(x, hn::Zero(df)), splat(-infinity), parts.exponent);
  Floats result =
      hn::Combine(df,
                  half_power(hn::UpperHalf(half, parts.mantissa),
                             hn::UpperHalf(half, parts.exponent), hn::UpperHalf(half, y)),
                  half_power(hn::LowerHalf(half, parts.mantissa),
                             hn::LowerHalf(half, parts.exponent), hn::LowerHalf(half, y)));
  result = hn::IfThenElse(hn::Eq(size, splat(1)), size, result);

  const auto is_whole = hn::Eq(rounded_down(y), y);
  const auto is_even = hn::Eq(rounded_down(y * splat(0.5F)), y * splat(0.5F));
  const auto keeps_sign = hn::AndNot(is_even, is_whole);
  result = hn::Or(result, hn::IfThenElseZero(keeps_sign, hn::And(x, hn::SignBit(df))));
  const auto is_complex = hn::AndNot(hn::Or(is_whole, is_infinite), hn::Lt(x, hn::Zero(df)));
  result =
      hn::IfThenElse(hn::Or(is_complex, hn::Or(hn::IsNaN(x), hn::IsNaN(y))), hn::NaN(df), result);
  return hn::IfThenElse(hn::Or(hn::Eq(x, splat(1)), hn::Eq(y, hn::Zero(df))), splat(1), result);
}

#else

/// The C library computes each lane. 32-bit Arm has no vectors of float64, and Highway's emulated
/// ones don't overflow to infinity as they narrow.
HWY_INLINE Floats pow(Floats x, Floats y) {
  HWY_ALIGN float bases[lanes];
  HWY_ALIGN float powers[lanes];
  hn::Store(x, df, bases);
  hn::Store(y, df, powers);
  for (int i = 0; i < lanes; ++i) powers[i] = std::pow(bases[i], powers[i]);
  return hn::Load(df, powers);
}

#endif

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
