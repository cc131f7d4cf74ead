#pragma once

// Weights that a file stores in a compact form: packed into 2 or 4 bits, sparse, or quantised in
// blocks. Each function validates the form at once, and returns a lazy constant, so that the
// expanded weights exist only while a backend packs them.

#include "formats/tflite/flatbuffer.hpp"
#include "ir/constant.hpp"
#include "ir/type.hpp"

namespace falconet::tflite {

/// `count` integers of 2 or 4 bits, lowest bits first, widened to a byte each.
SharedConstant unpacked(Bytes packed, int64_t count, int bits, bool is_signed);

/// The dense tensor of `type` whose stored elements are `values`. All others are zero.
SharedConstant densified(SharedConstant values, const Type& type, const Table& sparsity);

/// A tensor's type, and its contents, which are null unless it is a constant.
struct TensorData {
  Type type;
  SharedConstant contents;
};

/// Returns (value - zero point) * scale as float32. The tensor is cut into blocks of the extents
/// `block`, of which the last along each axis may be short. The scales and the zero points have a
/// number for each block, or broadcast to the blocks. `zero_points` may have no contents.
TensorData dequantised_blocks(const TensorData& values, const TensorData& scales,
                              const TensorData& zero_points, const Shape& block);

}  // namespace falconet::tflite
