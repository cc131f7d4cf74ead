#pragma once

// Conversions between float32 and fp16.

#include "backends/cpu/simd/vector.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

/// Highway has no fp16 arithmetic, so fp16 lanes are typed as their bits.
using Fp16Bits = uint16_t;

/// The tag for as many fp16 as a vector has float32.
constexpr hn::Rebind<Fp16Bits, decltype(df)> dh;
using Halves = hn::Vec<decltype(dh)>;

/// Whether the CPU has instructions for the conversions. Highway 1.0.3 emulates them in a way that
/// neither rounds to nearest nor keeps infinities and NaN.
constexpr bool has_fp16_conversion = this_isa != Isa::portable || HWY_ARCH_ARM_A64;

/// It is exact on every CPU.
HWY_INLINE Floats from_fp16(Halves bits) {
  const Floats x = hn::PromoteTo(df, hn::BitCast(hn::Rebind<hwy::float16_t, decltype(df)>(), bits));
  if constexpr (has_fp16_conversion) return x;
  // The emulation takes the exponent of infinity and NaN for an ordinary one.
  const auto is_special = hn::Ge(hn::Abs(x), hn::Set(df, 65536));
  return hn::Or(x, hn::IfThenElseZero(is_special, hn::Set(df, infinity)));
}

/// It is right only if `has_fp16_conversion`.
HWY_INLINE Halves to_fp16(Floats x) {
  return hn::BitCast(dh, hn::DemoteTo(hn::Rebind<hwy::float16_t, decltype(df)>(), x));
}

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
