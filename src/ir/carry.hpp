#pragma once

// Spares a translation that ends a stage from computing the same thing in the next.

#include "ir/graph.hpp"

namespace falconet {

/// A translation that reads a tensor's contents starts afresh in the next stage, and would compute
/// everything again. So it passes through this whatever is costly, and is needed both for the read
/// and after it. It gets back x, or else the earlier stage's result for x.
///
/// The request goes to Graph::resolve as a sequence, whose contents are never read.
inline Value carried(Value x) {
  Graph& graph = x.graph();
  return graph.resolve && !x.is_constant() ? graph.resolve(graph.sequence({x})) : x;
}

}  // namespace falconet
