#include "passes/optimise.hpp"

#include <algorithm>

#include "base/watch.hpp"
#include "ops/held_weights.hpp"
#include "passes/duplicates.hpp"
#include "passes/half_precision.hpp"
#include "passes/layout.hpp"
#include "passes/rewriter.hpp"
#include "passes/rules.hpp"

namespace falconet {
namespace passes {
namespace {

// Composites are found while the graph is still as the exporter wrote it. Folding needn't come this
// early, but it leaves fewer nodes for the later passes to copy.
constexpr Rule recognition[] = {
    fold_quantisation,    release_weights,           recognise_attention,
    recognise_normalise,  recognise_keras_normalise, recognise_softmax,
    recognise_activation, fold_scale_and_shift,      drop_identity,
    expand_small_power,   reduce_before_reshape};
constexpr Rule folding[] = {fold_scale_and_shift, fold_padding};
constexpr Rule fusion[] = {fuse_maps, merge_copies};
constexpr Rule last_fusion[] = {fuse_maps_across_8_bits, merge_copies, map_before_copy,
                                narrow_before_copy};

/// The graph as the passes so far have left it. A pass that has nothing to do copies nothing.
class Pipeline {
 public:
  explicit Pipeline(const Graph& graph) : graph_(&graph), uses_(graph) {}

  void run(const std::function<std::unique_ptr<Graph>(const Graph&, const Uses&)>& pass) {
    advance(pass(*graph_, uses_));
  }

  /// One match can make way for another. The bound keeps the time linear in the graph's size.
  void apply(std::span<const Rule> rules, int max_rounds = 4) {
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

  std::unique_ptr<Graph> finish() {
    return owned_ ? std::move(owned_) : decomposed([](const Node*) { return false; });
  }

 private:
  bool advance(std::unique_ptr<Graph> next) {
    check_watch();
    if (!next) return false;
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
};

}  // namespace
}  // namespace passes

std::unique_ptr<Graph> lower(const Graph& graph, const KeepsWhole& keeps_whole) {
  passes::Pipeline pipeline(graph);
  pipeline.lower(keeps_whole);
  return pipeline.finish();
}

std::unique_ptr<Graph> optimise(const Graph& graph, const KeepsWhole& keeps_whole,
                                const InHalves& in_halves) {
  passes::Pipeline pipeline(graph);
  pipeline.apply(passes::recognition);
  pipeline.run(passes::choose_layouts);
  pipeline.apply(passes::folding);
  pipeline.run(passes::merge_duplicates);
  pipeline.lower(keeps_whole);
  pipeline.apply(passes::fusion, 1);
  if (in_halves) {
    pipeline.run([&](const Graph& fused, const Uses& uses) {
      return passes::use_half_precision(fused, uses, in_halves);
    });
  }
  pipeline.apply(passes::last_fusion);
  return pipeline.finish();
}

}  // namespace falconet
