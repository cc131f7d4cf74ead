#pragma once

// The matrix microkernels behind Conv, MatMul and Attention.
//
// Each step of a product broadcasts four bytes of each row of A, and multiplies them into a vector
// of four-byte groups of B. Tables say where rows and steps lie, so a convolution reads its input
// in place, with no im2col.

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/cpu/target.hpp"
#include "falconet/tensor.hpp"

namespace falconet::cpu {

/// What the four bytes of a step hold.
enum class Arithmetic : std::uint8_t {
  floats,  ///< One float32.
  pairs,   ///< Two int16 without their zero points, summed in int32.
  quads,   ///< Four uint8 of A and four int8 of B, summed in int32. Needs Target::dot_products.
  wide,    ///< As `pairs`, for sums and biases that need int64.
};

constexpr int elements_in_step(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::floats ? 1 : arithmetic == Arithmetic::quads ? 4 : 2;
}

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

  /// [steps][columns, rounded up to whole vectors] groups of four bytes.
  const std::byte* panel = nullptr;
  int columns = 0;
  /// Memory to fetch into the cache meanwhile. It is never read.
  std::span<const std::byte> upcoming;

  /// For each column, rounded up likewise. The bias has the sums' type.
  const void* bias = nullptr;
  const float* multipliers = nullptr;
  /// May be null. Added to each row of `quads`.
  const int32_t* row_terms = nullptr;
  /// May be null, or `out` itself. Added to `floats` before they are clamped.
  const float* residual = nullptr;
  int64_t residual_stride = 0;

  Finish finish;
  std::byte* out = nullptr;
  /// In bytes.
  int64_t out_stride = 0;
  /// Unless 0, the memory this many bytes past each float result and residual is fetched too.
  int64_t ahead = 0;
};

using Multiply = void (*)(const Product&);

struct ProductKernels {
  /// The widest panel, in vectors.
  int panel_vectors;
  Multiply floats;
  Multiply pairs;
  Multiply wide;

  /// Writes `count` 8-bit elements less their zero point.
  void (*widen)(const std::byte* from, DType dtype, int32_t zero_point, int16_t* to, int64_t count);
  /// Adds 128 to int8.
  void (*to_unsigned)(const std::byte* from, std::byte* to, int64_t count);
  /// For each row of the product, `factor` times the sum of its runs of `length` bytes. A run
  /// starts every `steps_in_run` steps.
  void (*row_terms)(const Product& product, int64_t steps_in_run, int64_t length, int32_t factor,
                    int32_t* terms);
};

/// Exists only for the targets that have `dot_products`.
struct DotKernels {
  Multiply quads;
};

const DotKernels& dot_kernels(Isa isa);

}  // namespace falconet::cpu
