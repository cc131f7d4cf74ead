#pragma once

// The vector types, loads and stores that every `*_simd.cpp` file starts from. Such a file is
// compiled once for each instruction set, and has this form:
//
//   #include "backends/cpu/FAMILY/FAMILY_kernels.hpp"
//   #include "backends/cpu/simd/vector.hpp"
//
//   HWY_BEFORE_NAMESPACE();
//   namespace falconet::cpu::FALCONET_SIMD_ISA { namespace { /* kernels */ } }
//   HWY_AFTER_NAMESPACE();
//
//   namespace falconet::cpu {
//   template <> const Family& kernels_for<Family, this_isa>() { /* a constant table */ }
//   }
//
// These files are built at -O2, so use unroll.hpp where an array of vectors has to stay in
// registers. They share a few translation units, so their file-local names must all differ.

#include <cmath>
#include <cstdint>
#include <cstring>

#include "backends/cpu/simd/highway.hpp"
#include "backends/cpu/target.hpp"

namespace falconet::cpu {
constexpr Isa this_isa = Isa::FALCONET_SIMD_ISA;
}

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

namespace hn = hwy::HWY_NAMESPACE;

/// Highway's tags for a whole vector of float32 and of int32.
constexpr hn::ScalableTag<float> df;
constexpr hn::ScalableTag<int32_t> di;
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Ints = hn::Vec<hn::ScalableTag<int32_t>>;
constexpr int lanes = HWY_MAX_BYTES / 4;
constexpr float infinity = __builtin_inff();
/// The other instruction sets have 16 vector registers.
constexpr bool has_32_registers = this_isa == Isa::avx512 || HWY_ARCH_ARM_A64;

/// Copies `bytes` bytes, which must be fewer than `most`, with one fixed-size move for each bit
/// that is set in the count.
template <size_t most>
HWY_INLINE void copy_some(const void* from, void* to, size_t bytes) {
  if constexpr (most > 1) {
    const size_t piece = bytes & (most / 2);
    if (piece != 0) std::memcpy(to, from, most / 2);
    copy_some<most / 2>(static_cast<const char*>(from) + piece, static_cast<char*>(to) + piece,
                        bytes);
  }
}

/// Loads the first `count` elements, and zeros the other lanes. It touches no memory beyond them.
template <class D>
HWY_INLINE hn::Vec<D> load_some(D d, const hn::TFromD<D>* from, int64_t count) {
  if constexpr (this_isa == Isa::avx512) {
    return hn::MaskedLoad(hn::FirstN(d, count), d, from);
  } else {
    if (count >= static_cast<int64_t>(hn::MaxLanes(D()))) return hn::LoadU(d, from);
    HWY_ALIGN hn::TFromD<D> buffer[hn::MaxLanes(D())] = {};
    if (count > 0) copy_some<sizeof buffer>(from, buffer, count * sizeof *from);
    return hn::Load(d, buffer);
  }
}

template <class D>
HWY_INLINE void store_some(hn::Vec<D> v, D d, hn::TFromD<D>* to, int64_t count) {
  if constexpr (this_isa == Isa::avx512) {
    hn::BlendedStore(v, hn::FirstN(d, count), d, to);
  } else {
    if (count >= static_cast<int64_t>(hn::MaxLanes(D()))) return hn::StoreU(v, d, to);
    HWY_ALIGN hn::TFromD<D> buffer[hn::MaxLanes(D())];
    hn::Store(v, d, buffer);
    // Or g++ takes the pieces from `v` itself, and to that end keeps it in memory all along.
    asm("" : "+m"(buffer));
    if (count > 0) copy_some<sizeof buffer>(buffer, to, count * sizeof *to);
  }
}

#if HWY_TARGET == HWY_AVX2
HWY_INLINE Floats load_some(hn::ScalableTag<float> /*d*/, const float* from, int64_t count) {
  return {_mm256_maskload_ps(from, hn::VecFromMask(di, hn::FirstN(di, count)).raw)};
}
HWY_INLINE void store_some(Floats v, hn::ScalableTag<float> /*d*/, float* to, int64_t count) {
  _mm256_maskstore_ps(to, hn::VecFromMask(di, hn::FirstN(di, count)).raw, v.raw);
}
#endif

/// Loads a whole vector if `count` allows, and otherwise part of one, so that one loop body can
/// serve the tail too.
template <class D>
HWY_INLINE hn::Vec<D> load(D d, const hn::TFromD<D>* from, int64_t count) {
  if (count >= static_cast<int64_t>(hn::MaxLanes(D()))) return hn::LoadU(d, from);
  return load_some(d, from, count);
}

template <class D>
HWY_INLINE void store(hn::Vec<D> v, D d, hn::TFromD<D>* to, int64_t count) {
  if (count >= static_cast<int64_t>(hn::MaxLanes(D()))) return hn::StoreU(v, d, to);
  store_some(v, d, to, count);
}

/// Like `load`, for a `count` that is at most one vector and doesn't change within a loop.
/// AVX-512's mask then costs nothing, and spares a branch.
template <class D>
HWY_INLINE hn::Vec<D> load_tail(D d, const hn::TFromD<D>* from, int64_t count) {
  return this_isa == Isa::avx512 ? load_some(d, from, count) : load(d, from, count);
}

template <class D>
HWY_INLINE void store_tail(hn::Vec<D> v, D d, hn::TFromD<D>* to, int64_t count) {
  this_isa == Isa::avx512 ? store_some(v, d, to, count) : store(v, d, to, count);
}

/// Loads up to `lanes` 8- or 16-bit integers, and widens them to int32.
template <class T>
HWY_INLINE Ints load_widened(const T* from, int64_t count = lanes) {
  return hn::PromoteTo(di, load(hn::Rebind<T, decltype(di)>(), from, count));
}

