#pragma once

// The inside of ScalarInterpreter: one instruction applied to a block of elements.

#include "ops/scalar/expression.hpp"

namespace falconet::ops {

/// The values of one instruction, widened so that few loops serve every DType: `float` for float32
/// and the half floats, `double` for float64, and 64-bit integers for the rest. The bits of a
/// complex64 pass through as an integer.
struct Block {
  /// Long enough to hide the dispatch, and short enough that an expression's blocks stay in L1.
  static constexpr int64_t capacity = 256;
  static constexpr size_t byte_size = capacity * sizeof(int64_t);

  DType dtype = DType::float32;
  std::byte* data = nullptr;
  int64_t count = 0;

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }

  /// Calls `action` with a pointer to the values.
  template <class Action>
  void visit(const Action& action) const {
    if (dtype == DType::float64) return action(as<double>());
    if (is_float(dtype)) return action(as<float>());
    if (dtype == DType::uint64) return action(as<std::uint64_t>());
    return action(as<int64_t>());
  }
};

/// Between a block and an array of its DType.
void load(const std::byte* source, int64_t step, const Block& block);
void store(const Block& block, std::byte* target);

void fill(const Instruction& literal, const Block& block);

/// Rounds or wraps wide values to ones that the block's DType holds.
void narrow(const Block& block);

/// The operations of Scalar by these names. Their results need no narrowing.
void cast(const Block& x, const Block& result);
void dequantise(const Block& x, const Block& scale, const Block& zero_point, const Block& result);
void quantise(const Block& x, const Block& multiplier, const Block& zero_point,
              const Block& result);

/// Any other operation of one or two operands, whose result has yet to be narrowed.
void compute(Scalar op, const Block& a, const Block& b, const Block& result);

}  // namespace falconet::ops
