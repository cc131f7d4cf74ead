#pragma once

// How a kernel gets a contraction's weights, as its operand `w`.
//
// Constant weights are packed as [matrices, depth, columns], with the last two axes padded with
// zeros to multiples of four. For a GEMM, 8-bit weights are packed as words instead: [matrices,
// depth / 4 + 1, columns]. A word holds one column's signed weights at four depths, and the extra
// row holds each column's sum.

#include "backends/gpu/lowering/dispatch_builder.hpp"

namespace falconet::gpu {

/// The weights are `matrices` matrices of [depth, columns]. The strides count elements.
struct WeightLayout {
  int64_t matrices;
  int64_t depth;
  int64_t columns;
  int64_t matrix_stride;
  int64_t depth_stride;
  int64_t column_stride;
};

/// What a GEMM subtracts from 8-bit numbers of this type to make them signed.
inline int bias_for(DType dtype) { return dtype == DType::uint8 ? 128 : 0; }

/// These give the dispatch `w`, and tell the kernel how to load it. The first returns the stride
/// between matrices, in the units in which gemm_operands.cl counts.
int64_t describe_gemm_weights(Dispatch& dispatch, Value weights, const WeightLayout& layout,
                              DispatchBuilder& builder);
void describe_window_weights(Dispatch& dispatch, Value weights, int64_t taps, int64_t channels,
                             DispatchBuilder& builder);

/// The same for weights that the caller has packed.
void describe_packed_weights(Dispatch& dispatch, DType dtype,
                             std::shared_ptr<const BufferSlice> packed, int64_t columns);

}  // namespace falconet::gpu
