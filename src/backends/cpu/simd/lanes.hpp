#pragma once

// Loads of stored elements into 32-bit lanes, and stores of results from them.
//
// A `count` is the number of elements that may be touched. Callers often pass what is left of the
// whole tensor, or of their task's results, rather than of the row. A short row then needs no
// partial access: the lanes beyond it are read and ignored, or written and then overwritten by the
// next row.

#include <type_traits>

#include "backends/cpu/lane_types.hpp"
#include "backends/cpu/simd/vector.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

/// Returns Floats if `T` is float, and otherwise Ints.
template <class T>
HWY_INLINE auto load_lanes(const T* from, int64_t count = lanes) {
  if constexpr (std::is_same_v<T, float>) {
    return load(df, from, count);
  } else {
    return load_widened(from, count);
  }
}

HWY_INLINE Floats as_floats(Floats x) { return x; }
HWY_INLINE Floats as_floats(Ints x) { return hn::ConvertTo(df, x); }

/// Returns the first `count` lanes of `x`, followed by the later lanes of `rest`.
template <class V>
HWY_INLINE V first_of(V x, int64_t count, V rest) {
  return hn::IfThenElse(hn::FirstN(hn::DFromV<V>(), count < lanes ? count : lanes), x, rest);
}

HWY_INLINE Ints to_result(Floats x, const ResultFormat& format) {
  const Floats bounded = clamped(x, hn::Set(df, format.low), hn::Set(df, format.high));
  return hn::Add(round_to_int(bounded), hn::Set(di, format.zero_point));
}

template <class T>
HWY_INLINE void store_result(Floats x, const ResultFormat& format, T* to, int64_t count) {
  if constexpr (std::is_same_v<T, float>) {
    store(x, df, to, count);
  } else {
    store_narrowed(to_result(x, format), to, count);
  }
}

/// Like `store_result`, for an integer type that is known only at run time. It writes at element
/// `at` of `results`.
HWY_INLINE void store_integers(Floats x, const ResultFormat& format, std::byte* results, int64_t at,
                               int64_t count) {
  const Ints whole = to_result(x, format);
  if (format.dtype == DType::int8) {
    store_narrowed(whole, reinterpret_cast<int8_t*>(results) + at, count);
  } else if (format.dtype == DType::uint8) {
    store_narrowed(whole, reinterpret_cast<uint8_t*>(results) + at, count);
  } else {
    store_narrowed(whole, reinterpret_cast<int16_t*>(results) + at, count);
  }
}

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
