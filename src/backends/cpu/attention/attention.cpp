// Lowers Attention to one fused kernel.

#include "ops/linear/attention.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cpu/attention/attention_kernels.hpp"
#include "backends/cpu/attention/packed_head.hpp"
#include "backends/cpu/lowerings.hpp"
#include "base/call_context.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::cpu {
namespace {

using ops::Attention;

/// The strides with which an optional input of Attention broadcasts against the scores.
struct BroadcastInput {
  BroadcastInput(const Node& node, size_t index) : index(index) {
    const Value input = ops::optional_input(node.inputs, index);
    is_present = static_cast<bool>(input);
    int64_t stride = 1;
    for (int axis = input ? input.rank() - 1 : -1; axis >= 0; --axis) {
      const int64_t extent = input.dim(axis);
      strides[axis] = extent == 1 ? 0 : stride;
      stride *= extent;
    }
  }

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

/// Takes a block of rows at a time through both products and the softmax between them, so that the
/// scores never leave the cache. A *row* is one head of one query. A kv head's rows go query by
/// query, so that a block's rows have nearly the same causal limit, and the keys beyond it are
/// skipped. A unit of work is one block of one kv head.
///
/// A kv head with many rows is packed, once for each task that works on it. One with few, as in
/// decoding, is read in place.
class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Node& node, const StepBuilder& builder)
      : kernels_(kernels<AttentionKernels>(builder.target.isa)),
        op_(*node.as<Attention>()),
        queries_(node.inputs[0].dim(1)),
        heads_(node.inputs[0].dim(2)),
        depth_(node.inputs[0].dim(3)),
        value_depth_(node.inputs[2].dim(3)),
        kv_heads_(node.inputs[1].dim(op_.head_axis())),
        stored_keys_(node.inputs[1].dim(op_.key_axis())),
        readable_keys_(op_.readable_keys(node.inputs)),
        group_(heads_ / kv_heads_),
        rows_(queries_ * group_),
        blocks_(ceil_div(rows_, block_rows)),
        units_(node.inputs[0].dim(0) * kv_heads_ * blocks_),
        score_stride_(round_up(readable_keys_, int64_t{builder.target.lanes()})),
        mask_(node, Attention::mask_input),
        hidden_(node, Attention::hidden_input),
        lengths_(node, Attention::lengths_input),
        offsets_(node, Attention::offsets_input) {
    if (rows_ > tuning::attention_max_unpacked_rows) {
      packed_.emplace(builder.target, readable_keys_, depth_, value_depth_, score_stride_);
    }
    const int64_t held_rows = std::min(rows_, block_rows);
    scores_at_ = packed_ ? packed_->packed_bytes() : 0;
    vectors_at_ = scores_at_ + held_rows * score_stride_ * 4;
    scratch_size = vectors_at_ + held_rows * std::max(depth_, value_depth_) * 4;

    const int64_t kv_heads_in_batch = units_ / blocks_;
    const double scores = static_cast<double>(kv_heads_in_batch) *
                          static_cast<double>(rows_ + tuning::attention_overhead_rows) *
                          static_cast<double>(readable_keys_);
    const auto k_steps =
        static_cast<double>(depth_ + value_depth_ + tuning::attention_softmax_k_steps);
    tasks = builder.task_count(
        tuning::gemm_vector_step_ns * scores * k_steps / builder.target.lanes(), units_);
  }

  int64_t tasks = 1;
  size_t scratch_size = 0;

  bool packs() const { return packed_.has_value(); }
  size_t table_bytes() const { return sizeof *this + (packed_ ? packed_->table_bytes() : 0); }

  void run(const Buffers& buffers, int64_t task) const override {
    const IndexRange share = share_of(units_, task, tasks);
    KvHead head;
    for (int64_t unit = share.begin; unit < share.end && !should_stop(); ++unit) {
      const int64_t turn = unit % blocks_;
      if (unit == share.begin || turn == 0) {
        head = kv_head(buffers, unit / blocks_ / kv_heads_, unit / blocks_ % kv_heads_);
        if (packed_ && head.keys.count > 0) packed_->pack(head.keys, head.values, buffers.scratch);
      }
      // Later causal blocks cost more, so taking them from both ends in turn balances the tasks.
      const int64_t block = !op_.causal ? turn : turn % 2 == 0 ? turn / 2 : blocks_ - 1 - turn / 2;
      attend(buffers, head, {block * block_rows, std::min((block + 1) * block_rows, rows_)});
    }
  }

 private:
  static constexpr int64_t block_rows = tuning::attention_block_rows;

  struct KvHead {
    int64_t batch = 0;
    int64_t index = 0;
    /// Only the rows that exist in this run.
    HeadRows keys;
    HeadRows values;
    /// Query i sees the keys up to i + offset.
    int64_t offset = 0;

    int64_t keys_seen_by(int64_t query) const {
      return std::clamp<int64_t>(query + offset + 1, 0, keys.count);
    }
  };

  struct Row {
    int64_t query;
    int64_t head;
    /// Which vector of q, and of the result, it is.
    int64_t position;
    /// The reciprocal of the sum of its weights.
    float factor;
  };

  KvHead kv_head(const Buffers& buffers, int64_t batch, int64_t index) const {
    const auto* given_length = lengths_.at<int64_t>(buffers, batch);
    const auto* given_offset = offsets_.at<int64_t>(buffers, batch);
    const int64_t length =
        given_length ? std::clamp<int64_t>(*given_length, 0, readable_keys_) : readable_keys_;
    const int64_t offset = !op_.causal    ? length
                           : given_offset ? std::min(*given_offset, length)
                                          : length - queries_;
    const int64_t first =
        batch * kv_heads_ * stored_keys_ + index * (op_.heads_first ? stored_keys_ : 1);
    const auto rows_of = [&](size_t input, int64_t depth) {
      return HeadRows{buffers.input<float>(input) + first * depth, length, depth,
                      op_.heads_first ? depth : kv_heads_ * depth};
    };
    return {batch, index, rows_of(1, depth_), rows_of(2, value_depth_), offset};
  }

