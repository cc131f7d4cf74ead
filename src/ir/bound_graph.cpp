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
    if (value.shape().is_symbolic()) values_.push_back({&value.shape(), &copy});
    return copies[value.id()] = Value(&copy);
  };
  for (const Value& input : symbolic.inputs()) graph_.inputs_.push_back(copy_of(input));
  const Uses uses(symbolic);
  for (const Node* node : uses.live_nodes()) {
    Node& copy = graph_.nodes_.emplace_back(Node{node->op, {}, {}, node->origins});
    for (const Value& input : node->inputs) copy.inputs.push_back(copy_of(input));
    for (const Value& output : node->outputs) {
      graph_.values_[copy.outputs.emplace_back(copy_of(output)).id()].producer = &copy;
    }
    SymShape attributes = sym_attributes_of(*node->op);
    if (attributes.is_symbolic())
      ops_.push_back({node->op.get(), std::move(attributes), {}, &copy});
  }
  for (const Value& output : symbolic.outputs) graph_.outputs.push_back(copy_of(output));
  node_count_ = graph_.nodes_.size();
  is_changed_.resize(graph_.value_count());
  uses_.emplace(graph_);
}

void BoundGraph::bind(const SymbolValues& values) {
  graph_.nodes_.resize(node_count_);
  graph_.values_.resize(is_changed_.size());
  is_changed_.assign(is_changed_.size(), false);
  for (const auto& [shape, copy] : values_) {
    for (size_t axis = 0; axis < shape->size(); ++axis) {
      const int64_t extent = values((*shape)[axis]);
      if (std::exchange(copy->type.shape[axis], extent) != extent) is_changed_[copy->id] = true;
    }
    element_count(copy->type.shape);  // This throws if the tensor is too large.
  }
  for (SymbolicOp& it : ops_) {
    if (std::ranges::equal(it.attributes, it.bound, {}, std::cref(values))) continue;
    it.copy->op = it.op->rebound([&](SymInt& number) { number = values(number); });
    it.bound.resize(it.attributes.size());
    std::ranges::transform(it.attributes, it.bound.begin(), std::cref(values));
    is_changed_[it.copy->outputs.front().id()] = true;
  }
}

bool BoundGraph::has_changed(const Node& node) const {
  const auto is_changed = [&](Value value) { return value && is_changed_[value.id()]; };
  return std::ranges::any_of(node.inputs, is_changed) ||
         std::ranges::any_of(node.outputs, is_changed);
}

}  // namespace falconet
