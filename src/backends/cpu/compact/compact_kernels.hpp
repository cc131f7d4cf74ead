#pragma once

// The SIMD kernels that multiply activations by packed compact weights. The activations, A, are
// float32, or else are rounded to int8 as ops::RoundTo8Bits defines.

#include <cmath>

#include "backends/cpu/compact/compact_layout.hpp"

namespace falconet::cpu {

/// ops::RoundTo8Bits::least_step, which the SIMD code can have without including the IR.
constexpr float least_rounding_step = 1e-37F;

/// One block of a row of int8 activations. Each of them stands for (code + shift) * step.
struct RoundedBlock {
  float step;
  float shift;
  /// The sum of the block's codes, which the weights' zero points are multiplied by.
  float sum;
  /// What its dot products start from, to cancel the offset in unsigned weights.
  int32_t start;
};

/// The levels to which a row or an image is rounded. `step` is NaN if the elements aren't finite.
struct RoundingLevels {
  float step;
  int32_t shift;
};

/// The arguments of one multiplication. Strides are in bytes.
struct CompactArgs {
  const CompactLayout* layout = nullptr;
  /// The first of some consecutive panels, and how many of their columns are wanted.
  const std::byte* panels = nullptr;
  int64_t columns = 0;

  /// Each row has `padded_depth` floats, or that many int8 and then a RoundedBlock for each block.
  /// The padding is zeros.
  const std::byte* a = nullptr;
  int64_t a_stride = 0;
  int64_t rows = 0;

  /// These start at the first panel's first column. The bias and the residual may be null. Both are
  /// added before the results are clamped.
  const float* bias = nullptr;
  const std::byte* residual = nullptr;
  int64_t residual_stride = 0;
  float low = -HUGE_VALF;
  float high = HUGE_VALF;
  std::byte* out = nullptr;
  int64_t out_stride = 0;
};

using CompactMultiply = void (*)(const CompactArgs& args);

struct CompactKernels {
  /// It takes float activations, and any layout.
  CompactMultiply multiply_floats;

  /// The asymmetric levels that span these elements.
  RoundingLevels (*levels_of)(const float* x, int64_t count);
  void (*round_to_levels)(const float* x, int64_t count, RoundingLevels levels, int8_t* codes);
  /// Rounds each block symmetrically, and sets its `step` and `shift`.
  void (*round_blocks)(const float* x, int64_t count, int64_t block, int8_t* codes,
                       RoundedBlock* blocks);
  /// Completes a row whose codes, steps and shifts are written. It pads the codes, sums each block,
  /// and reorders each unit to match the way in which words of weights are unpacked.
  void (*finish_row)(const CompactLayout& layout, std::byte* row);
};

// The kernels for int8 activations. Each struct is defined for the instruction sets that have it.

struct BaselineCompactKernels {
  CompactMultiply multiply;
};
struct VnniCompactKernels {
  CompactMultiply multiply;
};
struct ArmCompactKernels {
  CompactMultiply sdot, i8mm;
};

}  // namespace falconet::cpu
