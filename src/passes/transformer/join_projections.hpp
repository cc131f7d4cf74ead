#pragma once

#include <memory>

#include "ir/uses.hpp"

namespace falconet::passes {

/// Pattern: `MatMul(x, Wq)`, `MatMul(x, Wk)` and `MatMul(x, Wv)` with constant weights, where a
/// Rotate reads two of the results. They become Slices of one `MatMul(x, Concat(Wq, Wk, Wv))`, so
/// that threads start and finish once rather than three times.
///
/// It is always valid. The Slices add no copy, because a Rotate reads its heads where they lie, and
/// values are copied into a cache in any case. Other projections stay apart: attention needs dense
/// queries and keys, and a gate is the epilogue of the MatMul beside it. No extent of x affects the
/// choice, so a prompt and a token use the same packed weights.
///
/// It returns null if there is nothing to join.
std::unique_ptr<Graph> join_projections(const Graph& graph, const Uses& uses);

}  // namespace falconet::passes
