#pragma once

// The SIMD kernels for the FFT.

#include <cstdint>

namespace falconet::cpu {

/// An array of complex numbers, with the real and imaginary parts in separate arrays.
struct SplitComplex {
  float* re;
  float* im;

  /// Swapping the parts before and after a forward transform gives the inverse transform, unscaled.
  SplitComplex swapped() const { return {im, re}; }
};

/// Every SplitComplex must be aligned to a vector, and padded to a whole number of vectors.
struct FftKernels {
  /// `split` reads `count` interleaved (re, im) pairs. `join` writes such pairs, multiplied by
  /// `factor`.
  void (*split)(const float* pairs, int64_t count, SplitComplex to);
  void (*join)(SplitComplex from, int64_t count, float factor, float* pairs);

  /// One pass of Pease's radix-2 FFT. With a = from[j] and b = from[half + j], it sets to[2j] to a
  /// + b, and to[2j + 1] to (a - b) * twiddles[j]. Every pass has this same form, so even the last
  /// one fills the vectors.
  void (*butterflies)(SplitComplex from, SplitComplex twiddles, int64_t half, SplitComplex to);

  /// to[i] = from[order[i]]
  void (*reorder)(SplitComplex from, const std::int32_t* order, int64_t count, SplitComplex to);

  /// Multiplies `numbers` by `factors` in place, element by element.
  void (*multiply)(SplitComplex numbers, SplitComplex factors, int64_t count);
};

}  // namespace falconet::cpu
