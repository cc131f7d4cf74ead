#pragma once

// Weights that a file stores in a compact form. Each function checks the form at once, and returns
// a recipe, so that the expanded weights exist only while they are being packed.

#include "formats/tflite/table.hpp"
#include "ir/constant.hpp"
#include "ir/type.hpp"

namespace falconet::tflite {

/// `count` integers of 2 or 4 bits, lowest bits first, widened to a byte each.
SharedConstant unpacked(Bytes packed, int64_t count, int bits, bool is_signed);

/// The dense tensor of `type` whose stored elements are `values`. All others are zero.
SharedConstant densified(SharedConstant values, const Type& type, const Table& sparsity);

/// A constant with its type.
struct Weights {
  Type type;
  SharedConstant contents;
};

/// float32 (value - zero point) * scale. The tensor is cut into blocks of the extents `block`, of
/// which the last along each axis may be short. The scales and the zero points have a number for
/// each block, or broadcast to the blocks. `zero_points` may be without contents.
Weights dequantised_blocks(const Weights& values, const Weights& scales, const Weights& zero_points,
                           const Shape& block);

}  // namespace falconet::tflite
