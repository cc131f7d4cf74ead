#pragma once

// Requantises int32 sums to 8-bit results.

#include "backends/cpu/output_params.hpp"
#include "backends/cpu/simd/vector.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

constexpr hn::ScalableTag<int8_t> d8;
constexpr hn::ScalableTag<int16_t> d16;
using Int8s = hn::Vec<hn::ScalableTag<int8_t>>;
using Int16s = hn::Vec<hn::ScalableTag<int16_t>>;

// `saturating_pack` narrows two vectors into one. On x86 it works within each 128 bits, which
// interleaves the lanes, and `in_order` puts them back in order.
#if HWY_TARGET == HWY_AVX3
HWY_INLINE Int16s saturating_pack(Ints a, Ints b) { return {_mm512_packs_epi32(a.raw, b.raw)}; }
HWY_INLINE Int8s saturating_pack(Int16s a, Int16s b) { return {_mm512_packs_epi16(a.raw, b.raw)}; }
HWY_INLINE Int8s in_order(Int8s v) {
  return {_mm512_permutexvar_epi32(
      _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), v.raw)};
}
#elif HWY_TARGET == HWY_AVX2
HWY_INLINE Int16s saturating_pack(Ints a, Ints b) { return {_mm256_packs_epi32(a.raw, b.raw)}; }
HWY_INLINE Int8s saturating_pack(Int16s a, Int16s b) { return {_mm256_packs_epi16(a.raw, b.raw)}; }
HWY_INLINE Int8s in_order(Int8s v) {
  return {_mm256_permutevar8x32_epi32(v.raw, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))};
}
#elif HWY_ARCH_X86_64
HWY_INLINE Int16s saturating_pack(Ints a, Ints b) { return {_mm_packs_epi32(a.raw, b.raw)}; }
HWY_INLINE Int8s saturating_pack(Int16s a, Int16s b) { return {_mm_packs_epi16(a.raw, b.raw)}; }
HWY_INLINE Int8s in_order(Int8s v) { return v; }
#elif HWY_ARCH_ARM_A64
HWY_INLINE Int16s saturating_pack(Ints a, Ints b) {
  return Int16s(vqmovn_high_s32(vqmovn_s32(a.raw), b.raw));
}
HWY_INLINE Int8s saturating_pack(Int16s a, Int16s b) {
  return Int8s(vqmovn_high_s16(vqmovn_s16(a.raw), b.raw));
}
HWY_INLINE Int8s in_order(Int8s v) { return v; }
#else
HWY_INLINE Int16s saturating_pack(Ints a, Ints b) {
  const hn::Half<decltype(d16)> half;
  return hn::Combine(d16, hn::DemoteTo(half, b), hn::DemoteTo(half, a));
}
HWY_INLINE Int8s saturating_pack(Int16s a, Int16s b) {
  const hn::Half<decltype(d8)> half;
  return hn::Combine(d8, hn::DemoteTo(half, b), hn::DemoteTo(half, a));
}
HWY_INLINE Int8s in_order(Int8s v) { return v; }
#endif

/// Multiplies sums by their scale, rounds, adds the zero point and clamps, bit for bit as the
/// reference backend does. It narrows four vectors at a time, so that the zero point and the lower
/// bound cost a fraction of an instruction each. uint8 is computed as int8, and has its top bit
/// flipped last.
class Requantiser {
 public:
  HWY_INLINE explicit Requantiser(const OutputParams& output_params)
      : high_(hn::Set(df, output_params.high - static_cast<float>(output_params.zero_point))),
        zero_(hn::Set(d16, static_cast<int16_t>(output_params.zero_point - shift(output_params)))),
        low_(hn::Set(d8, static_cast<int8_t>(lowest(output_params) - shift(output_params)))),
        flip_(hn::Set(d8, static_cast<int8_t>(-shift(output_params)))) {}

  /// Scales, applies the upper bound and rounds. A value too negative for int32 converts to the
  /// lowest int32, which `narrow` clamps correctly.
  HWY_INLINE Ints round(Floats sum, Floats multiplier) const {
    const Floats units = hn::Min(hn::Mul(sum, multiplier), high_);
#if defined(FALCONET_ARMV7_NEON)
    // This takes a third of the instructions. Below -2^22 it is inexact, but stays below that.
    const Floats rounder = hn::Set(df, 0x1.8p23F);
    return Ints(vqsubq_s32(hn::BitCast(di, units + rounder).raw, hn::BitCast(di, rounder).raw));
#else
    return round_to_int(units);
#endif
  }

  /// Finishes four results of `round`. Pass the bytes through `in_order` before storing them,
  /// unless the lanes were interleaved to match.
  HWY_INLINE Int8s narrow(Ints a, Ints b, Ints c, Ints d) const {
    const Int8s bytes = saturating_pack(hn::SaturatedAdd(saturating_pack(a, b), zero_),
                                        hn::SaturatedAdd(saturating_pack(c, d), zero_));
    return hn::Xor(hn::Max(bytes, low_), flip_);
  }

 private:
  static HWY_INLINE int shift(const OutputParams& output_params) {
    return output_params.dtype == DType::uint8 ? 128 : 0;
  }

  /// A GEMM makes a Requantiser even for int32 results, whose bounds are infinite and can't be
  /// converted to an integer.
  static HWY_INLINE int lowest(const OutputParams& output_params) {
    const bool is_byte = output_params.dtype == DType::int8 || output_params.dtype == DType::uint8;
    return is_byte ? static_cast<int>(output_params.low) : 0;
  }

  Floats high_;
  Int16s zero_;
  Int8s low_;
  Int8s flip_;
};

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
