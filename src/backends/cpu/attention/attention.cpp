// Lowers Attention to one fused kernel.

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "backends/cpu/attention/attention_kernels.hpp"
#include "backends/cpu/gemm/packing.hpp"
#include "backends/cpu/lowerings.hpp"
#include "base/call_context.hpp"
#include "ops/linear/attention.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::cpu {
namespace {

/// Packs a head's keys and values, and then takes a block of queries at a time through both GEMMs
/// and the softmax between them, so that the scores never leave the cache. A unit of work is one
/// block of queries of one head.
class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Node& node, Target target)
      : kernels_(kernels<AttentionKernels>(target.isa)),
        scale_(node.as<ops::Attention>()->scale),
        zeroes_nan_weights_(node.as<ops::Attention>()->zeroes_nan_weights),
        queries_(node.inputs[0].dim(1)),
        heads_(node.inputs[0].dim(2)),
        blocks_(ceil_div(queries_, tuning::attention_block_queries)),
        keys_(f32_microkernel(target), target.isa, 1, node.inputs[0].dim(3), node.inputs[1].dim(1)),
        values_(f32_microkernel(target), target.isa, 1, node.inputs[1].dim(1),
                node.inputs[2].dim(3)),
        zeros_(std::max(keys_.width_of(0), values_.width_of(0))),
        query_offsets_(even_offsets(tuning::attention_block_queries, keys_.k_steps * 4)),
        score_offsets_(even_offsets(tuning::attention_block_queries, keys_.padded_columns * 4)),
        k_offsets_(even_offsets(std::max(keys_.k_steps, values_.k_steps), 4)),
        values_at_(keys_.offset_of(keys_.padded_columns)),
        scores_at_(values_at_ + values_.offset_of(values_.padded_columns)),
        queries_at_(scores_at_ + tuning::attention_block_queries * keys_.padded_columns * 4) {
    units = node.inputs[0].dim(0) * heads_ * blocks_;
    const Shape scores{node.inputs[0].dim(0), heads_, queries_, keys_.columns};
    if (const Value mask = ops::optional_input(node.inputs, 3)) {
      mask_strides_ = broadcast_strides(mask.shape(), scores);
    }
    if (const Value hidden = ops::optional_input(node.inputs, 4)) {
      hidden_strides_ = broadcast_strides(hidden.shape(), scores);
    }
  }

  int64_t units = 0;
  int64_t tasks = 1;

  size_t scratch_size() const {
    return queries_at_ + tuning::attention_block_queries * keys_.k_steps * 4;
  }

  void run(const Buffers& buffers, int64_t task) const override {
    const IndexRange share = share_of(units, task, tasks);
    for (int64_t unit = share.begin; unit < share.end && !should_stop(); ++unit) {
      const int64_t batch = unit / blocks_ / heads_;
      const int64_t head = unit / blocks_ % heads_;
      if (unit == share.begin || unit % blocks_ == 0) pack(buffers, batch, head);
      const int64_t first = unit % blocks_ * tuning::attention_block_queries;
      attend(buffers, batch, head,
             {first, std::min(first + tuning::attention_block_queries, queries_)});
    }
  }

 private:
  void pack(const Buffers& buffers, int64_t batch, int64_t head) const {
    const int64_t first = batch * keys_.columns * heads_ + head;
    const WeightMatrix keys{buffers.inputs[1] + first * keys_.k_steps * 4, nullptr, 1,
                            heads_ * keys_.k_steps};
    const WeightMatrix values{buffers.inputs[2] + first * values_.columns * 4, nullptr,
                              heads_ * values_.columns, 1};
    for (int64_t panel = 0; panel < keys_.panels(); ++panel) {
      keys_.kernel.pack(keys_, panel, keys, buffers.scratch + keys_.offset_of(keys_.starts[panel]),
                        nullptr);
    }
    for (int64_t panel = 0; panel < values_.panels(); ++panel) {
      values_.kernel.pack(values_, panel, values,
                          buffers.scratch + values_at_ + values_.offset_of(values_.starts[panel]),
                          nullptr);
    }
  }

  void multiply(const PanelLayout& layout, const std::byte* packed, GemmArgs gemm) const {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    gemm.k_offsets = k_offsets_.data();
    gemm.k_steps = gemm.k_steps_per_segment = layout.k_steps;
    gemm.bias = zeros_.data();
    gemm.output_params = {DType::float32, -infinity, infinity};
    for (int64_t panel = 0; panel < layout.panels(); ++panel) {
      gemm.panel = packed + layout.offset_of(layout.starts[panel]);
      gemm.columns = static_cast<int>(layout.columns_of(panel).size());
      layout.code.multiply(gemm);
      gemm.out += int64_t{gemm.columns} * 4;
    }
  }

  void attend(const Buffers& buffers, int64_t batch, int64_t head, IndexRange queries) const {
    const int64_t first = (batch * queries_ + queries.begin) * heads_ + head;
    std::byte* scores = buffers.scratch + scores_at_;
    auto* scaled_queries = reinterpret_cast<float*>(buffers.scratch + queries_at_);
    for (int64_t i = 0; i < queries.size(); ++i) {
      kernels_.scale(buffers.input<float>(0) + (first + i * heads_) * keys_.k_steps,
                     scaled_queries + i * keys_.k_steps, keys_.k_steps, std::min(scale_, 1.0F));
    }
    multiply(keys_, buffers.scratch,
             {.a = buffers.scratch + queries_at_,
              .row_offsets = query_offsets_.data(),
              .rows = queries.size(),
              .out = scores,
              .out_stride = keys_.padded_columns * 4});
    std::array<float, tuning::attention_block_queries> factors{};
    ScoreRow row{.count = keys_.columns,
                 .scale = std::max(scale_, 1.0F),
                 .headroom = 1 / static_cast<float>(std::bit_ceil<uint64_t>(keys_.columns))};
    for (int64_t i = 0; i < queries.size(); ++i) {
      const auto offset = [&](const Shape& strides) {
        return batch * strides[0] + head * strides[1] + (queries.begin + i) * strides[2];
      };
      row.scores = reinterpret_cast<float*>(scores + score_offsets_[i]);
      if (!mask_strides_.empty()) row.mask = buffers.input<float>(3) + offset(mask_strides_);
      if (!hidden_strides_.empty())
        row.hidden = buffers.input<uint8_t>(4) + offset(hidden_strides_);
      factors[i] = kernels_.exponentiate(row);
      if (zeroes_nan_weights_ && std::isnan(factors[i])) {
        std::fill_n(row.scores, row.count, 0.0F);
        factors[i] = 1;
      }
    }
    // The softmax's division is applied to the results, since there are fewer of them than scores.
    float* out = buffers.output<float>() + first * values_.columns;
    const int64_t stride = heads_ * values_.columns;
    multiply(values_, buffers.scratch + values_at_,
             {.a = scores,
              .row_offsets = score_offsets_.data(),
              .rows = queries.size(),
              .out = reinterpret_cast<std::byte*>(out),
              .out_stride = stride * 4});
    for (int64_t i = 0; i < queries.size(); ++i)
      kernels_.scale(out + i * stride, out + i * stride, values_.columns, factors[i]);
  }

  const AttentionKernels& kernels_;
  float scale_;
  bool zeroes_nan_weights_;
  int64_t queries_;
  int64_t heads_;
  int64_t blocks_;
  PanelLayout keys_;
  PanelLayout values_;
  std::vector<float> zeros_;
  std::vector<int32_t> query_offsets_;
  std::vector<int32_t> score_offsets_;
  std::vector<int32_t> k_offsets_;
  /// Each is empty if its input is absent.
  Shape mask_strides_;
  Shape hidden_strides_;
  /// Offsets in the scratch memory, which starts with the packed keys.
  int64_t values_at_;
  int64_t scores_at_;
  int64_t queries_at_;
};

}  // namespace

