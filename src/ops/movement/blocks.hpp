#pragma once

// Exchanges between the spatial axes of [batch, spatial..., channels] and the other two.

#include "ir/graph.hpp"

namespace falconet::ops {

/// The channels split as [block, block, rest], or as [rest, block, block] if `blocks_innermost`.
Value depth_to_space(Value x, int64_t block, bool blocks_innermost = false);
Value space_to_depth(Value x, int64_t block, bool blocks_innermost = false);

/// As in TensorFlow. There is a block size, and an amount before and after, for each spatial axis.
Value space_to_batch(Value x, const Shape& blocks, const Shape& pad_before, const Shape& pad_after);
Value batch_to_space(Value x, const Shape& blocks, const Shape& crop_before,
                     const Shape& crop_after);

}  // namespace falconet::ops
