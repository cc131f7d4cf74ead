#include "ir/uses.hpp"

#include <algorithm>

namespace falconet {

Uses::Uses(const Graph& graph) : readers_(graph.value_count()), is_output_(graph.value_count()) {
  for (const Value& output : graph.outputs) is_output_[output.id()] = true;
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](Value output) { return is_used(output); }))
      continue;
    live_nodes_.push_back(&*node);
    for (const Value& input : node->inputs) {
      if (!input) continue;
      auto& readers = readers_[input.id()];
      if (readers.empty() || readers.back() != &*node) readers.push_back(&*node);
    }
  }
  std::ranges::reverse(live_nodes_);
}

}  // namespace falconet