Refusal refuse_attention(const Node& node, Target /*target*/) {
  const Value keys = node.inputs[1];
  const auto repeats_along_keys = [&](size_t input) {
    const Value mask = ops::optional_input(node.inputs, input);
    return mask && mask.dim(3) != keys.dim(1);
  };
  // The GEMM's row offsets are int32, and count bytes.
  constexpr int64_t longest_row = INT32_MAX / 4 / tuning::attention_block_queries;
  const ops::Attention& op = *node.as<ops::Attention>();
  if (op.heads_first || op.causal || keys.dim(2) != node.inputs[0].dim(2) ||
      ops::optional_input(node.inputs, ops::Attention::lengths_input) ||
      keys.dtype() != DType::float32 || keys.size() == 0 || repeats_along_keys(3) ||
      repeats_along_keys(4) || keys.dim(1) > longest_row ||
      keys.dim(2) * keys.dim(3) > longest_row) {
    return text("it has no fused attention for keys of {}", keys.type());
  }
  return std::nullopt;
}

void lower_attention(const Node& node, StepBuilder& builder) {
  auto kernel = std::make_unique<AttentionKernel>(node, builder.target);
  const double scores = static_cast<double>(kernel->units * tuning::attention_block_queries) *
                        static_cast<double>(node.inputs[1].dim(1));
  const auto k_steps = static_cast<double>(node.inputs[1].dim(3) + node.inputs[2].dim(3) +
                                           tuning::attention_softmax_k_steps);
  const int64_t tasks = kernel->tasks = builder.task_count(
      tuning::gemm_vector_step_ns * scores * k_steps / builder.target.lanes(), kernel->units);
  const size_t scratch_size = kernel->scratch_size();
  // Its tables are mostly an offset for each key.
  const size_t table_bytes = sizeof(AttentionKernel) + node.inputs[1].dim(1) * sizeof(int32_t);
  builder.add_step(node, "attention", std::move(kernel), tasks, scratch_size).table_bytes =
      table_bytes;
}

}  // namespace falconet::cpu
