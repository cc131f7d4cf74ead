#pragma once

#include <memory>

#include "ir/uses.hpp"

namespace falconet::passes {

/// Computes once what equal pure nodes compute from equal inputs. Null if there are no such nodes.
std::unique_ptr<Graph> merge_duplicates(const Graph& graph, const Uses& uses);

}  // namespace falconet::passes
