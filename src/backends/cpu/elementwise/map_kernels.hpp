#pragma once

// The SIMD kernels for Map. Each is a pass: a loop that applies one operation to a block of
// elements.

#include <array>
#include <cstddef>
#include <cstdint>

#include "ops/scalar/expression.hpp"

namespace falconet::cpu {

/// The arguments of a pass. Between passes, floats are held as float32, and booleans and integers
/// of up to 32 bits as int32.
struct PassArgs {
  std::array<const std::byte*, 3> operands;
  /// For each operand: 1, or 0 if one value is broadcast over the whole block.
  std::array<int64_t, 3> strides;
  std::byte* result;
  int64_t count;
  /// The values that are fixed when the Map is compiled, such as scales and bounds.
  const float* constants;
};

using PassFunction = void (*)(const PassArgs&);

/// The passes that aren't a single ops::Scalar on float32 or int32: conversions, and fused
/// patterns. The storage type is the second argument of MapKernels::for_kind.
enum class PassKind : std::uint8_t {
  widen,       ///< Converts from the storage type to 32-bit lanes.
  narrow,      ///< Converts to the storage type, which must be able to hold the values.
  dequantise,  ///< Reads the storage type. The constants are the scale and the zero point.
  /// Writes the storage type. The constants are the multiplier, the zero point, and the lowest and
  /// highest result.
  quantise,
  clamp,         ///< The constants are the bounds.
  multiply_add,  ///< a * b + c, rounded twice.
  divide,        ///< The constants are the divisor and its reciprocal.
  hard_swish,    ///< x * clamp(x * a + b, low, high), with those four constants.
  gelu,          ///< The exact form, with the error function.
  silu,          ///< x times the sigmoid of x.
  prelu,         ///< x, or x times the second operand where x is negative.
  /// Dequantises two 8-bit operands, adds them and quantises the sum, all in one storage type. The
  /// constants are those of `quantise`, followed by those of `dequantise` for each operand.
  quantised_add,
  to_float,       ///< Converts int32 to float32.
  round_to_fp16,  ///< Rounds float32 to the nearest value that fp16 holds.
};

/// Some rows of a broadcast input, to be written out as a dense array.
struct BroadcastRows {
  const std::byte* source;
  std::byte* target;
  size_t element_size;
  int64_t rows;
  int64_t row_length;
  /// The source's strides, in elements. `column_stride` is 0 or 1.
  int64_t row_stride;
  int64_t column_stride;
};

struct MapKernels {
  /// These return the pass for an operation, or null if it has no SIMD form.
  PassFunction (*on_floats)(ops::Scalar op);
  PassFunction (*on_integers)(ops::Scalar op);
  PassFunction (*for_kind)(PassKind kind, DType storage);

  /// Writes the rows one after another. It may overwrite up to 64 bytes after them.
  void (*broadcast_rows)(const BroadcastRows& rows);

  /// Computes to[i] = table[from[i]], for a table of 256 entries.
  void (*look_up)(const uint8_t* table, const uint8_t* from, uint8_t* to, int64_t count);
};

}  // namespace falconet::cpu
