#include "passes/shape_graph.hpp"

#include <algorithm>

#include "passes/optimise.hpp"
#include "passes/rewriter.hpp"

namespace falconet::passes {
namespace {

/// Moves the nodes that depend on shapes alone from `graph` to `shapes`, whose outputs so far are
/// the graph's last inputs.
SplitGraph move_shape_nodes(const Graph& graph, Graph& shapes) {
  const Uses uses(graph);
  // The shape graph's value for each old one that it computes.
  Values in_shapes(graph.value_count());
  const size_t first_from_shapes = graph.inputs().size() - shapes.outputs.size();
  for (size_t i = 0; i < shapes.outputs.size(); ++i) {
    in_shapes[graph.inputs()[first_from_shapes + i].id()] = shapes.outputs[i];
  }
  const auto is_from_shapes = [&](Value value) {
    return !value || value.is_constant() || in_shapes[value.id()];
  };

  Rewriter data(graph);
  const auto pass_to_data = [&](const Values& values) {
    for (const Value& value : values) {
      if (!value || !in_shapes[value.id()] || data[value]) continue;
      shapes.outputs.push_back(in_shapes[value.id()]);
      data.set(value, data.graph().input(value.type()));
    }
  };
  for (const Node* node : uses.live_nodes()) {
    if (!node->op->is_pure() || !std::ranges::all_of(node->inputs, is_from_shapes)) {
      pass_to_data(node->inputs);
      data.copy(*node);
      continue;
    }
    Values inputs = node->inputs;
    for (Value& input : inputs) {
      if (!input) continue;
      input = input.is_constant() ? shapes.constant(input.type(), input.constant())
                                  : in_shapes[input.id()];
    }
    shapes.origins = node->origins;
    const Values results = shapes.add(node->op, std::move(inputs));
    for (size_t i = 0; i < results.size(); ++i) in_shapes[node->outputs[i].id()] = results[i];
  }
  pass_to_data(graph.outputs);
  return {lower(shapes, [](const Node&) { return false; }), data.finish()};
}

}  // namespace

SplitGraph split_off_shape_graph(const Graph& graph) {
  Graph shapes(graph.evaluator());
  return move_shape_nodes(graph, shapes);
}

SplitGraph split_again(SplitGraph graphs, const KeepsWhole& is_accepted) {
  const auto is_refused_source = [&](const Node* node) {
    return node->inputs.empty() && node->op->is_pure() && !is_accepted(*node);
  };
  const Uses uses(*graphs.data_graph);
  if (std::ranges::none_of(uses.live_nodes(), is_refused_source)) return graphs;
  return move_shape_nodes(*graphs.data_graph, *graphs.shape_graph);
}

}  // namespace falconet::passes
