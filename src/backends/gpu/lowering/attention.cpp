// Lowers Attention to one dispatch of attention.cl. One that is refused is decomposed instead.

#include "ops/linear/attention.hpp"

#include <algorithm>

#include "backends/gpu/lowering/supported_ops.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::gpu {
namespace {

using ops::Attention;

/// A thread adds up one vec4 of the values, which limits their depth. The keys' has the same limit,
/// so that the queries fit in the 16 KiB of shared memory that every device has.
constexpr int attention_threads = 64;
constexpr int64_t most_head_depth = 4 * attention_threads;

void describe_masks_and_limits(Dispatch& dispatch, const Node& node) {
  const auto add_mask = [&](size_t index, const std::string& name, std::string_view macro) {
    const Value mask = ops::optional_input(node.inputs, index);
    if (!mask) return;
    dispatch.define(macro, 1);
    dispatch.read(name, mask);
    const Shape strides = dense_strides(Shape(mask.shape()));
    for (int axis = 0; axis < 4; ++axis)
      dispatch.set(text("{}_{}", name, axis), mask.dim(axis) == 1 ? 0 : strides[axis]);
  };
  const auto add_limits = [&](size_t index, const std::string& name, std::string_view macro) {
    const Value numbers = ops::optional_input(node.inputs, index);
    if (!numbers) return;
    dispatch.define(macro, 1);
    dispatch.read(name, numbers);
    dispatch.set(name + "_step", numbers.size() == 1 ? 0 : 1);
  };
  add_mask(Attention::mask_input, "mask", "HAS_MASK");
  add_mask(Attention::hidden_input, "hidden", "HAS_HIDDEN");
  add_limits(Attention::lengths_input, "lengths", "HAS_LENGTHS");
  add_limits(Attention::offsets_input, "offsets", "HAS_OFFSETS");
}

/// A work-group with more rows reads the keys and values for more queries at once, but leaves fewer
/// work-groups to fill the device. `lanes` is the number of kv heads in the whole batch.
std::vector<Variant> attention_tilings(int64_t lanes, int64_t rows,
                                       const DispatchBuilder& builder) {
  const int64_t enough_groups = builder.is_software() ? 2 : 64;
  const int most_rows = builder.limits.has_fast_shared_memory || builder.is_software() ? 8 : 4;
  std::vector<Variant> variants;
  for (const int group_rows : {1, 4, 8}) {
    const int64_t tiles = ceil_div(rows, group_rows);
    const auto apply = [=](Dispatch& it) {
      it.define("ROWS", group_rows);
      it.set_divisor("row_tiles", tiles);
      it.launch(lanes * tiles, attention_threads);
    };
    const bool is_better =
        group_rows <= most_rows && 2 * rows > group_rows && lanes * tiles >= enough_groups;
    variants.insert(is_better ? variants.begin() : variants.end(),
                    {text("in groups of {} rows", group_rows), apply});
  }
  return variants;
}

}  // namespace

Refusal refuse_attention(const Node& node, const driver::Limits& limits) {
  const Value q = node.inputs[0];
  if (!is_fp32_or_fp16(q.dtype())) return text("it has no attention in {}", q.dtype());
  const int64_t depth = std::max<int64_t>(q.dim(3), node.inputs[2].dim(3));
  if (depth > most_head_depth) return "its heads are too deep";
  if (limits.threads < attention_threads) return "the device's work-groups are too small";
  if (1 + std::ranges::count_if(node.inputs, [](Value it) { return static_cast<bool>(it); }) >
      limits.bindings) {
    return "it has more operands than the device can bind";
  }
  // For each round of keys, a thread loops over their depth, their scores and a slice of values.
  const int64_t keys = node.as<Attention>()->readable_keys(node.inputs);
  if (ceil_div(keys, attention_threads) * (attention_threads + depth) > 3 * max_loop_iterations)
    return "it has too many keys";
  return std::nullopt;
}

void lower_attention(const Node& node, DispatchBuilder& builder) {
  const auto& op = *node.as<Attention>();
  const Shape q = node.inputs[0].shape();
  const Shape k = node.inputs[1].shape();
  const int64_t value_depth = node.inputs[2].dim(3);
  const int64_t kv_heads = k[op.head_axis()];
  const int64_t rows = q[1] * (q[2] / kv_heads);

  Dispatch dispatch(text("attention {}", node.inputs[1].dtype()), {"attention"}, node.origins);
  dispatch.read("q", node.inputs[0]);
  dispatch.read("k", node.inputs[1]);
  dispatch.read("v", node.inputs[2]);
  describe_masks_and_limits(dispatch, node);
  dispatch.define("DEPTH_VECS", ceil_div(q[3], 4));
  dispatch.define("VECTORISED", q[3] % 4 == 0 && value_depth % 4 == 0);
  dispatch.define("RESULT_VECTORISED", value_depth % 4 == 0);
  dispatch.set("queries", q[1]);
  dispatch.set("heads", q[2]);
  dispatch.set("depth", q[3]);
  dispatch.set("value_depth", value_depth);
  dispatch.set("keys", op.readable_keys(node.inputs));
  dispatch.set("rows", rows);
  dispatch.set_divisor("kv_heads", kv_heads);
  dispatch.set_divisor("sharing", q[2] / kv_heads);
  dispatch.set_divisor("value_vecs", ceil_div(value_depth, 4));
  dispatch.set("slices", attention_threads / ceil_div(value_depth, 4));
  dispatch.set("entry_step", k[1] * k[2]);
  dispatch.set("head_step", op.heads_first ? k[2] : 1);
  dispatch.set("key_step", op.heads_first ? 1 : k[2]);
  dispatch.set("causal", op.causal);
  dispatch.set("zeroes_nan_weights", op.zeroes_nan_weights);
  dispatch.set_float("query_scale", std::min(op.scale, 1.0F));
  dispatch.set_float("score_scale", std::max(op.scale, 1.0F));
  builder.add_with_maps(std::move(dispatch), node,
                        attention_tilings(q[0] * kv_heads, rows, builder));
}

}  // namespace falconet::gpu
