#include "passes/transformer/join_projections.hpp"

#include <algorithm>
#include <map>

#include "ops/elementwise/rotate.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/movement.hpp"
#include "passes/match.hpp"
#include "passes/rewriter.hpp"

namespace falconet::passes {
namespace {

using Projections = std::vector<const Node*>;

/// Whether the node multiplies x by a constant float32 matrix, in the same way as `like` does.
bool is_projection(const Node& node, Value x, const Node& like) {
  const auto* matmul = node.as<ops::MatMul>();
  if (!matmul || matmul->transpose_a || matmul->output || node.inputs[0] != x) return false;
  const Value bias = input_of(node.outputs[0], 2);
  return x.dtype() == DType::float32 && node.inputs[1].is_constant() &&
         node.inputs[1].rank() == 2 && matmul->transpose_b == like.as<ops::MatMul>()->transpose_b &&
         (!bias || bias.is_constant()) && !bias == !input_of(like.outputs[0], 2);
}

void join(const Projections& projections, Rewriter& rewriter) {
  const Node& first = *projections.front();
  Values weights;
  Values biases;
  rewriter.graph().origins.clear();
  for (const Node* node : projections) {
    weights.push_back(rewriter[node->inputs[1]]);
    if (const Value bias = input_of(node->outputs[0], 2)) biases.push_back(rewriter[bias]);
    merge_origins(rewriter.graph().origins, node->origins);
  }
  const Value joined =
      rewriter.graph()
          .add(first.op, {rewriter[first.inputs[0]],
                          ops::concat(weights, first.as<ops::MatMul>()->transpose_b ? 0 : 1),
                          biases.empty() ? Value() : ops::concat(biases, 0)})
          .front();
  SymInt start = 0;
  for (const Node* node : projections) {
    const SymInt width = node->outputs[0].dim(-1);
    rewriter.graph().origins = node->origins;
    rewriter.set(node->outputs[0], ops::slice(joined, -1, {start, width}));
    start += width;
  }
}

}  // namespace

std::unique_ptr<Graph> join_projections(const Graph& graph, const Uses& uses) {
  // By the id of their x.
  std::map<int, const Node*> rotated;
  // The group of each projection, in the graph's order.
  std::map<const Node*, Projections> groups;
  for (const Node* node : uses.live_nodes()) {
    const Value product = node->as<ops::Rotate>() ? behind_views(node->inputs[0]) : Value();
    if (!made_by<ops::MatMul>(product)) continue;
    const Node& second = *product.producer();
    const Value x = second.inputs[0];
    const Node& first = *rotated.try_emplace(x.id(), &second).first->second;
    if (&first == &second || !is_projection(first, x, second) || !is_projection(second, x, first)) {
      continue;
    }
    Projections group = uses.readers(x);
    std::erase_if(group, [&](const Node* reader) { return !is_projection(*reader, x, first); });
    if (group.size() > 3) continue;
    std::ranges::sort(group, {}, &Node::id);
    for (const Node* member : group) groups[member] = group;
  }
  if (groups.empty()) return nullptr;

  Rewriter rewriter(graph);
  for (const Node* node : uses.live_nodes()) {
    const auto found = groups.find(node);
    if (found == groups.end()) {
      rewriter.copy(*node);
    } else if (found->second.front() == node) {
      join(found->second, rewriter);
    }
  }
  return rewriter.finish();
}

}  // namespace falconet::passes
