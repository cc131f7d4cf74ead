#pragma once

// Makes the constants that stand for quantised weights, and lets their compact form be used.
// ir/compact_tensor.hpp explains compact forms.

#include "ir/compact_tensor.hpp"

namespace falconet::ops {

/// A constant tensor that need not be in a graph, since importers read weights before there is one.
struct ConstantTensor {
  Type type;
  /// Null if the tensor is absent, or isn't constant.
  SharedConstant contents;
};

/// `count` integers of 2 or 4 bits, lowest bits first, as a lazy constant of int8 or uint8.
SharedConstant widen_sub_bytes(SharedConstant packed, int64_t count, int bits, DType dtype);

/// (code - zero point) * scale, as a lazy float32 constant of the codes' shape. The codes are cut
/// into blocks of the extents `block`, of which the last along each axis may be short. The scales
/// and the zero points have a number for each block, or broadcast to the blocks. The zero points
/// may be absent.
ConstantTensor dequantise_blocks(const ConstantTensor& codes, const ConstantTensor& scales,
                                 const ConstantTensor& zero_points, const Shape& block);

/// The same for values in a graph, which `are_quantised_weights` must accept.
Value dequantise_blocks(Value codes, Value scales, Value zero_points, const Shape& block);

/// Whether these are all constant, and the codes are 8-bit and too many to be folded at once.
bool are_quantised_weights(Value codes, Value scales, Value zero_points);

/// `dequantise` of an 8-bit constant, as a lazy constant that has a compact form.
Value dequantise_weights(Value weights);

/// `widened`, except that quantised weights which were rounded to a 16-bit float lose that
/// rounding. They then stay compact.
Value widened_weights(Value weights);

}  // namespace falconet::ops
