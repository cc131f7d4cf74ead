#pragma once

// x86's multiplications of pairs, which stand in for a dot product on CPUs without VNNI.

#include "backends/cpu/simd/requantise.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

/// `pmaddubsw`: multiplies unsigned by signed bytes, and adds each pair of products into an int16.
/// That sum saturates, so the caller must know that one operand is small enough.
HWY_INLINE Int16s pair_products(Ints unsigned_bytes, Ints signed_bytes) {
#if HWY_TARGET == HWY_AVX3
  return {_mm512_maddubs_epi16(unsigned_bytes.raw, signed_bytes.raw)};
#elif HWY_TARGET == HWY_AVX2
  return {_mm256_maddubs_epi16(unsigned_bytes.raw, signed_bytes.raw)};
#else
  return {_mm_maddubs_epi16(unsigned_bytes.raw, signed_bytes.raw)};
#endif
}

/// `pmaddwd`: `factor` times the sum of each pair.
HWY_INLINE Ints pair_sums(Int16s pairs, int16_t factor) {
  Ints other = hn::Zero(di);
  const Ints some =
      hn::ReorderWidenMulAccumulate(di, pairs, hn::Set(d16, factor), hn::Zero(di), other);
  return hn::RearrangeToOddPlusEven(some, other);
}

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
