#pragma once

#include <cstdint>

namespace falconet::cpu {

/// Complex numbers with their real and imaginary parts apart.
struct Parts {
  float* re;
  float* im;

  /// Exchanging the parts before and after a transform inverts it, but for the scale.
  Parts exchanged() const { return {im, re}; }
};

/// Arrays of Parts hold a whole number of vectors, and are aligned to them.
struct FourierKernels {
  /// From `count` pairs, and back with a factor.
  void (*split)(const float* pairs, int64_t count, Parts to);
  void (*join)(Parts from, int64_t count, float factor, float* pairs);

  /// With a = from[j] and b = from[half + j], to[2j] is a + b and to[2j + 1] is (a - b) *
  /// twiddles[j]. Every pass of Pease's form of the radix-2 transform is this, so even the last
  /// fills vectors.
  void (*butterflies)(Parts from, Parts twiddles, int64_t half, Parts to);

  /// to[i] = from[order[i]]
  void (*reorder)(Parts from, const std::int32_t* order, int64_t count, Parts to);

  void (*multiply)(Parts numbers, Parts factors, int64_t count);
};

}  // namespace falconet::cpu
