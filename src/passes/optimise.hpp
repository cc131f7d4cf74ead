#pragma once

#include <functional>
#include <memory>

#include "ir/graph.hpp"
#include "ir/notices.hpp"
#include "ir/precision.hpp"

namespace falconet {

/// Whether a composite stays whole, because the backend that it will go to runs it so.
using KeepsWhole = std::function<bool(const Node&)>;

struct OptimiseOptions {
  KeepsWhole keeps_whole;
  Precision precision = Precision::fp32;
  /// Whether a float32 contraction, or a Map or Copy between two, may be computed in `precision`.
  std::function<bool(const Node&)> may_reduce = nullptr;
  /// Whether rewrites may reorder or distribute float arithmetic across operators.
  bool fast_math = true;
  /// Whether the result's `Graph::counterparts` refer to the given graph, across all passes.
  bool traces_values = false;
  /// Which of the graph's first inputs are states that it may update in place. Such an update
  /// changes the graph's inputs and outputs: see update_in_place.hpp.
  std::vector<bool> writable_inputs = {};
  /// Where to say what has to run more slowly than the model's author would expect. It may be null.
  Notices* notices = nullptr;
  /// Whether a plug-in claims a PluginLayer. If it is null, the graph gets no such nodes.
  std::function<bool(const Node&)> is_claimed = nullptr;
};

/// Each gives a graph with the same inputs and outputs, in which every live composite is one that
/// `keeps_whole` accepted. `lower` does nothing else, and is what `optimise` is tested against.
///
/// No rewrite gives NaN or infinity where the graph's own arithmetic is finite, and none hides a
/// NaN that is in the data. With fast math, one may avoid an overflow that the graph would have.
std::unique_ptr<Graph> optimise(const Graph& graph, const OptimiseOptions& options);
std::unique_ptr<Graph> lower(const Graph& graph, const KeepsWhole& keeps_whole);

}  // namespace falconet
