// The softmax between Attention's two GEMMs.

#include "backends/cpu/attention/attention_kernels.hpp"
#include "backends/cpu/simd/lanes.hpp"
#include "backends/cpu/simd/math.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

float exponentiate_scores(const ScoreRow& row) {
  const auto [scores, count, scale, mask, hidden, headroom] = row;
  Floats largest = splat(-infinity);
  for (int64_t i = 0; i < count; i += lanes) {
    Floats score = hn::Load(df, scores + i) * splat(scale);
    if (hidden != nullptr) {
      const auto is_visible = hn::Eq(load_lanes(hidden + i, count - i), hn::Zero(di));
      score = hn::IfThenElseZero(hn::RebindMask(df, is_visible), score);
    }
    if (mask != nullptr) score += load(df, mask + i, count - i);
    if (count - i < lanes)
      score = hn::IfThenElse(hn::FirstN(df, count - i), score, splat(-infinity));
    hn::Store(score, df, scores + i);
    largest = hn::Max(largest, score);
  }
  largest = hn::MaxOfLanes(df, largest);
  Floats sum = hn::Zero(df);
  for (int64_t i = 0; i < count; i += lanes) {
    const Floats weight = exp(hn::Load(df, scores + i) - largest) * splat(headroom);
    hn::Store(weight, df, scores + i);
    sum += weight;
  }
  return 1 / sum_of(sum);
}

void scale_row(const float* from, float* to, int64_t count, float factor) {
  for (int64_t i = 0; i < count; i += lanes)
    store(load(df, from + i, count - i) * splat(factor), df, to + i, count - i);
}

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const AttentionKernels& kernels_for<AttentionKernels, this_isa>() {
  static constexpr AttentionKernels table{FALCONET_SIMD_ISA::exponentiate_scores,
                                          FALCONET_SIMD_ISA::scale_row};
  return table;
}

}  // namespace falconet::cpu
