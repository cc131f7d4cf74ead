#pragma once

#include <array>

#include "backends/cpu/attention/attention_kernels.hpp"
#include "backends/cpu/step_builder.hpp"
#include "ops/linear/attention.hpp"

namespace falconet::cpu {

/// Finds an Attention node's rows, keys and values in the buffers of a run.
///
/// The kv heads are numbered across the whole batch. A kv head's rows go query by query, so that
/// neighbouring rows have nearly the same causal limit.
class AttentionOperands {
 public:
  AttentionOperands(const Node& node, Target target);

  const ops::Attention op;
  const int64_t depth;
  const int64_t value_depth;
  const int64_t readable_keys;
  const int64_t kv_heads;
  /// The rows of one kv head.
  const int64_t rows;
  const bool is_fp16;

  /// The keys that exist in this run for a kv head.
  int64_t length(const Buffers& buffers, int64_t kv_head) const;

  /// Describes as many of a kv head's rows as `storage` holds, from `first_row` on.
  AttentionBlock block(const Buffers& buffers, int64_t kv_head, int64_t first_row,
                       std::span<AttentionRow> storage) const;

  /// Writes the rows' results, given their partials for all the keys.
  void finish(const Buffers& buffers, const AttentionBlock& block, const float* partials) const;

 private:
  /// The strides with which an optional input broadcasts against the scores.
  struct BroadcastInput {
    BroadcastInput(const Node& node, size_t index);

    /// Null if the input is absent.
    template <class T>
    const T* at(const Buffers& buffers, int64_t batch, int64_t head = 0, int64_t query = 0) const {
      if (!is_present) return nullptr;
      return buffers.input<T>(index) + batch * strides[0] + head * strides[1] + query * strides[2];
    }

    size_t index;
    bool is_present;
    std::array<int64_t, 4> strides{};
  };

  const StreamedAttentionKernels& kernels_;
  int64_t queries_;
  int64_t heads_;
  int64_t kv_heads_per_entry_;
  int64_t stored_keys_;
  BroadcastInput mask_;
  BroadcastInput hidden_;
  BroadcastInput lengths_;
  BroadcastInput offsets_;
};

}  // namespace falconet::cpu
