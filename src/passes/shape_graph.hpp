#pragma once

#include <memory>

#include "passes/optimise.hpp"

namespace falconet::passes {

/// A graph with formulas, divided by what its nodes depend on.
struct SplitGraph {
  /// The nodes that depend on shapes and constants alone, such as a causal mask or a range of
  /// positions. A plan for one shape would fold them. It has no inputs and no composites.
  std::unique_ptr<Graph> shape_graph;
  /// The other nodes. Its inputs are the original ones, and then the shape graph's outputs.
  std::unique_ptr<Graph> data_graph;
};

/// The shape graph is evaluated once for each shape, on the host. So its work stays out of the
/// runs, and a backend meets no op that it wouldn't meet in a plan for one shape.
///
/// Every plan holds its own copy of the shape graph's outputs, so two kinds of large value are left
/// out. Rows of a table of weights are taken in the data graph, and a Map there reads a value that
/// is one repeated number as that number.
SplitGraph split_off_shape_graph(const Graph& graph);

/// Optimising a data graph may add nodes that depend on shapes alone, such as the Iota in a
/// decomposition. If the backend refuses one, as a GPU does, this moves them to the shape graph.
SplitGraph split_again(SplitGraph graphs, const KeepsWhole& is_accepted);

}  // namespace falconet::passes
