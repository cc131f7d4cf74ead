#pragma once

// The small language of scalar operations in which a Map is written.

#include <array>
#include <string>
#include <vector>

#include "ir/type.hpp"

namespace falconet::ops {

/// The scalar operations. Each result is rounded to its instruction's DType, and two operations are
/// never contracted, as into a fused multiply-add. Integers wrap. Integer division by zero gives 0.
/// `min` and `max` give NaN if either operand is NaN.
enum class Scalar : std::uint8_t {
  // clang-format off
  // Leaves.
  input,
  literal,

  // One operand. `cast` truncates a float towards zero and saturates it, with 0 for NaN; it wraps an
  // integer. `round` takes ties to even. `bit_not` of a boolean is its negation.
  cast, neg, abs, sign, floor, ceil, round, bit_not, is_nan,
  sqrt, exp, expm1, log, log1p, sigmoid, tanh, erf,
  sin, cos, tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh,

  // Two operands of one DType, but for `pow`, whose exponent may have another. On integers `div`
  // truncates. `mod` has the dividend's sign, and `floor_mod` the divisor's. A shift by the width or
  // more shifts every bit out.
  add, sub, mul, div, floor_div, mod, floor_mod, min, max, pow, atan2,
  equal, less, less_equal,
  bit_and, bit_or, bit_xor, shift_left, shift_right,

  // Three operands.
  select,      ///< (boolean, then, else)
  dequantise,  ///< (integer, float32 scale, int32 zero point): float32(integer - zero point) * scale
  quantise,    ///< (float32, float32 multiplier, int32 zero point):
               ///< saturate(round(x * multiplier) + zero point), where NaN counts as 0
  // clang-format on
};

std::string_view name_of(Scalar op);
int operand_count(Scalar op);

/// Whether every backend gives the same bits for this operation. Transcendental functions don't,
/// and on GPUs neither may division and the square root.
bool is_exact(Scalar op);

/// One operation of an Expression.
struct Instruction {
  Scalar op = Scalar::literal;
  /// The type of the result.
  DType dtype = DType::float32;
  /// The indices of earlier instructions. For `input`, the first is an index into the Map's inputs.
  std::array<int, 3> operands{};
  /// A literal's value: `real` for floats, `integer` for the rest.
  double real = 0;
  int64_t integer = 0;

  bool operator==(const Instruction& other) const;
};

/// Instructions in order. The last gives the result.
using Expression = std::vector<Instruction>;

std::string to_text(const Expression& expression);

/// The DType that an instruction gives on its operands, which are among `earlier`. `cast` and
/// `quantise` give the instruction's own `dtype`. Throws if the operands don't exist or have the
/// wrong types. The instruction may not be an `input` or a `literal`.
DType result_dtype(const Instruction& instruction, std::span<const Instruction> earlier);

/// Evaluates an Expression, a block of elements at a time, and thereby defines what each operation
/// computes. The reference backend uses it, and so do the other backends, for the lookup tables of
/// 8-bit functions and for types that have no SIMD kernel.
class ScalarInterpreter {
 public:
  explicit ScalarInterpreter(Expression expression);

  /// The bytes of scratch memory that `run` needs, which must be aligned to 8 bytes.
  size_t scratch_size() const;

  /// Writes `count` consecutive results. Input i is read from `inputs[i]` at `steps[i]` elements
  /// apart, so a step of 0 repeats one value. Allocates nothing.
  void run(const std::byte* const* inputs, const int64_t* steps, std::byte* output, int64_t count,
           std::byte* scratch) const;

 private:
  Expression expression_;
};

}  // namespace falconet::ops
