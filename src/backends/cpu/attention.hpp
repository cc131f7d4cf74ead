#pragma once

#include "backends/cpu/lowering.hpp"

namespace falconet::cpu {

/// One query's products with all keys, and what ops::Attention applies to them.
struct ScoreRow {
  /// It has room for whole vectors.
  float* scores = nullptr;
  int64_t count = 0;
  float scale = 1;
  /// Either may be null.
  const float* mask = nullptr;
  const std::uint8_t* hidden = nullptr;
  /// A power of two of at most 1 / `count`. Weights are multiplied by it, so that their sum of
  /// products with the values can't overflow before it is divided.
  float headroom = 1;
};

struct AttentionKernels {
  /// Replaces each score by headroom * exp(score - the largest), after scaling and masking it, and
  /// returns 1 over their sum.
  float (*exponentiate)(const ScoreRow& row);
  /// `from` and `to` may be the same.
  void (*scale)(const float* from, float* to, int64_t count, float factor);
};

Refusal refuse_attention(const Node& node);
void lower_attention(const Node& node, Lowering& lowering);

}  // namespace falconet::cpu
