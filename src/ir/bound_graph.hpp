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

  /// Whether the two have equal ops and equal types of inputs, for every choice of the dimensions.
  bool are_alike(const Node& a, const Node& b) const;

  /// The size in bytes of the largest result of a node.
  size_t largest_result() const;

 private:
  // A network repeats its blocks, so many values have one shape, and many nodes one op. Each
  // distinct shape and op is bound once.
  struct SymbolicShape {
    SymShape shape;
    /// Its extents at the last `bind`.
    Shape bound;
    /// The first extent of each value that has it.
    std::vector<SymInt*> copies = {};
    /// The ids of those values' producers and readers.
    std::vector<size_t> nodes = {};
    /// The largest element size among those values that a node produces.
    size_t element_size = 0;
  };

  struct SymbolicOp {
    const Op* op = nullptr;
    SymShape attributes;
    /// The values that the attributes had at the last `bind`.
    Shape bound = {};
    std::vector<Node*> copies = {};
  };

  Graph graph_;
  std::optional<Uses> uses_;
  size_t value_count_ = 0;
  size_t largest_fixed_result_ = 0;
  std::vector<SymbolicShape> shapes_;
  std::vector<SymbolicOp> ops_;
  /// By a value's id, its position in `shapes_`, or -1 if its shape is fixed.
  std::vector<int> shape_numbers_;
  std::vector<bool> is_changed_;
};

}  // namespace falconet
