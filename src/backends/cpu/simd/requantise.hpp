#pragma once

#include "backends/cpu/product_kernels.hpp"
#include "backends/cpu/simd/vector.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

constexpr hn::ScalableTag<int8_t> d8;
constexpr hn::ScalableTag<int16_t> d16;
using Bytes8 = hn::Vec<hn::ScalableTag<int8_t>>;
using Shorts = hn::Vec<hn::ScalableTag<int16_t>>;

// Saturating packs of two vectors. On x86 they work within each 128 bits, which `in_order` undoes.
#if HWY_TARGET == HWY_AVX3
HWY_INLINE Shorts pack(Ints a, Ints b) { return {_mm512_packs_epi32(a.raw, b.raw)}; }
HWY_INLINE Bytes8 pack(Shorts a, Shorts b) { return {_mm512_packs_epi16(a.raw, b.raw)}; }
HWY_INLINE Bytes8 in_order(Bytes8 v) {
  return {_mm512_permutexvar_epi32(
      _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), v.raw)};
}
#elif HWY_TARGET == HWY_AVX2
HWY_INLINE Shorts pack(Ints a, Ints b) { return {_mm256_packs_epi32(a.raw, b.raw)}; }
HWY_INLINE Bytes8 pack(Shorts a, Shorts b) { return {_mm256_packs_epi16(a.raw, b.raw)}; }
HWY_INLINE Bytes8 in_order(Bytes8 v) {
  return {_mm256_permutevar8x32_epi32(v.raw, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))};
}
#elif HWY_ARCH_X86
HWY_INLINE Shorts pack(Ints a, Ints b) { return {_mm_packs_epi32(a.raw, b.raw)}; }
HWY_INLINE Bytes8 pack(Shorts a, Shorts b) { return {_mm_packs_epi16(a.raw, b.raw)}; }
HWY_INLINE Bytes8 in_order(Bytes8 v) { return v; }
#else
HWY_INLINE Shorts pack(Ints a, Ints b) { return Shorts(vqmovn_high_s32(vqmovn_s32(a.raw), b.raw)); }
HWY_INLINE Bytes8 pack(Shorts a, Shorts b) {
  return Bytes8(vqmovn_high_s16(vqmovn_s16(a.raw), b.raw));
}
HWY_INLINE Bytes8 in_order(Bytes8 v) { return v; }
#endif

/// The end of the quantised rule for 8-bit results. It works on four vectors at a time, so that the
/// zero point and the lower bound cost a fraction of an instruction each. uint8 is computed as
/// int8, and has its top bit flipped last.
class Requantiser {
 public:
  HWY_INLINE explicit Requantiser(const Finish& finish)
      : high_(hn::Set(df, finish.high - static_cast<float>(finish.zero_point))),
        zero_(hn::Set(d16, static_cast<int16_t>(finish.zero_point - shift(finish)))),
        low_(hn::Set(d8, static_cast<int8_t>(lowest(finish) - shift(finish)))),
        flip_(hn::Set(d8, static_cast<int8_t>(-shift(finish)))) {}

  /// A value too far below zero converts to the lowest integer, which is as good.
  HWY_INLINE Ints round(Floats sum, Floats multiplier) const {
    return round_to_int(hn::Min(hn::Mul(sum, multiplier), high_));
  }

  /// In the order that `pack` leaves.
  HWY_INLINE Bytes8 narrow(Ints a, Ints b, Ints c, Ints d) const {
    const Bytes8 bytes =
        pack(hn::SaturatedAdd(pack(a, b), zero_), hn::SaturatedAdd(pack(c, d), zero_));
    return hn::Xor(hn::Max(bytes, low_), flip_);
  }

 private:
  static HWY_INLINE int shift(const Finish& finish) {
    return finish.dtype == DType::uint8 ? 128 : 0;
  }

  /// A product makes a Requantiser even for float results, whose bounds no integer holds.
  static HWY_INLINE int lowest(const Finish& finish) {
    const bool is_byte = finish.dtype == DType::int8 || finish.dtype == DType::uint8;
    return is_byte ? static_cast<int>(finish.low) : 0;
  }

  Floats high_;
  Shorts zero_;
  Bytes8 low_;
  Bytes8 flip_;
};

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
