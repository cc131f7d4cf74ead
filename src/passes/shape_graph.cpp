#include "passes/shape_graph.hpp"

#include <algorithm>

#include "passes/optimise.hpp"
#include "passes/rewriter.hpp"

namespace falconet::passes {

SplitGraph split_off_shape_graph(const Graph& graph) {
  const Uses uses(graph);
  Graph shapes(graph.evaluator());
  // The shape graph's value for each old one that it computes.
  Values in_shapes(graph.value_count());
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

}  // namespace falconet::passes
