// The order of the passes, and the rewrite rules that each applies.

#include "passes/optimise.hpp"

#include <algorithm>

#include "base/call_context.hpp"
#include "ops/linear/held_weights.hpp"
#include "passes/duplicates.hpp"
#include "passes/layout.hpp"
#include "passes/plugin/offer_layers.hpp"
#include "passes/reduce_precision.hpp"
#include "passes/rewriter.hpp"
#include "passes/rules.hpp"
#include "passes/transformer/join_projections.hpp"
#include "passes/transformer/slice_early.hpp"
#include "passes/update_in_place.hpp"
#include "passes/weights/float_activations.hpp"
#include "passes/weights/tie_embeddings.hpp"
#include "passes/widen_fp16.hpp"

namespace falconet {
namespace passes {
namespace {

// Composites are found while the graph is still as the exporter wrote it. Folding needn't come this
// early, but it leaves fewer nodes for the later passes to copy.
constexpr RewriteRule recognition[] = {
    fold_quantisation,   sum_in_integers,      release_weights,
    recognise_attention, recognise_normalise,  recognise_keras_normalise,
    recognise_softmax,   recognise_activation, fold_scale_and_shift,
    drop_identity,       expand_small_power,   reduce_before_reshape,
    share_repeated_heads};
// These come before the layouts are chosen, which has to see the caches as the graph's inputs.
constexpr RewriteRule float16_caches[] = {update_float16_cache, cancel_widened_cache,
                                          attend_to_float16};
constexpr RewriteRule folding[] = {fold_scale_and_shift, fold_padding, convolve_before_upsampling};
// Without fast math, only the rules that keep each sum as the graph has it.
constexpr RewriteRule strict_recognition[] = {
    fold_quantisation,   sum_in_integers,       release_weights,
    recognise_normalise, recognise_softmax,     drop_identity,
    expand_small_power,  reduce_before_reshape, share_repeated_heads};
constexpr RewriteRule strict_folding[] = {fold_padding};
// These come after the layouts are chosen, when each token's heads lie side by side.
constexpr RewriteRule rotations[] = {recognise_rotation};
constexpr RewriteRule sliced_rotations[] = {rotate_within_slice};
constexpr RewriteRule conversions[] = {move_before_dequantising, quantise_before_clamping};
constexpr RewriteRule plugin_layers[] = {wrap_quantised_layer, wrap_activation_layer,
                                         wrap_single_node_layer};
constexpr RewriteRule fusion[] = {fuse_maps, merge_copies};
constexpr RewriteRule last_fusion[] = {fuse_maps_across_8_bits, merge_copies, map_before_copy,
                                       narrow_before_copy};

/// The graph as the passes so far have left it. A pass that has nothing to do copies nothing.
class Pipeline {
 public:
  explicit Pipeline(const Graph& graph, bool traces_values = false)
      : graph_(&graph), uses_(graph), traces_values_(traces_values) {}

  void run(const std::function<std::unique_ptr<Graph>(const Graph&, const Uses&)>& pass) {
    advance(pass(*graph_, uses_));
  }

  /// One match can make way for another. The bound keeps the time linear in the graph's size.
  void apply(std::span<const RewriteRule> rules, int max_rounds = 4) {
    while (max_rounds-- > 0 && advance(apply_rules(*graph_, uses_, rules))) {
    }
  }

  /// A composite's pieces may be composites too.
  void lower(const KeepsWhole& keeps_whole) {
    const auto is_refused = [&](const Node* node) {
      return node->op->is_composite() && (node->as<ops::HeldWeights>() || !keeps_whole(*node));
    };
    while (std::ranges::any_of(uses_.live_nodes(), is_refused)) advance(decomposed(is_refused));
  }

  const Uses& uses() const { return uses_; }

  std::unique_ptr<Graph> finish() {
    return owned_ ? std::move(owned_) : decomposed([](const Node*) { return false; });
  }

 private:
  bool advance(std::unique_ptr<Graph> next) {
    throw_if_stopped();
    if (!next) return false;
    if (traces_values_ && owned_) {
      Values traced = std::move(owned_->counterparts);
      for (Value& value : traced) value = value ? next->counterparts[value.id()] : value;
      next->counterparts = std::move(traced);
    }
    uses_ = Uses(*next);
    owned_ = std::move(next);
    graph_ = owned_.get();
    return true;
  }

  std::unique_ptr<Graph> decomposed(const std::function<bool(const Node*)>& is_chosen) const {
    Rewriter rewriter(*graph_);
    for (const Node* node : uses_.live_nodes()) {
      if (is_chosen(node)) {
        rewriter.graph().origins = node->origins;
        rewriter.set(node->outputs, node->op->decompose(rewriter[node->inputs]));
      } else {
        rewriter.copy(*node);
      }
    }
    return rewriter.finish();
  }

  const Graph* graph_;
  std::unique_ptr<Graph> owned_;
  Uses uses_;
  bool traces_values_;
};

}  // namespace
}  // namespace passes

std::unique_ptr<Graph> lower(const Graph& graph, const KeepsWhole& keeps_whole) {
  passes::Pipeline pipeline(graph);
  pipeline.lower(keeps_whole);
  return pipeline.finish();
}

std::unique_ptr<Graph> optimise(const Graph& graph, const OptimiseOptions& options) {
  using RewriteRules = std::span<const passes::RewriteRule>;
  passes::Pipeline pipeline(graph, options.traces_values);
  if (options.notices) {
    for (const std::string& notice : passes::float_contraction_notices(pipeline.uses()))
      options.notices->add(notice, notice);
  }
  pipeline.run(passes::widen_fp16_statistics);
  if (!options.fast_math) pipeline.run(passes::keep_activations_float);
  pipeline.run(passes::tie_embeddings);
  pipeline.apply(options.fast_math ? RewriteRules(passes::recognition)
                                   : passes::strict_recognition);
  pipeline.apply(passes::float16_caches);
  pipeline.run(passes::slice_early);
  pipeline.run(passes::choose_layouts);
  pipeline.apply(options.fast_math ? RewriteRules(passes::folding) : passes::strict_folding);
  pipeline.run(passes::merge_duplicates);
  pipeline.apply(passes::rotations, 1);
  pipeline.run(passes::join_projections);
  pipeline.apply(passes::sliced_rotations, 1);
  pipeline.run([&](const Graph& merged, const Uses& uses) {
    return passes::update_in_place(merged, uses, options);
  });
  if (options.is_claimed) {
    pipeline.apply(passes::conversions);
    pipeline.apply(passes::plugin_layers, 1);
    pipeline.run([&](const Graph& wrapped, const Uses& uses) {
      return passes::offer_layers(wrapped, uses, options);
    });
  }
  pipeline.lower(options.keeps_whole);
  pipeline.apply(passes::fusion, 1);
  if (options.precision != Precision::fp32) {
    pipeline.run([&](const Graph& fused, const Uses& uses) {
      return passes::reduce_precision(fused, uses, options.precision, options.may_reduce);
    });
  }
  pipeline.apply(passes::last_fusion);
  return pipeline.finish();
}

}  // namespace falconet
