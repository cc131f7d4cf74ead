#include "passes/optimise.hpp"

#include <algorithm>

#include "passes/rewriter.hpp"

namespace falconet {

std::unique_ptr<Graph> lower(const Graph& graph, const KeepsWhole& keeps_whole) {
  const auto is_refused = [&](const Node& node) {
    return node.op->is_composite() && !keeps_whole(node);
  };
  std::unique_ptr<Graph> result;
  // A composite's pieces may be composites too.
  do {
    const Graph& old = result ? *result : graph;
    const Uses uses(old);
    passes::Rewriter rewriter(old);
    for (const Node* node : uses.live_nodes()) {
      if (is_refused(*node)) {
        rewriter.graph().origins = node->origins;
        rewriter.set(node->outputs, node->op->decompose(rewriter[node->inputs]));
      } else {
        rewriter.copy(*node);
      }
    }
    result = rewriter.finish();
  } while (std::ranges::any_of(result->nodes(), is_refused));
  return result;
}

std::unique_ptr<Graph> optimise(const Graph& graph, const KeepsWhole& keeps_whole) {
  return lower(graph, keeps_whole);
}

}  // namespace falconet
