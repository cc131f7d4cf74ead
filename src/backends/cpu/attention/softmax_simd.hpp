#pragma once

// What attention's two kernels share.

#include "backends/cpu/attention/attention_kernels.hpp"
#include "backends/cpu/simd/float16.hpp"
#include "backends/cpu/simd/lanes.hpp"
#include "backends/cpu/simd/math.hpp"
#include "backends/cpu/simd/unroll.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

constexpr int64_t attention_line_bytes = 64;

/// Loads up to `lanes` elements of a key or a value, from element `at` on. `T` is float or
/// Fp16Bits.
template <class T>
HWY_INLINE Floats load_head_row(const std::byte* row, int64_t at, int64_t count) {
  const auto stored =
      load(hn::Rebind<T, decltype(df)>(), reinterpret_cast<const T*>(row) + at, count);
  if constexpr (std::is_same_v<T, float>) {
    return stored;
  } else {
    return from_fp16(stored);
  }
}

/// What to subtract from scores of which this is the largest. It keeps the weights at 0, rather
/// than NaN, for as long as every score is -infinity.
HWY_INLINE Floats softmax_origin(Floats largest) {
  return hn::IfThenZeroElse(hn::Eq(largest, splat(-infinity)), largest);
}

/// exp(score - origin) for a score of at most `origin`.
HWY_INLINE Floats softmax_weight(Floats score, Floats origin) {
  return exp2_bounded(at_least((score - origin) * splat(1.44269504F), splat(-200)));
}

/// A row's mask for up to `lanes` keys from `key` on. The row must have one.
HWY_INLINE Floats load_mask(const AttentionBlock& block, const AttentionRow& row, int64_t key,
                            int64_t count) {
  return block.mask_repeats ? splat(*row.mask) : load(df, row.mask + key, count);
}

/// The same for its `hidden`, with all bits set where that is false.
HWY_INLINE Floats load_shown(const AttentionBlock& block, const AttentionRow& row, int64_t key,
                             int64_t count) {
  const Ints flags =
      block.hidden_repeats ? hn::Set(di, *row.hidden) : load_lanes(row.hidden + key, count);
  return hn::BitCast(df, hn::VecFromMask(di, hn::Eq(flags, hn::Zero(di))));
}

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
