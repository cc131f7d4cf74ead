#pragma once

// The internals of ScalarInterpreter, which applies one instruction at a time to a block of
// elements.

#include "ops/scalar/expression.hpp"

namespace falconet::ops {

/// The results of one instruction for up to `capacity` elements. They are held in a wide type, so
/// that a few loops serve every DType: `float` for float32, fp16 and bf16, `double` for float64,
/// and a 64-bit integer for the rest. The bits of a complex64 pass through as an integer.
struct Block {
  /// This is long enough to hide the cost of interpreting an instruction, and short enough that an
  /// expression's blocks stay in the L1 cache.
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

/// These convert from and to an array of the block's DType. `load` reads elements `step` apart.
void load(const std::byte* source, int64_t step, const Block& block);
void store(const Block& block, std::byte* target);

void fill(const Instruction& literal, const Block& block);

/// Rounds or wraps wide values to ones that the block's DType holds.
void narrow(const Block& block);

/// These compute the Scalar operations of the same names. Their results need no `narrow`.
void cast(const Block& x, const Block& result);
void dequantise(const Block& x, const Block& scale, const Block& zero_point, const Block& result);
void quantise(const Block& x, const Block& multiplier, const Block& zero_point,
              const Block& result);

/// Computes any other operation of one or two operands. The caller must then `narrow` the result.
void compute(Scalar op, const Block& a, const Block& b, const Block& result);

}  // namespace falconet::ops
