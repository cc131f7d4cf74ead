#pragma once

// The matrix microkernels behind Conv, MatMul and Attention.
//
// Each step of a product multiplies a few bytes of each row of A into as many bytes of each column
// of B. Tables say where rows and steps lie, so a convolution reads its input in place, with no
// im2col.

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/cpu/target.hpp"
#include "falconet/tensor.hpp"

namespace falconet::cpu {

/// What A and B hold.
enum class Arithmetic : std::uint8_t {
  floats,  ///< float32.
  halves,  ///< float16, summed in float16. Needs Target::halves.
  shorts,  ///< int16 without their zero points, summed in int32.
  bytes,   ///< `byte_operand` in A and int8 in B, summed in int32. Needs Target::dot_products.
  wide,    ///< As `shorts`, for sums and biases that need int64.
};

constexpr int element_bytes(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::floats ? 4 : arithmetic == Arithmetic::bytes ? 1 : 2;
}

#if defined(__x86_64__)
constexpr DType byte_operand = DType::uint8;
#else
constexpr DType byte_operand = DType::int8;
#endif

/// How sums become results. Integer sums are requantised, unless the result is int32.
struct Finish {
  DType dtype = DType::float32;
  float low = 0;
  float high = 0;
  int32_t zero_point = 0;
};

/// Some rows of A times one panel of B.
struct Product {
  /// Step k of row i is at a + row_offsets[i] + step_offsets[k].
  const std::byte* a = nullptr;
  const int32_t* row_offsets = nullptr;
  const int32_t* step_offsets = nullptr;
  int64_t rows = 0;
  int64_t steps = 0;
  /// The steps come in runs of this many that lie one after another. The last may be shorter.
  int64_t steps_in_run = 1;

  /// [steps][columns, rounded up to the microkernel's multiple][the bytes of a step]
  const std::byte* panel = nullptr;
  int columns = 0;
  /// Memory to fetch into the cache meanwhile. It is never read.
  std::span<const std::byte> upcoming;

  /// For each column, rounded up likewise. The bias has the sums' type.
  const void* bias = nullptr;
  const float* multipliers = nullptr;
  /// May be null. Added to each row of `bytes`.
  const int32_t* row_terms = nullptr;
  /// May be null, or `out` itself. Added to float sums before they are clamped.
  const std::byte* residual = nullptr;
  /// In bytes.
  int64_t residual_stride = 0;

  Finish finish;
  std::byte* out = nullptr;
  /// In bytes.
  int64_t out_stride = 0;
  /// Unless 0, the memory this many bytes past each float result and residual is fetched too.
  int64_t ahead = 0;
};

struct Microkernel {
  void (*multiply)(const Product&);
  int step_bytes;
  /// A panel's width is a multiple of the first, and at most the second.
  int column_multiple;
  int panel_columns;
};

/// The target must have what the arithmetic needs.
Microkernel microkernel_for(Arithmetic arithmetic, Target target);

/// Those of every target, and those of extensions.
struct Microkernels {
  Microkernel floats, shorts, wide;
};
struct VnniMicrokernels {
  Microkernel bytes;
};
struct ArmMicrokernels {
  Microkernel halves, sdot, i8mm;
};

/// What prepares A.
struct OperandKernels {
  /// Writes `count` 8-bit elements less their zero point.
  void (*widen)(const std::byte* from, DType dtype, int32_t zero_point, int16_t* to, int64_t count);
  /// Turns int8 into uint8 by adding 128, or the reverse.
  void (*flip_signs)(const std::byte* from, std::byte* to, int64_t count);
  /// For each row of the product, `factor` times the sum of its runs of `length` bytes.
  void (*row_terms)(const Product& product, int64_t length, int32_t factor, int32_t* terms);
};

}  // namespace falconet::cpu