  void attend(const Buffers& buffers, KvHead head, IndexRange block) const {
    const ScoreBlock scores{reinterpret_cast<float*>(buffers.scratch + scores_at_), block.size(),
                            score_stride_};
    // It holds the scaled queries, and may later hold the weighted sums.
    auto* vectors = reinterpret_cast<float*>(buffers.scratch + vectors_at_);
    std::array<Row, block_rows> rows;
    int64_t query = block.begin / group_;
    int64_t member = block.begin % group_;
    for (int64_t i = 0; i < block.size(); ++i) {
      const int64_t own_head = head.index * group_ + member;
      rows[i] = {query, own_head, (head.batch * queries_ + query) * heads_ + own_head, 1};
      kernels_.scale(buffers.input<float>(0) + rows[i].position * depth_, vectors + i * depth_,
                     depth_, std::min(op_.scale, 1.0F));
      if (++member == group_) {
        member = 0;
        ++query;
      }
    }

    const int64_t keys = head.keys_seen_by(rows[block.size() - 1].query);
    float* sums = vectors;
    int64_t sum_stride = value_depth_;
    if (packed_ && keys > 0) {
      // Without groups, the rows are evenly spaced in the result, so the GEMM can write there.
      if (group_ == 1) {
        sums = buffers.output<float>() + rows[0].position * value_depth_;
        sum_stride *= heads_;
      }
      packed_->score(vectors, buffers.scratch, keys, head.keys.count, scores);
      exponentiate(buffers, head, rows, scores, keys);
      packed_->weigh(scores, buffers.scratch, keys, sums, sum_stride);
    } else {
      head.keys.count = head.values.count = keys;
      kernels_.score(vectors, head.keys, scores);
      exponentiate(buffers, head, rows, scores, keys);
      kernels_.weigh(scores, head.values, vectors);
    }
    // The softmax's division is applied to the results, since there are fewer of them than scores.
    for (int64_t i = 0; i < block.size(); ++i) {
      kernels_.scale(sums + i * sum_stride,
                     buffers.output<float>() + rows[i].position * value_depth_, value_depth_,
                     rows[i].factor);
    }
  }

  /// Turns the first `keys` scores of each row into weights, and sets the rows' factors.
  void exponentiate(const Buffers& buffers, const KvHead& head, std::span<Row> rows,
                    const ScoreBlock& scores, int64_t keys) const {
    ScoreRow line{.scale = std::max(op_.scale, 1.0F),
                  .mask_repeats = mask_.strides[3] == 0,
                  .hidden_repeats = hidden_.strides[3] == 0,
                  .headroom = 1 / static_cast<float>(std::bit_ceil<uint64_t>(keys))};
    for (int64_t i = 0; i < scores.rows; ++i) {
      Row& row = rows[i];
      line.scores = scores.data + i * scores.stride;
      line.count = head.keys_seen_by(row.query);
      line.mask = mask_.at<float>(buffers, head.batch, row.head, row.query);
      line.hidden = hidden_.at<uint8_t>(buffers, head.batch, row.head, row.query);
      if (line.count > 0) row.factor = kernels_.exponentiate(line);
      if (op_.zeroes_nan_weights && std::isnan(row.factor)) {
        line.count = 0;
        row.factor = 1;
      }
      std::fill(line.scores + line.count, line.scores + keys, 0.0F);
    }
  }

  const AttentionKernels& kernels_;
  Attention op_;
  int64_t queries_;
  int64_t heads_;
  int64_t depth_;
  int64_t value_depth_;
  int64_t kv_heads_;
  int64_t stored_keys_;
  int64_t readable_keys_;
  /// The heads, rows and blocks of one kv head.
  int64_t group_;
  int64_t rows_;
  int64_t blocks_;
  int64_t units_;
  int64_t score_stride_;
  BroadcastInput mask_;
  BroadcastInput hidden_;
  BroadcastInput lengths_;
  BroadcastInput offsets_;
  std::optional<PackedHead> packed_;
  /// Byte offsets in the scratch memory, which starts with the packed head.
  int64_t scores_at_;
  int64_t vectors_at_;
};

}  // namespace

Refusal refuse_attention(const Node& node, Target /*target*/) {
  const Value keys = node.inputs[1];
  const Attention& op = *node.as<Attention>();
  // The GEMM's row offsets are int32, and count bytes.
  constexpr int64_t longest_row = INT32_MAX / 4 / tuning::attention_block_rows;
  if (keys.dtype() != DType::float32 || keys.size() == 0 || op.readable_keys(node.inputs) == 0 ||
      keys.dim(op.key_axis()) > longest_row || keys.dim(3) > longest_row) {
    return text("it has no fused attention for keys of {}", keys.type());
  }
  return std::nullopt;
}

void lower_attention(const Node& node, StepBuilder& builder) {
  auto owned = std::make_unique<AttentionKernel>(node, builder);
  const AttentionKernel& kernel = *owned;
  Step& step = builder.add_step(node, kernel.packs() ? "attention" : "attention in place",
                                std::move(owned), kernel.tasks, kernel.scratch_size);
  step.table_bytes = kernel.table_bytes();
}

}  // namespace falconet::cpu
