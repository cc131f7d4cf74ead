#pragma once

#include <memory>

#include "ir/uses.hpp"

namespace falconet::passes {

/// Pattern: `Gather(table, ids)` and `MatMul(x, Transpose(table))` on one constant table, as in a
/// language model whose input and output embeddings are tied. Both get the same constant, with a
/// compact form that is marked as tied, so that a backend keeps one packed copy for the two.
///
/// It changes no number. Returns null if the graph has no such pair.
std::unique_ptr<Graph> tie_embeddings(const Graph& graph, const Uses& uses);

}  // namespace falconet::passes
