#pragma once

#include <vector>

#include "backends/cpu/attention/attention_kernels.hpp"
#include "backends/cpu/gemm/packing.hpp"

namespace falconet::cpu {

/// Attention's two products as GEMMs, on a copy of one kv head that is packed for the float32
/// microkernel. The caller owns that copy, `packed`. The number of keys may vary from run to run.
class PackedHead {
 public:
  /// `score_stride` is that of every ScoreBlock, which has at most tuning::attention_block_rows.
  PackedHead(Target target, int64_t max_keys, int64_t depth, int64_t value_depth,
             int64_t score_stride);

  int64_t packed_bytes() const { return values_at_ + values_.offset_of(values_.padded_columns); }
  size_t table_bytes() const { return k_offsets_.size() * sizeof(int32_t); }

  void pack(const HeadRows& keys, const HeadRows& values, std::byte* packed) const;

  /// These are the AttentionKernels of the same names, for the first `keys` of the `length` keys
  /// that were packed. `score` may write the scores of later keys too, and `weigh` writes rows
  /// that are `sum_stride` elements apart.
  void score(const float* queries, const std::byte* packed, int64_t keys, int64_t length,
             const ScoreBlock& scores) const;
  void weigh(const ScoreBlock& weights, const std::byte* packed, int64_t keys, float* sums,
             int64_t sum_stride) const;

 private:
  /// Multiplies by the panels that cover the first `wanted` of the `length` packed columns.
  void multiply(const PanelLayout& layout, const std::byte* packed, int64_t wanted, int64_t length,
                GemmArgs gemm) const;

  PanelLayout keys_;
  PanelLayout values_;
  /// The byte offset of the packed values, which follow the packed keys.
  int64_t values_at_;
  std::vector<float> zeros_;
  std::vector<int32_t> query_offsets_;
  std::vector<int32_t> score_offsets_;
  std::vector<int32_t> k_offsets_;
};

}  // namespace falconet::cpu