/// Narrows int32 lanes to `T` and stores up to `lanes` of them. `T` must be able to hold the
/// values.
template <class T>
HWY_INLINE void store_narrowed(Ints v, T* to, int64_t count = lanes) {
  const hn::Rebind<T, decltype(di)> narrow;
#if HWY_TARGET == HWY_AVX3
  if constexpr (sizeof(T) == 1) store({_mm512_cvtepi32_epi8(v.raw)}, narrow, to, count);
  if constexpr (sizeof(T) == 2) store({_mm512_cvtepi32_epi16(v.raw)}, narrow, to, count);
#else
  store(hn::DemoteTo(narrow, v), narrow, to, count);
#endif
}

/// `at_least` is max(x, bound) and `at_most` is min(x, bound). The bound must not be NaN. A NaN in
/// x is kept.
HWY_INLINE Floats at_least(Floats x, Floats bound) {
#if HWY_ARCH_X86_64
  return hn::Max(bound, x);
#elif HWY_TARGET == HWY_EMU128
  return hn::IfThenElse(hn::Lt(x, bound), bound, x);
#else
  return Floats(vmaxq_f32(x.raw, bound.raw));
#endif
}

HWY_INLINE Floats at_most(Floats x, Floats bound) {
#if HWY_ARCH_X86_64
  return hn::Min(bound, x);
#elif HWY_TARGET == HWY_EMU128
  return hn::IfThenElse(hn::Gt(x, bound), bound, x);
#else
  return Floats(vminq_f32(x.raw, bound.raw));
#endif
}

HWY_INLINE Floats clamped(Floats x, Floats low, Floats high) {
  return at_most(at_least(x, low), high);
}

/// `maximum` and `minimum` give NaN if either operand is NaN.
HWY_INLINE Floats maximum(Floats a, Floats b) {
  return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b));
}
HWY_INLINE Floats minimum(Floats a, Floats b) {
  return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b));
}

// Use `/` and these functions in place of Highway's Div, Sqrt, Floor, Ceil and Round. They have the
// same bits on every CPU, and Highway's don't where it has to emulate an instruction.

#if defined(FALCONET_ARMV7_NEON)
// NEON has only estimates here, so each lane goes to the scalar unit. The operator is preferred to
// Highway's, which is a template.
HWY_INLINE Floats operator/(Floats a, Floats b) { return Floats(a.raw / b.raw); }

HWY_INLINE Floats square_root(Floats x) {
  return Floats(float32x4_t{std::sqrt(x.raw[0]), std::sqrt(x.raw[1]), std::sqrt(x.raw[2]),
                            std::sqrt(x.raw[3])});
}
#else
HWY_INLINE Floats square_root(Floats x) { return hn::Sqrt(x); }
#endif

#if HWY_TARGET == HWY_EMU128
// Highway's emulation gives 0 for a division by zero.
HWY_INLINE Floats operator/(Floats a, Floats b) {
  for (int i = 0; i < lanes; ++i) a.raw[i] /= b.raw[i];
  return a;
}
#endif

#if HWY_ARCH_X86_64 || HWY_ARCH_ARM_A64
HWY_INLINE Floats rounded_to_even(Floats x) { return hn::Round(x); }
HWY_INLINE Floats rounded_down(Floats x) { return hn::Floor(x); }
HWY_INLINE Floats rounded_up(Floats x) { return hn::Ceil(x); }
#else
HWY_INLINE Floats rounded_to_even(Floats x) {
  const Floats whole = hn::Set(df, 0x1p23F);  // From here on, no float32 has a fraction.
  const Floats size = hn::Abs(x);
  return hn::IfThenElse(hn::Lt(size, whole), hn::CopySignToAbs(size + whole - whole, x), x);
}
HWY_INLINE Floats rounded_down(Floats x) {
  const Floats nearest = rounded_to_even(x);
  return hn::IfThenElse(hn::Gt(nearest, x), nearest - hn::Set(df, 1), nearest);
}
HWY_INLINE Floats rounded_up(Floats x) {
  return hn::Xor(rounded_down(hn::Xor(x, hn::SignBit(df))), hn::SignBit(df));
}
#endif

/// Rounds to the nearest integer, with ties to even. int32 must be able to hold the result:
/// Highway's own conversion spends three more instructions on values that it can't.
HWY_INLINE Ints round_to_int(Floats x) {
#if HWY_TARGET == HWY_AVX3
  return {_mm512_cvtps_epi32(x.raw)};
#elif HWY_TARGET == HWY_AVX2
  return {_mm256_cvtps_epi32(x.raw)};
#elif HWY_ARCH_X86_64
  return {_mm_cvtps_epi32(x.raw)};
#elif HWY_ARCH_ARM_A64
  return hn::NearestInt(x);
#else
  return hn::ConvertTo(di, rounded_to_even(x));
#endif
}

/// The signed integer in field `index` of each lane, where a field has `bits` bits.
template <int bits, int index>
HWY_INLINE Ints signed_field(Ints x) {
  return hn::ShiftRight<32 - bits>(hn::ShiftLeft<32 - bits*(index + 1)>(x));
}

/// Makes the compiler compute `v` here and hold it, rather than load it again for each use or put
/// off the work until it runs out of registers.
template <class V>
HWY_INLINE void keep_in_register([[maybe_unused]] V& v) {
#if HWY_ARCH_X86_64
  asm("" : "+v"(v.raw));
#elif HWY_TARGET != HWY_EMU128
  asm("" : "+w"(v.raw));
#endif
}

HWY_INLINE float sum_of(Floats v) { return hn::GetLane(hn::SumOfLanes(df, v)); }

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
