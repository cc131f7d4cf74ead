#pragma once

#include <functional>
#include <memory>

#include "ir/graph.hpp"

namespace falconet {

/// Whether a composite stays whole, because the backend that it will go to runs it so.
using KeepsWhole = std::function<bool(const Node&)>;

/// Whether a float32 contraction, or a Map or Copy between two, may be computed in float16.
using InHalves = std::function<bool(const Node&)>;

/// Each gives a graph with the same inputs and outputs, in which every live composite is one that
/// `keeps_whole` accepted. `lower` does nothing else, and is what `optimise` is tested against.
std::unique_ptr<Graph> optimise(const Graph& graph, const KeepsWhole& keeps_whole,
                                const InHalves& in_halves = {});
std::unique_ptr<Graph> lower(const Graph& graph, const KeepsWhole& keeps_whole);

}  // namespace falconet
