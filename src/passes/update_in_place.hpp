#pragma once

#include "ir/uses.hpp"
#include "passes/optimise.hpp"

namespace falconet::passes {

/// Rewrites the updates of `options.writable_inputs` so that they cost only the rows that change.
/// It returns null if there are none. In both patterns, the update must be the input's only reader,
/// and its result an output of the graph.
///
/// - `Concat(input, rows)` becomes an Append, if nothing but Attention reads the result. The input
///   and the output then have a capacity in place of their extent along that axis, and each
///   Attention is given the length, or a slice if it will be decomposed. A RaggedConcat is treated
///   alike.
/// - `Scatter(input, indices, rows)` becomes an Overwrite, whose journal is added to the outputs.
///   So does a RaggedConcat that keeps its length. The rows after the new ones then stay as they
///   were instead of becoming zeros, as in ONNX Runtime when past and present share a buffer.
std::unique_ptr<Graph> update_in_place(const Graph& graph, const Uses& uses,
                                       const OptimiseOptions& options);

}  // namespace falconet::passes
