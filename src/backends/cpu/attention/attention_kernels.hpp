#pragma once

// Attention's SIMD kernels: its softmax, and its two products for keys and values that aren't
// packed.

#include <cstdint>

namespace falconet::cpu {

/// One query's scores against the keys that it sees, with the scale and masks that ops::Attention
/// applies to them.
struct ScoreRow {
  /// The buffer must be padded to whole vectors.
  float* scores = nullptr;
  int64_t count = 0;
  float scale = 1;
  /// Either may be null. Where `hidden` is true the score becomes 0. `mask` is then added to every
  /// score.
  const float* mask = nullptr;
  const std::uint8_t* hidden = nullptr;
  /// Whether the one element of `mask`, or of `hidden`, serves every score.
  bool mask_repeats = false;
  bool hidden_repeats = false;
  /// A power of two of at most 1 / `count`. The attention weights are multiplied by it, so that the
  /// weighted sum of the values can't overflow before it is divided by the sum of the weights.
  float headroom = 1;
};

/// The keys or the values of one kv head, where they lie in their tensor.
struct HeadRows {
  const float* data = nullptr;
  int64_t count = 0;
  int64_t depth = 0;
  /// The elements from one key to the next.
  int64_t stride = 0;
};

/// The scores of several queries, and later their weights.
struct ScoreBlock {
  float* data = nullptr;
  int64_t rows = 0;
  /// The elements from one row to the next, which make whole vectors.
  int64_t stride = 0;
};

struct AttentionKernels {
  /// Scales and masks the scores, and replaces each by headroom * exp(score - the largest score).
  /// Returns the reciprocal of their sum.
  float (*exponentiate)(const ScoreRow& row);
  /// Multiplies `count` floats by `factor`. `from` and `to` may be the same.
  void (*scale)(const float* from, float* to, int64_t count, float factor);
  /// scores = queries * transpose(keys), where `queries` is a dense matrix.
  void (*score)(const float* queries, const HeadRows& keys, const ScoreBlock& scores);
  /// sums = weights * values, where `sums` is a dense matrix.
  void (*weigh)(const ScoreBlock& weights, const HeadRows& values, float* sums);
};

}  // namespace falconet::cpu
