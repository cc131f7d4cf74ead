#include "backends/cpu/attention.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "backends/cpu/packing.hpp"
#include "base/call_context.hpp"
#include "ops/linear/attention.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::cpu {
namespace {

/// The queries whose scores are held at once.
constexpr int64_t block = 24;

/// Packs a head's keys and values, and takes a block of queries through both products and the
/// softmax between them, so that the scores never leave the cache.
class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Node& node, Target target)
      : kernels_(kernels<AttentionKernels>(target.isa)),
        scale_(node.as<ops::Attention>()->scale),
        zeroes_nan_weights_(node.as<ops::Attention>()->zeroes_nan_weights),
        queries_(node.inputs[0].dim(1)),
        heads_(node.inputs[0].dim(2)),
        blocks_(ceil_div(queries_, block)),
        keys_(Arithmetic::floats, target, 1, node.inputs[0].dim(3), node.inputs[1].dim(1)),
        values_(Arithmetic::floats, target, 1, node.inputs[1].dim(1), node.inputs[2].dim(3)),
        zeros_(std::max(keys_.width_of(0), values_.width_of(0))),
        query_offsets_(even_offsets(block, keys_.steps * 4)),
        score_offsets_(even_offsets(block, keys_.padded_columns * 4)),
        step_offsets_(even_offsets(std::max(keys_.steps, values_.steps), 4)),
        values_at_(keys_.offset_of(keys_.padded_columns)),
        scores_at_(values_at_ + values_.offset_of(values_.padded_columns)),
        queries_at_(scores_at_ + block * keys_.padded_columns * 4) {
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

  size_t scratch_size() const { return queries_at_ + block * keys_.steps * 4; }

  void run(const Buffers& buffers, int64_t task) const override {
    const Span mine = share_of(units, task, tasks);
    for (int64_t unit = mine.begin; unit < mine.end && !should_stop(); ++unit) {
      const int64_t entry = unit / blocks_ / heads_;
      const int64_t head = unit / blocks_ % heads_;
      if (unit == mine.begin || unit % blocks_ == 0) pack(buffers, entry, head);
      const int64_t first = unit % blocks_ * block;
      attend(buffers, entry, head, {first, std::min(first + block, queries_)});
    }
  }

 private:
  void pack(const Buffers& buffers, int64_t entry, int64_t head) const {
    const int64_t first = entry * keys_.columns * heads_ + head;
    const Matrix keys{buffers.inputs[1] + first * keys_.steps * 4, nullptr, 1,
                      heads_ * keys_.steps};
    const Matrix values{buffers.inputs[2] + first * values_.columns * 4, nullptr,
                        heads_ * values_.columns, 1};
    for (int64_t panel = 0; panel < keys_.panels(); ++panel) {
      pack_panel(keys_, panel, keys, buffers.scratch + keys_.offset_of(keys_.starts[panel]),
                 nullptr);
    }
    for (int64_t panel = 0; panel < values_.panels(); ++panel) {
      pack_panel(values_, panel, values,
                 buffers.scratch + values_at_ + values_.offset_of(values_.starts[panel]), nullptr);
    }
  }

  void multiply(const PanelLayout& layout, const std::byte* packed, Product product) const {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    product.step_offsets = step_offsets_.data();
    product.steps = product.steps_in_run = layout.steps;
    product.bias = zeros_.data();
    product.finish = {DType::float32, -infinity, infinity};
    for (int64_t panel = 0; panel < layout.panels(); ++panel) {
      product.panel = packed + layout.offset_of(layout.starts[panel]);
      product.columns = static_cast<int>(layout.columns_of(panel).size());
      layout.kernel.multiply(product);
      product.out += int64_t{product.columns} * 4;
    }
  }

  void attend(const Buffers& buffers, int64_t entry, int64_t head, Span queries) const {
    const int64_t first = (entry * queries_ + queries.begin) * heads_ + head;
    std::byte* scores = buffers.scratch + scores_at_;
    auto* scaled_queries = reinterpret_cast<float*>(buffers.scratch + queries_at_);
    for (int64_t i = 0; i < queries.size(); ++i) {
      kernels_.scale(buffers.input<float>(0) + (first + i * heads_) * keys_.steps,
                     scaled_queries + i * keys_.steps, keys_.steps, std::min(scale_, 1.0F));
    }
    multiply(keys_, buffers.scratch,
             {.a = buffers.scratch + queries_at_,
              .row_offsets = query_offsets_.data(),
              .rows = queries.size(),
              .out = scores,
              .out_stride = keys_.padded_columns * 4});
    std::array<float, block> factors{};
    ScoreRow row{.count = keys_.columns,
                 .scale = std::max(scale_, 1.0F),
                 .headroom = 1 / static_cast<float>(std::bit_ceil<uint64_t>(keys_.columns))};
    for (int64_t i = 0; i < queries.size(); ++i) {
      const auto offset = [&](const Shape& strides) {
        return entry * strides[0] + head * strides[1] + (queries.begin + i) * strides[2];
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
    // The results are divided by the sums, since there are fewer of them than scores.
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
  std::vector<int32_t> step_offsets_;
  /// Each is empty if its input is absent.
  Shape mask_strides_;
  Shape hidden_strides_;
  /// Offsets in the scratch memory, which starts with the packed keys.
  int64_t values_at_;
  int64_t scores_at_;
  int64_t queries_at_;
};

}  // namespace

Refusal refuse_attention(const Node& node) {
  const Value keys = node.inputs[1];
  const auto repeats_along_keys = [&](size_t input) {
    const Value mask = ops::optional_input(node.inputs, input);
    return mask && mask.dim(3) != keys.dim(1);
  };
  constexpr int64_t longest_row = INT32_MAX / 4 / block;
  if (keys.dtype() != DType::float32 || keys.size() == 0 || repeats_along_keys(3) ||
      repeats_along_keys(4) || keys.dim(1) > longest_row ||
      keys.dim(2) * keys.dim(3) > longest_row) {
    return text("it has no fused attention for keys of {}", keys.type());
  }
  return std::nullopt;
}

void lower_attention(const Node& node, Lowering& lowering) {
  auto kernel = std::make_unique<AttentionKernel>(node, lowering.target);
  const double scores =
      static_cast<double>(kernel->units * block) * static_cast<double>(node.inputs[1].dim(1));
  const auto steps = static_cast<double>(node.inputs[1].dim(3) + node.inputs[2].dim(3) + 20);
  const int64_t tasks = kernel->tasks =
      lowering.task_count(0.2 * scores * steps / lowering.target.lanes(), kernel->units);
  const size_t scratch_size = kernel->scratch_size();
  // Its tables are mostly an offset for each key.
  const size_t table_bytes = sizeof(AttentionKernel) + node.inputs[1].dim(1) * sizeof(int32_t);
  lowering.add_step(node, "attention", std::move(kernel), tasks, scratch_size).table_bytes =
      table_bytes;
}

}  // namespace falconet::cpu
