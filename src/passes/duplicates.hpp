#pragma once

#include <memory>

#include "ir/uses.hpp"

namespace falconet::passes {

/// Common subexpression elimination: two nodes with the same op, attributes and inputs become one.
/// It is valid for pure ops, which excludes random numbers. Null if there are no such nodes.
std::unique_ptr<Graph> merge_duplicates(const Graph& graph, const Uses& uses);

}  // namespace falconet::passes
