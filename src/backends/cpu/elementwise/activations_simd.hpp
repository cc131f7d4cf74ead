#pragma once

// The smooth activations that follow most layers of recent models. A Map's passes don't interleave
// vectors, so each is written for a short chain of dependent instructions, as well as for few.

#include "backends/cpu/simd/math.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

/// 1 + 2^x for any x but NaN.
HWY_INLINE Floats one_plus_exp2(Floats x) {
  const auto exp2_near_zero = [](Floats fraction) HWY_ATTR {
    return polynomial(fraction, 0.00132647239F, 0.00967151287F, 0.0555073375F, 0.240222421F,
                      0.693146978F, 1.0F);
  };
#if HWY_TARGET == HWY_AVX3
  // The fraction of an infinity is 0, so no clamp is needed.
  const Floats fraction{_mm512_reduce_ps(x.raw, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)};
  return times_power_of_two(exp2_near_zero(fraction), x - fraction) + splat(1);
#else
  // The sum's low bits are a biased exponent, and that of 2^128 is infinity's.
  const Floats rounder = splat(0x1.8p23F + 127);
  x = clamped(x, splat(-64), splat(128));
  const Floats sum = x + rounder;
  const Floats power = hn::BitCast(df, hn::ShiftLeft<23>(hn::BitCast(di, sum)));
  return hn::MulAdd(exp2_near_zero(x - (sum - rounder)), power, splat(1));
#endif
}

/// x times the sigmoid of x. The error is within 3e-7 of the larger of 1 and x.
HWY_INLINE Floats silu(Floats x) { return x / one_plus_exp2(x * splat(-1.44269504F)); }

/// The share of the standard normal distribution that lies beyond |x|, to within 1e-7.
HWY_INLINE Floats normal_tail(Floats x) {
#if HWY_TARGET == HWY_AVX3
  // Column k is a least-squares fit of the tail at 0.4 (k + t) for |t| <= 0.5, as a polynomial in t
  // from its highest power down. One permutation picks a coefficient for every lane.
  alignas(64) static constexpr float pieces[6][16] = {
      {-9.938572e-5F, -6.4486136e-5F, 1.0315894e-5F, 5.8501206e-5F, 5.4664655e-5F, 2.3119252e-5F,
       -2.8935294e-6F, -1.1655003e-5F, -9.424918e-6F, -4.8860356e-6F, -1.879753e-6F, -5.657557e-7F,
       -1.367223e-7F, -2.6933554e-8F, -4.36727e-9F, 0},
      {-2.0542623e-6F, -4.4204926e-4F, -5.789647e-4F, -3.8641933e-4F, -8.481266e-5F, 1.1311572e-4F,
       1.5714989e-4F, 1.14326525e-4F, 5.9198843e-5F, 2.365344e-5F, 7.5501594e-6F, 1.9613499e-6F,
       4.1935883e-7F, 7.4350076e-8F, 1.0987721e-8F, 0},
      {0.004255983F, 0.0032996472F, 0.001112456F, -9.113055e-4F, -0.0018456859F, -0.0017277213F,
       -0.0011370697F, -5.7752576e-4F, -2.3497804e-4F, -7.8059944e-5F, -2.1410555e-5F,
       -4.883626e-6F, -9.308997e-7F, -1.4881164e-7F, -2.0002267e-8F, 0},
      {-7.475484e-8F, 0.011784252F, 0.018539844F, 0.018641736F, 0.014198009F, 0.008638748F,
       0.004299851F, 0.0017730702F, 6.103002e-4F, 1.762043e-4F, 4.2813754e-5F, 8.7754115e-6F,
       1.5199249e-6F, 2.2274936e-7F, 2.764968e-8F, 0},
      {-0.15957691F, -0.14730805F, -0.11587662F, -0.077674426F, -0.044368334F, -0.021596387F,
       -0.008957812F, -0.00316618F, -9.536352e-4F, -2.4476086e-4F, -5.3532163e-5F, -9.977023e-6F,
       -1.5845313e-6F, -2.1444443e-7F, -2.4731094e-8F, 0},
      {0.5F, 0.34457827F, 0.21185541F, 0.11506967F, 0.05479929F, 0.02275013F, 0.008197535F,
       0.0025551303F, 6.871383e-4F, 1.5910891e-4F, 3.1671407e-5F, 5.4126044e-6F, 7.93345e-7F,
       9.964802e-8F, 1.0718265e-8F, 0}};
  const Floats position = hn::Min(hn::Abs(x) * splat(2.5F), splat(15));
  const Floats t{_mm512_reduce_ps(position.raw, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)};
  const auto coefficient = [piece = round_to_int(position)](int row) HWY_ATTR {
    return Floats{_mm512_permutexvar_ps(piece.raw, hn::Load(df, pieces[row]).raw)};
  };
  Floats sum = coefficient(0);
  HWY_UNROLL(5)
  for (int row = 1; row < 6; ++row) sum = hn::MulAdd(sum, t, coefficient(row));
  return sum;
#else
  // The polynomial is log2 of the tail, fitted on [0, 6]. It goes on falling after that, and at
  // 11.5 the tail is 0.
  return exp2_bounded(polynomial(at_most(hn::Abs(x), splat(11.5F)), -1.67901009e-06F,
                                 2.6002084e-05F, -0.00012570094F, -0.000273340168F, 0.00722558297F,
                                 -0.0525946061F, -0.459181311F, -1.15110755F, -1.0F));
#endif
}

/// x times the standard normal CDF of x. The error is within 2e-7 of the larger of 1 and x.
HWY_INLINE Floats gelu(Floats x) {
  const Floats tail = normal_tail(x);
  return x * hn::IfThenElse(hn::Lt(x, hn::Zero(df)), tail, splat(1) - tail);
}

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
