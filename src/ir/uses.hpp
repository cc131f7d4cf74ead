#pragma once

#include "ir/graph.hpp"

namespace falconet {

/// Who reads each value of a graph. Nodes that no output depends on don't count.
class Uses {
 public:
  explicit Uses(const Graph& graph);

  /// The nodes that the outputs depend on, in order.
  const std::vector<const Node*>& live_nodes() const { return live_nodes_; }

  /// Each reader appears once, however many of its inputs are `value`.
  const std::vector<const Node*>& readers(Value value) const { return readers_[value.id()]; }

  bool is_output(Value value) const { return is_output_[value.id()]; }
  bool is_used(Value value) const { return is_output(value) || !readers(value).empty(); }

  /// The one node that reads `value`, or null if there are more or it is an output of the graph.
  const Node* sole_reader(Value value) const {
    return !is_output(value) && readers(value).size() == 1 ? readers(value).front() : nullptr;
  }

 private:
  std::vector<const Node*> live_nodes_;
  std::vector<std::vector<const Node*>> readers_;
  std::vector<bool> is_output_;
};

}  // namespace falconet
