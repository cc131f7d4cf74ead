// Lowers Attention to a fused kernel, which never writes the scores to memory. No result depends on
// how the work is divided among threads.

#include <algorithm>

#include "backends/cpu/attention/attention_operands.hpp"
#include "backends/cpu/lowerings.hpp"
#include "backends/cpu/parallel_step.hpp"
#include "base/sizes.hpp"

namespace falconet::cpu {
namespace {

double attention_nanoseconds(const AttentionOperands& operands, Target target) {
  const double scores = static_cast<double>(operands.kv_heads) *
                        static_cast<double>(operands.rows + tuning::attention_overhead_rows) *
                        static_cast<double>(operands.readable_keys);
  const auto k_steps = static_cast<double>(operands.depth + operands.value_depth +
                                           tuning::attention_softmax_k_steps);
  return tuning::gemm_vector_step_ns * scores * k_steps / target.lanes();
}

/// A unit of work is one block of one kv head's rows.
void add_tiled_attention(const Node& node, const AttentionOperands& operands,
                         StepBuilder& builder) {
  const auto& tiled = kernels<TiledAttentionKernels>(builder.target.isa);
  const int threads = builder.context.threads;
  int64_t block_rows = tuning::attention_block_rows;
  if (threads > 1 && operands.kv_heads * ceil_div(operands.rows, block_rows) <
                         threads * tuning::attention_min_blocks_per_thread) {
    block_rows /= 2;
  }
  const int64_t blocks = ceil_div(operands.rows, block_rows);
  block_rows = std::min(block_rows, operands.rows);
  const int64_t partials_at =
      tiled.scratch_floats(block_rows, operands.depth, operands.value_depth);
  const Workload load{.units = operands.kv_heads * blocks,
                      .nanoseconds = attention_nanoseconds(operands, builder.target),
                      .scratch_size = bytes_for<float>(
                          partials_at + block_rows * partial::size(operands.value_depth))};
  add_parallel_step(
      builder, node, "attention", load, [=, &tiled](const Buffers& buffers, IndexRange units) {
        auto* const scratch = reinterpret_cast<float*>(buffers.scratch);
        std::array<AttentionRow, tuning::attention_block_rows> rows;
        for (int64_t unit = units.begin; unit < units.end; ++unit) {
          // Later causal blocks cost more, so taking them from both ends in turn balances the
          // tasks.
          const int64_t turn = unit % blocks;
          const int64_t number = turn % 2 == 0 ? turn / 2 : blocks - 1 - turn / 2;
          const AttentionBlock block = operands.block(buffers, unit / blocks, number * block_rows,
                                                      std::span(rows).first(block_rows));
          tiled.attend(block, scratch + partials_at, scratch);
          operands.finish(buffers, block, scratch + partials_at);
        }
      });
}

/// Attention for kv heads of few rows. It takes a head's keys in *segments* of a fixed length, and
/// merges their partials in order. So threads can share a head and still give the same bits.
class StreamedAttention {
 public:
  StreamedAttention(const AttentionOperands& operands, Target target)
      : operands(operands),
        block_floats(operands.rows * partial::size(operands.value_depth)),
        kernels_(kernels<StreamedAttentionKernels>(target.isa)) {}

  using Rows = std::array<AttentionRow, tuning::attention_max_streamed_rows>;

  static int64_t segments_in(int64_t keys) {
    return ceil_div(keys, tuning::attention_segment_keys);
  }

  const AttentionOperands operands;
  /// The size of the partials of one kv head's rows.
  const int64_t block_floats;

  uint64_t scratch_size() const { return (kernel_floats() + 2 * block_floats) * sizeof(float); }

  /// The two blocks of partials in the scratch memory.
  float* scratch_partials(const Buffers& buffers, int which) const {
    return reinterpret_cast<float*>(buffers.scratch) + kernel_floats() + which * block_floats;
  }

  void attend(const Buffers& buffers, const AttentionBlock& block, int64_t segment,
              float* partials) const {
    const int64_t begin = segment * tuning::attention_segment_keys;
    const int64_t end = std::min(begin + tuning::attention_segment_keys, block.rows.back().keys);
    if (begin >= end) return;
    kernels_.attend(block, begin, end, partials, reinterpret_cast<float*>(buffers.scratch));
  }

  /// Writes a block's results. `partials_of(segment)` gives each segment's, and the first of them
  /// are overwritten.
  template <class Partials>
  void merge(const Buffers& buffers, const AttentionBlock& block,
             const Partials& partials_of) const {
    float* const merged = partials_of(0);
    for (int64_t segment = 1; segment < segments_in(block.rows.back().keys); ++segment) {
      const float* const more = partials_of(segment);
      for (int64_t at = 0; at < block_floats; at += partial::size(operands.value_depth)) {
        kernels_.merge(merged + at, more + at, operands.value_depth);
      }
    }
    operands.finish(buffers, block, merged);
  }

 private:
  int64_t kernel_floats() const {
    return operands.rows * (tuning::attention_segment_keys + operands.depth);
  }

