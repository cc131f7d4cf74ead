#pragma once

// Runs a few nodes of a graph outside any plan, for `verify` to compare with.

#include "backends/backend.hpp"

namespace falconet {

using Nodes = std::vector<const Node*>;

/// Returns the elements of a value that isn't constant.
using Lookup = std::function<Bytes(Value)>;

/// The nodes that lead to `outputs` from where `is_start` holds, in order.
Nodes nodes_leading_to(const Values& outputs, const std::function<bool(Value)>& is_start);

/// Computes `outputs` with these nodes, which are in order, on the calling thread. Composites that
/// the backend refuses are decomposed. It uses none of the runtime's plans, so that it can be held
/// against them.
std::vector<Bytes> run_nodes(const Nodes& nodes, const Values& outputs, const Lookup& lookup,
                             const Backend& backend, WeightCache& weights);

}  // namespace falconet
