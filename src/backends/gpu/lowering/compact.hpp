#pragma once

// Quantised weights that stay compact on the device, for a float32 MatMul, Conv or Gather.
//
// They are one buffer of three matrices, each with a column for each output channel, padded to a
// multiple of four. The first has words of codes along the depth, the first code in the lowest
// bits. The second has each block's float32 scale. The third has its zero point, and is left out if
// all blocks share one. A Gather and a MatMul of the same constant share that buffer.

#include "backends/compact_matrix.hpp"
#include "backends/gpu/lowering/dispatch_builder.hpp"

namespace falconet::gpu {

/// The node's weights, or a Gather's table, if the kernels can read them without expanding them.
std::optional<CompactMatrix> compact_weights_of(const Node& node, const driver::Limits& limits);

/// Gives the dispatch `w` and whatever else compact.cl needs.
void describe_compact_weights(Dispatch& dispatch, const CompactMatrix& matrix,
                              DispatchBuilder& builder);

/// Lowers a contraction that is one row times `matrix`. Returns false, having added nothing, if the
/// depth isn't a whole number of words.
bool lower_compact_row(const Node& node, const CompactMatrix& matrix, DispatchBuilder& builder);

}  // namespace falconet::gpu
