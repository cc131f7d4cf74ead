#include "ir/bound_graph.hpp"

#include <algorithm>
#include <utility>

namespace falconet {

BoundGraph::BoundGraph(const Graph& symbolic) : graph_(symbolic.evaluator()) {
  Values copies(symbolic.value_count());
  const auto copy_of = [&](Value value) {
    if (!value || copies[value.id()]) return value ? copies[value.id()] : value;
    ValueData& copy = graph_.new_value({value.type().element(), value.shape().hints()});
    copy.constant = value.constant();
    if (value.shape().is_symbolic()) values_.push_back({value.shape(), &copy, {}});
    return copies[value.id()] = Value(&copy);
  };
  for (const Value& input : symbolic.inputs()) graph_.inputs_.push_back(copy_of(input));
  const Uses uses(symbolic);
  for (const Node* node : uses.live_nodes()) {
    Node& copy =
        graph_.nodes_.emplace_back(Node{node->op, {}, {}, node->origins, graph_.nodes_.size()});
    for (const Value& input : node->inputs) copy.inputs.push_back(copy_of(input));
    for (const Value& output : node->outputs) {
      graph_.values_[copy.outputs.emplace_back(copy_of(output)).id()].producer = &copy;
    }
    SymShape attributes = sym_attributes_of(*node->op);
    if (attributes.is_symbolic())
      ops_.push_back({node->op.get(), std::move(attributes), {}, &copy});
  }
  for (const Value& output : symbolic.outputs) graph_.outputs.push_back(copy_of(output));
  value_count_ = graph_.value_count();
  is_changed_.resize(graph_.nodes_.size());
  uses_.emplace(graph_);
  for (SymbolicValue& it : values_) {
    for (const Node* reader : uses_->readers(Value(it.copy))) it.nodes.push_back(reader->id);
    if (it.copy->producer != nullptr) it.nodes.push_back(it.copy->producer->id);
  }
}

void BoundGraph::bind(const SymbolValues& values) {
  graph_.nodes_.resize(is_changed_.size());
  graph_.values_.resize(value_count_);
  is_changed_.assign(is_changed_.size(), false);
  for (const auto& [shape, copy, nodes] : values_) {
    if (std::ranges::equal(shape, copy->type.shape, {}, std::cref(values))) continue;
    std::ranges::transform(shape, copy->type.shape.begin(), std::cref(values));
    element_count(copy->type.shape);  // This throws if the tensor is too large.
    for (const size_t node : nodes) is_changed_[node] = true;
  }
  for (SymbolicOp& it : ops_) {
    if (std::ranges::equal(it.attributes, it.bound, {}, std::cref(values))) continue;
    it.copy->op = it.op->rebound([&](SymInt& number) { number = values(number); });
    it.bound.resize(it.attributes.size());
    std::ranges::transform(it.attributes, it.bound.begin(), std::cref(values));
    is_changed_[it.copy->id] = true;
  }
}

}  // namespace falconet
