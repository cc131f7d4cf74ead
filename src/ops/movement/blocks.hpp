#pragma once

// Operators that move blocks of pixels between the spatial axes of [batch, spatial..., channels]
// and its channel or batch axis. Each is a transposition between two reshapes.

#include "ir/graph.hpp"

namespace falconet::ops {

/// The channel axis is read as [block, block, rest] (ONNX's DCR mode), or as [rest, block, block]
/// if `blocks_innermost` (CRD).
Value depth_to_space(Value x, int64_t block, bool blocks_innermost = false);
Value space_to_depth(Value x, int64_t block, bool blocks_innermost = false);

/// As in TensorFlow. There is a block size, and an amount before and after, for each spatial axis.
Value space_to_batch(Value x, const SymShape& blocks, const SymShape& pad_before,
                     const SymShape& pad_after);
Value batch_to_space(Value x, const SymShape& blocks, const SymShape& crop_before,
                     const SymShape& crop_after);

}  // namespace falconet::ops
