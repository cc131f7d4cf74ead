#pragma once

#include <functional>
#include <memory>

#include "ir/precision.hpp"
#include "ir/uses.hpp"

namespace falconet::passes {

/// Computes in a 16-bit precision the float32 contractions for which `may_reduce` holds. In fp16,
/// Maps and Copies that lie between two of them get that type too, so that no conversion comes
/// between. The graph's inputs and outputs keep their types. Null if no contraction is chosen.
std::unique_ptr<Graph> reduce_precision(const Graph& graph, const Uses& uses, Precision precision,
                                        const std::function<bool(const Node&)>& may_reduce);

}  // namespace falconet::passes
