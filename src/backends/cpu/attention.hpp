#pragma once

#include "backends/cpu/lowering.hpp"

namespace falconet::cpu {

struct AttentionKernels {
  /// Replaces a row of scores by exp(scale * score + mask - their largest), and returns 1 over
  /// their sum. The row has room for whole vectors. `mask` may be null.
  float (*exponentiate)(float* scores, int64_t count, float scale, const float* mask);
  void (*scale)(float* values, int64_t count, float factor);
};

Refusal refuse_attention(const Node& node);
void lower_attention(const Node& node, Lowering& lowering);

}  // namespace falconet::cpu
