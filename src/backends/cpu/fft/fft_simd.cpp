// The passes of the FFT.

#include "backends/cpu/fft/fft_kernels.hpp"
#include "backends/cpu/simd/vector.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

/// Highway's StoreInterleaved2 takes twice the shuffles on AVX-512.
HWY_INLINE void store_pairs(Floats even, Floats odd, float* to) {
#if HWY_TARGET == HWY_AVX3
  const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
  _mm512_storeu_ps(to, _mm512_permutex2var_ps(even.raw, low, odd.raw));
  _mm512_storeu_ps(to + lanes, _mm512_permutex2var_ps(even.raw, high, odd.raw));
#else
  hn::StoreInterleaved2(even, odd, df, to);
#endif
}

HWY_INLINE void multiply_by_factors(Floats& re, Floats& im, SplitComplex factors, int64_t at) {
  const Floats cosine = hn::Load(df, factors.re + at);
  const Floats sine = hn::Load(df, factors.im + at);
  const Floats turned = hn::NegMulAdd(im, sine, hn::Mul(re, cosine));
  im = hn::MulAdd(re, sine, hn::Mul(im, cosine));
  re = turned;
}

void split_complex(const float* pairs, int64_t count, SplitComplex to) {
  int64_t at = 0;
  for (; at + lanes <= count; at += lanes) {
    Floats re;
    Floats im;
    hn::LoadInterleaved2(df, pairs + 2 * at, re, im);
    hn::Store(re, df, to.re + at);
    hn::Store(im, df, to.im + at);
  }
  for (; at < count; ++at) {
    to.re[at] = pairs[2 * at];
    to.im[at] = pairs[2 * at + 1];
  }
}

void join_complex(SplitComplex from, int64_t count, float factor, float* pairs) {
  const Floats factors = hn::Set(df, factor);
  int64_t at = 0;
  for (; at + lanes <= count; at += lanes) {
    store_pairs(hn::Mul(hn::Load(df, from.re + at), factors),
                hn::Mul(hn::Load(df, from.im + at), factors), pairs + 2 * at);
  }
  for (; at < count; ++at) {
    pairs[2 * at] = from.re[at] * factor;
    pairs[2 * at + 1] = from.im[at] * factor;
  }
}

void butterflies(SplitComplex from, SplitComplex twiddles, int64_t half, SplitComplex to) {
  for (int64_t at = 0; at < half; at += lanes) {
    const Floats a_re = hn::Load(df, from.re + at);
    const Floats a_im = hn::Load(df, from.im + at);
    const Floats b_re = hn::Load(df, from.re + half + at);
    const Floats b_im = hn::Load(df, from.im + half + at);
    Floats re = hn::Sub(a_re, b_re);
    Floats im = hn::Sub(a_im, b_im);
    multiply_by_factors(re, im, twiddles, at);
    store_pairs(hn::Add(a_re, b_re), re, to.re + 2 * at);
    store_pairs(hn::Add(a_im, b_im), im, to.im + 2 * at);
  }
}

void reorder_complex(SplitComplex from, const int32_t* order, int64_t count, SplitComplex to) {
  for (int64_t at = 0; at < count; at += lanes) {
    const Ints positions = hn::LoadU(di, order + at);
    hn::Store(hn::GatherIndex(df, from.re, positions), df, to.re + at);
    hn::Store(hn::GatherIndex(df, from.im, positions), df, to.im + at);
  }
}

void multiply_complex(SplitComplex numbers, SplitComplex factors, int64_t count) {
  for (int64_t at = 0; at < count; at += lanes) {
    Floats re = hn::Load(df, numbers.re + at);
    Floats im = hn::Load(df, numbers.im + at);
    multiply_by_factors(re, im, factors, at);
    hn::Store(re, df, numbers.re + at);
    hn::Store(im, df, numbers.im + at);
  }
}

constexpr FftKernels fft_kernels{split_complex, join_complex, butterflies, reorder_complex,
                                 multiply_complex};

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const FftKernels& kernels_for<FftKernels, this_isa>() {
  return FALCONET_SIMD_ISA::fft_kernels;
}

}  // namespace falconet::cpu
