#pragma once

// The SIMD kernels for the softmax between Attention's two GEMMs.

#include <cstdint>

namespace falconet::cpu {

/// One query's scores against all the keys, with the scale and masks that ops::Attention applies to
/// them.
struct ScoreRow {
  /// The buffer must be padded to whole vectors.
  float* scores = nullptr;
  int64_t count = 0;
  float scale = 1;
  /// Either may be null. Where `hidden` is true the score becomes 0. `mask` is then added to every
  /// score.
  const float* mask = nullptr;
  const std::uint8_t* hidden = nullptr;
  /// A power of two of at most 1 / `count`. The attention weights are multiplied by it, so that the
  /// weighted sum of the values can't overflow before it is divided by the sum of the weights.
  float headroom = 1;
};

struct AttentionKernels {
  /// Scales and masks the scores, and replaces each by headroom * exp(score - the largest score).
  /// Returns the reciprocal of their sum.
  float (*exponentiate)(const ScoreRow& row);
  /// Multiplies `count` floats by `factor`. `from` and `to` may be the same.
  void (*scale)(const float* from, float* to, int64_t count, float factor);
};

}  // namespace falconet::cpu
