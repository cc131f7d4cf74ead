#include "passes/rules.hpp"

#include <algorithm>

#include "passes/rewriter.hpp"

namespace falconet::passes {
namespace {

/// The layer names of the nodes that lie between the operands and `root`, earliest first.
Origins origins_between(const Values& operands, const Node& root) {
  constexpr size_t max_nodes = 64;
  std::vector<const Node*> nodes{&root};
  for (size_t next = 0; next < nodes.size() && nodes.size() < max_nodes; ++next) {
    for (const Value& input : nodes[next]->inputs) {
      if (!input || !input.producer() || std::ranges::count(operands, input) > 0) continue;
      if (std::ranges::count(nodes, input.producer()) == 0) nodes.push_back(input.producer());
    }
  }
  std::ranges::sort(nodes, {}, [](const Node* node) { return node->outputs.front().id(); });
  Origins origins;
  for (const Node* node : nodes) merge_origins(origins, node->origins);
  return origins;
}

Match first_match(const Node& node, const Uses& uses, std::span<const RewriteRule> rules) {
  if (node.outputs.size() != 1) return {};
  for (const RewriteRule rule : rules) {
    if (Match match = rule(node, uses)) return match;
  }
  return {};
}

void replace(Rewriter& rewriter, const Node& node, const Replacement& replacement) {
  const Values operands = rewriter[replacement.operands];
  Value result = operands.empty() ? Value() : operands.front();
  if (replacement.build) {
    rewriter.graph().origins = origins_between(replacement.operands, node);
    result = replacement.build(operands);
  }
  const Type& type = node.outputs.front().type();
  require(result.type() == type, "a fault in Falconet turned a {} of {} into {}; please report it",
          node.op->name(), type, result.type());
  rewriter.set(node.outputs.front(), result);
}

}  // namespace

std::unique_ptr<Graph> apply_rules(const Graph& graph, const Uses& uses,
                                   std::span<const RewriteRule> rules) {
  std::vector<char> is_needed(graph.value_count());
  const auto need = [&](const Values& values) {
    for (const Value& value : values) {
      if (value) is_needed[value.id()] = 1;
    }
  };
  need(graph.outputs);

  // Both lists run from the last node to the first.
  std::vector<const Node*> nodes;
  std::vector<std::pair<const Node*, Replacement>> matches;
  for (auto live = uses.live_nodes().rbegin(); live != uses.live_nodes().rend(); ++live) {
    const Node& node = **live;
    if (std::ranges::none_of(node.outputs, [&](Value output) { return is_needed[output.id()]; })) {
      continue;
    }
    nodes.push_back(&node);
    Match match = first_match(node, uses, rules);
    need(match ? match->operands : node.inputs);
    if (match) matches.emplace_back(&node, std::move(*match));
  }
  if (matches.empty()) return nullptr;

  Rewriter rewriter(graph);
  for (; !nodes.empty(); nodes.pop_back()) {
    if (!matches.empty() && matches.back().first == nodes.back()) {
      replace(rewriter, *nodes.back(), matches.back().second);
      matches.pop_back();
    } else {
      rewriter.copy(*nodes.back());
    }
  }
  return rewriter.finish();
}

}  // namespace falconet::passes
