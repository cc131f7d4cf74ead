#pragma once

// The tilings of the GEMM kernel, and the cost model that ranks them for a shape.

#include "backends/gpu/lowering/dispatch_builder.hpp"

namespace falconet::gpu {

/// A batch of `matrices` GEMMs, each of [rows, depth] by [depth, columns].
struct GemmShape {
  int64_t matrices = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  /// Whether the weights are packed, and x is loaded four elements at a time.
  bool has_vector_loads = true;
};

/// Tells gemm_operands.cl how to load an x that is a matrix, rather than a convolution's input.
/// `pitch` is the stride between its rows or, if it `is_transposed`, along its depth.
void describe_rows(Dispatch& dispatch, const GemmShape& shape, bool is_transposed, int64_t pitch);

/// Gives the dispatch its shape, and the stride between the result's rows. Returns the tilings of
/// gemm.cl that are within the device's limits, sorted by estimated cost so that the first is the
/// default.
std::vector<Variant> gemm_tilings(Dispatch& dispatch, const GemmShape& shape, int64_t result_pitch,
                                  const DispatchBuilder& builder);

/// Adds the tilings of cooperative_gemm.cl to those of a dispatch with FP16_ARITHMETIC, if the
/// device has cooperative matrices. One becomes the default unless most of its tile would be
/// wasted.
void add_cooperative_tilings(std::vector<Variant>& variants, const GemmShape& shape,
                             const driver::Limits& limits);

}  // namespace falconet::gpu