  const StreamedAttentionKernels& kernels_;
};

/// A unit of work is one kv head.
void add_attention_by_head(const Node& node, const StreamedAttention& streamed, double nanoseconds,
                           StepBuilder& builder) {
  add_parallel_step(
      builder, node, "attention in place",
      {streamed.operands.kv_heads, nanoseconds, streamed.scratch_size()},
      [streamed](const Buffers& buffers, IndexRange kv_heads) {
        StreamedAttention::Rows rows;
        for (int64_t kv_head = kv_heads.begin; kv_head < kv_heads.end; ++kv_head) {
          const AttentionBlock block = streamed.operands.block(buffers, kv_head, 0, rows);
          streamed.merge(buffers, block, [&](int64_t segment) {
            float* const partials = streamed.scratch_partials(buffers, segment == 0 ? 0 : 1);
            streamed.attend(buffers, block, segment, partials);
            return partials;
          });
        }
      });
}

/// One step shares the segments that exist in a run evenly among the tasks, and a second merges
/// them. The partials pass between the two in memory that the kernels own, because a value that a
/// lowering adds to the graph would stop the steps from being reused for the next token. No two
/// runs share a kernel at once, since a plan belongs to one session.
void add_attention_by_segment(const Node& node, const StreamedAttention& streamed,
                              double nanoseconds, StepBuilder& builder) {
  const int64_t kv_heads = streamed.operands.kv_heads;
  const int64_t most_segments = StreamedAttention::segments_in(streamed.operands.readable_keys);
  const Bytes store =
      Bytes::allocate(kv_heads * most_segments * streamed.block_floats * sizeof(float));
  const auto partials_of = [=, floats = streamed.block_floats](int64_t kv_head, int64_t segment) {
    return store.as<float>() + (kv_head * most_segments + segment) * floats;
  };
  const int64_t tasks = builder.task_count(nanoseconds, kv_heads * most_segments);
  Step& sharing = add_parallel_step(
      builder, node, "attention in place", {tasks, nanoseconds, streamed.scratch_size()},
      [=](const Buffers& buffers, IndexRange own_tasks) {
        int64_t keys = 0;
        for (int64_t kv_head = 0; kv_head < kv_heads; ++kv_head)
          keys += streamed.operands.length(buffers, kv_head);
        // A segment goes to the task whose share of all the keys holds its middle.
        const IndexRange share{keys * own_tasks.begin / tasks, keys * own_tasks.end / tasks};
        StreamedAttention::Rows rows;
        for (int64_t kv_head = 0, before = 0; kv_head < kv_heads && before < share.end; ++kv_head) {
          const int64_t length = streamed.operands.length(buffers, kv_head);
          const AttentionBlock block = streamed.operands.block(buffers, kv_head, 0, rows);
          for (int64_t segment = 0; segment < StreamedAttention::segments_in(length); ++segment) {
            const int64_t begin = segment * tuning::attention_segment_keys;
            const int64_t middle =
                before + begin + std::min(length - begin, tuning::attention_segment_keys) / 2;
            if (middle < share.begin || middle >= share.end) continue;
            streamed.attend(buffers, block, segment, partials_of(kv_head, segment));
          }
          before += length;
        }
      });
  sharing.outputs.clear();
  add_parallel_step(builder, node, "attention merge", {}, [=](const Buffers& buffers, IndexRange) {
    StreamedAttention::Rows rows;
    for (int64_t kv_head = 0; kv_head < kv_heads; ++kv_head) {
      streamed.merge(buffers, streamed.operands.block(buffers, kv_head, 0, rows),
                     [&](int64_t segment) { return partials_of(kv_head, segment); });
    }
  });
}

}  // namespace

Refusal refuse_attention(const Node& node, Target /*target*/) {
  const Value keys = node.inputs[1];
  const ops::Attention& op = *node.as<ops::Attention>();
  // The tiled kernel counts keys in int32.
  if (node.inputs[0].dtype() != DType::float32 || keys.size() == 0 ||
      op.readable_keys(node.inputs) == 0 || keys.dim(op.key_axis()) > INT32_MAX ||
      std::max(keys.dim(3), node.inputs[2].dim(3)) > tuning::attention_max_depth) {
    return text("it has no fused attention for keys of {}", keys.type());
  }
  return std::nullopt;
}

void lower_attention(const Node& node, StepBuilder& builder) {
  const AttentionOperands operands(node, builder.target);
  if (operands.rows > tuning::attention_max_streamed_rows) {
    return add_tiled_attention(node, operands, builder);
  }
  const StreamedAttention streamed(operands, builder.target);
  const double nanoseconds = attention_nanoseconds(operands, builder.target);
  const int threads = builder.context.threads;
  const bool are_heads_uneven =
      operands.kv_heads % threads != 0 &&
      operands.kv_heads < threads * tuning::attention_min_blocks_per_thread;
  if (are_heads_uneven && operands.readable_keys > tuning::attention_segment_keys) {
    add_attention_by_segment(node, streamed, nanoseconds, builder);
  } else {
    add_attention_by_head(node, streamed, nanoseconds, builder);
  }
}

}  // namespace falconet::cpu
