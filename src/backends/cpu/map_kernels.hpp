#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "ops/scalar/expression.hpp"

namespace falconet::cpu {

/// One pass over a block of elements. Between passes, floats are held as float32, and integers of
/// up to 32 bits and booleans as int32.
struct Pass {
  std::array<const std::byte*, 3> operands;
  /// 1, or 0 where one value serves the whole block.
  std::array<int64_t, 3> steps;
  std::byte* result;
  int64_t count;
  const float* numbers;
};

using PassFunction = void (*)(const Pass&);

/// What a pass does, where that isn't just a Scalar on float32 or int32.
enum class Compound : std::uint8_t {
  widen,         ///< From storage of the given DType to lanes.
  narrow,        ///< The reverse, for values in range.
  dequantise,    ///< From storage; the numbers are the scale and the zero point.
  quantise,      ///< To storage; the multiplier, the zero point, and the lowest and highest result.
  clamp,         ///< The numbers are the bounds.
  multiply_add,  ///< a * b + c, rounded twice.
  divide,        ///< By the first number, whose reciprocal is the second.
  hard_swish,    ///< x * clamp(x * a + b, low, high), with those four numbers.
  gelu,          ///< By the error function.
  prelu,         ///< x, or x times the second operand where x is negative.
  /// Two 8-bit operands dequantised, added and quantised, all in one storage. The numbers are those
  /// of `quantise`, and then each operand's for `dequantise`.
  quantised_add,
  to_float,
  round_to_half,
};

/// Rows that repeat or skip through a broadcast input.
struct Spread {
  const std::byte* source;
  std::byte* target;
  size_t element_size;
  int64_t rows;
  int64_t row_length;
  /// In elements. The step within a row is 0 or 1.
  int64_t row_stride;
  int64_t step;
};

struct MapKernels {
  /// These give null where there is no vector form.
  PassFunction (*on_floats)(ops::Scalar op);
  PassFunction (*on_integers)(ops::Scalar op);
  PassFunction (*compound)(Compound kind, DType storage);

  /// Writes the rows one after another, and may spoil 64 bytes after them.
  void (*spread)(const Spread& rows);

  void (*look_up)(const uint8_t* table, const uint8_t* from, uint8_t* to, int64_t count);
};

}  // namespace falconet::cpu
