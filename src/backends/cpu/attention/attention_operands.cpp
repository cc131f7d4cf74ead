#include "backends/cpu/attention/attention_operands.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/shape_rule.hpp"

namespace falconet::cpu {
namespace {

/// The result of a row whose weights are all 0. It is NaN where one of the values isn't finite.
void weigh_by_zeros(const AttentionBlock& block, const AttentionRow& row, float* result) {
  const DType dtype = block.is_fp16 ? DType::float16 : DType::float32;
  std::fill_n(result, block.values.depth, 0.0F);
  for (int64_t key = 0; key < row.keys; ++key) {
    for (int64_t i = 0; i < block.values.depth; ++i) {
      if (!std::isfinite(load_real(block.values.row(key), dtype, i))) result[i] = NAN;
    }
  }
}

}  // namespace

AttentionOperands::BroadcastInput::BroadcastInput(const Node& node, size_t index) : index(index) {
  const Value input = ops::optional_input(node.inputs, index);
  is_present = static_cast<bool>(input);
  int64_t stride = 1;
  for (int axis = input ? input.rank() - 1 : -1; axis >= 0; --axis) {
    const int64_t extent = input.dim(axis);
    strides[axis] = extent == 1 ? 0 : stride;
    stride *= extent;
  }
}

AttentionOperands::AttentionOperands(const Node& node, Target target)
    : op(*node.as<ops::Attention>()),
      depth(node.inputs[0].dim(3)),
      value_depth(node.inputs[2].dim(3)),
      readable_keys(op.readable_keys(node.inputs)),
      kv_heads(node.inputs[1].dim(0) * node.inputs[1].dim(op.head_axis())),
      rows(element_count(node.inputs[0].shape(), 0, 3) / kv_heads),
      is_fp16(node.inputs[1].dtype() == DType::float16),
      kernels_(kernels<StreamedAttentionKernels>(target.isa)),
      queries_(node.inputs[0].dim(1)),
      heads_(node.inputs[0].dim(2)),
      kv_heads_per_entry_(node.inputs[1].dim(op.head_axis())),
      stored_keys_(node.inputs[1].dim(op.key_axis())),
      mask_(node, ops::Attention::mask_input),
      hidden_(node, ops::Attention::hidden_input),
      lengths_(node, ops::Attention::lengths_input),
      offsets_(node, ops::Attention::offsets_input) {}

int64_t AttentionOperands::length(const Buffers& buffers, int64_t kv_head) const {
  const auto* given = lengths_.at<int64_t>(buffers, kv_head / kv_heads_per_entry_);
  return given ? std::clamp<int64_t>(*given, 0, readable_keys) : readable_keys;
}

AttentionBlock AttentionOperands::block(const Buffers& buffers, int64_t kv_head, int64_t first_row,
                                        std::span<AttentionRow> storage) const {
  const int64_t batch = kv_head / kv_heads_per_entry_;
  const int64_t index = kv_head % kv_heads_per_entry_;
  const int64_t keys = length(buffers, kv_head);
  // Query i sees the keys up to i + offset.
  const auto* given_offset = offsets_.at<int64_t>(buffers, batch);
  const int64_t offset = !op.causal     ? keys
                         : given_offset ? std::min(*given_offset, keys)
                                        : keys - queries_;
  const int64_t group = heads_ / kv_heads_per_entry_;
  int64_t query = first_row / group;
  int64_t member = first_row % group;
  storage = storage.first(std::min<int64_t>(std::ssize(storage), rows - first_row));
  for (AttentionRow& row : storage) {
    const int64_t head = index * group + member;
    const int64_t position = (batch * queries_ + query) * heads_ + head;
    row = {buffers.input<float>(0) + position * depth, position * value_depth,
           std::clamp<int64_t>(query + offset + 1, 0, keys),
           mask_.at<float>(buffers, batch, head, query),
           hidden_.at<uint8_t>(buffers, batch, head, query)};
    if (++member == group) {
      member = 0;
      ++query;
    }
  }
  const int64_t first =
      batch * kv_heads_per_entry_ * stored_keys_ + index * (op.heads_first ? stored_keys_ : 1);
  const auto rows_of = [&](size_t input, int64_t width) {
    const int64_t bytes = width * (is_fp16 ? 2 : 4);
    return HeadRows{buffers.inputs[input] + first * bytes, width,
                    op.heads_first ? bytes : kv_heads_per_entry_ * bytes};
  };
  return {.rows = storage,
          .keys = rows_of(1, depth),
          .values = rows_of(2, value_depth),
          .is_fp16 = is_fp16,
          .query_scale = std::min(op.scale, 1.0F),
          .score_scale = std::max(op.scale, 1.0F),
          .headroom = 1 / static_cast<float>(std::bit_ceil<uint64_t>(keys)),
          .mask_repeats = mask_.strides[3] == 0,
          .hidden_repeats = hidden_.strides[3] == 0};
}

void AttentionOperands::finish(const Buffers& buffers, const AttentionBlock& block,
                               const float* partials) const {
  for (const AttentionRow& row : block.rows) {
    float* const result = buffers.output<float>() + row.result_offset;
    if (row.keys == 0 || (op.zeroes_nan_weights && std::isnan(partials[partial::total]))) {
      weigh_by_zeros(block, row, result);
    } else {
      // If every score is -infinity, the total and the sums are 0, which gives NaN.
      const float total = partials[partial::total];
      kernels_.scale(partials + partial::sums, result, value_depth,
                     op.zeroes_nan_weights && total == 0 ? 1 : 1 / total);
    }
    partials += partial::size(value_depth);
  }
}

}  // namespace falconet::cpu
