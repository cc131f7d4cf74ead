#pragma once

#include "ir/shape_trace.hpp"
#include "ir/uses.hpp"

namespace falconet {

/// A copy of a graph with formulas, in which each formula is replaced by its value for one choice
/// of the open dimensions. Backends see only such graphs, or ones that never had formulas.
///
/// Binding it again changes it in place, and touches only what depends on a dimension. Its Values
/// and Nodes stay the same objects, so work that was done for an unchanged node can be kept.
class BoundGraph {
 public:
  /// Copies the live nodes. `symbolic` must outlive this. Call `bind` before anything else.
  explicit BoundGraph(const Graph& symbolic);

  /// The guards of the graph's trace must hold for `values`. This drops whatever a backend has
  /// added to the graph. It throws Error if a tensor would be too large, or if an op can't be
  /// bound.
  void bind(const SymbolValues& values);

  Graph& graph() { return graph_; }
  const Uses& uses() const { return *uses_; }

  /// By a node's id, whether the last `bind` changed its attributes, or the type of an input or
  /// output.
  const std::vector<bool>& changed_nodes() const { return is_changed_; }

 private:
  struct SymbolicValue {
    SymShape shape;
    ValueData* copy = nullptr;
    /// The ids of its producer and its readers.
    std::vector<size_t> nodes;
  };

  struct SymbolicOp {
    const Op* op = nullptr;
    SymShape attributes;
    /// The values that the attributes had at the last `bind`.
    Shape bound;
    Node* copy = nullptr;
  };

  Graph graph_;
  std::optional<Uses> uses_;
  size_t value_count_ = 0;
  std::vector<SymbolicValue> values_;
  std::vector<SymbolicOp> ops_;
  std::vector<bool> is_changed_;
};

}  // namespace falconet
