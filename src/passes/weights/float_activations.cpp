#include "passes/weights/float_activations.hpp"

#include <algorithm>

#include "ops/elementwise/round_activations.hpp"
#include "ops/linear/recurrent.hpp"
#include "passes/rewriter.hpp"

namespace falconet::passes {

std::unique_ptr<Graph> keep_activations_float(const Graph& graph, const Uses& uses) {
  const auto rounds = [](const Node* node) {
    const auto* recurrent = node->as<ops::Recurrent>();
    return recurrent != nullptr ? recurrent->rounds_state
                                : node->as<ops::RoundTo8Bits>() != nullptr;
  };
  if (std::ranges::none_of(uses.live_nodes(), rounds)) return nullptr;
  Rewriter rewriter(graph);
  for (const Node* node : uses.live_nodes()) {
    if (!rounds(node)) {
      rewriter.copy(*node);
    } else if (const auto* recurrent = node->as<ops::Recurrent>()) {
      auto plain = std::make_shared<ops::Recurrent>(*recurrent);
      plain->rounds_state = false;
      rewriter.copy({std::move(plain), node->inputs, node->outputs, node->origins});
    } else {
      rewriter.set(node->outputs[0], rewriter[node->inputs[0]]);
    }
  }
  return rewriter.finish();
}

}  // namespace falconet::passes
