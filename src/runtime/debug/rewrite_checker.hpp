#pragma once

#include "falconet/debug.hpp"
#include "runtime/debug/run_nodes.hpp"

namespace falconet {

/// Holds a rewritten graph against the one that it was made from, with both on `reference`.
///
/// `rewritten.counterparts` must refer to `original`. Wherever a value has survived the passes, the
/// two are compared, and the original graph then goes on from the rewritten graph's value. So a
/// finding names the layers of the wrong rewrite, and rounding doesn't add up along the graph.
/// `inputs` has the elements of each input.
std::vector<Finding> check_rewrites(const Graph& original, const Graph& rewritten,
                                    const std::vector<Bytes>& inputs, WeightCache& weights);

}  // namespace falconet
