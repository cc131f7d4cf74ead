#pragma once

#include <unordered_set>

#include "ir/uses.hpp"

namespace falconet {

using NodeSet = std::unordered_set<const Node*>;

/// Whether the value or a view of it is an output of the graph, or is read by a node that isn't
/// `inside`.
bool is_needed_outside(Value value, const NodeSet& inside, const Uses& uses);

}  // namespace falconet
