#pragma once

// Two functions for each op that the GPU supports, which the table in gpu.cpp lists. `refuse_` says
// why a node can't run within a device's limits. `lower_` adds the dispatches for a node that was
// not refused.

#include "backends/gpu/lowering/dispatch_builder.hpp"

namespace falconet::gpu {

Refusal refuse_contraction(const Node& node, const driver::Limits& limits);
void lower_conv(const Node& node, DispatchBuilder& builder);
void lower_matmul(const Node& node, DispatchBuilder& builder);

Refusal refuse_attention(const Node& node, const driver::Limits& limits);
void lower_attention(const Node& node, DispatchBuilder& builder);

Refusal refuse_pool(const Node& node, const driver::Limits& limits);
void lower_pool(const Node& node, DispatchBuilder& builder);

Refusal refuse_reduce(const Node& node, const driver::Limits& limits);
void lower_reduce(const Node& node, DispatchBuilder& builder);

/// These two handle Softmax as well as Normalise.
Refusal refuse_normalise(const Node& node, const driver::Limits& limits);
void lower_normalise(const Node& node, DispatchBuilder& builder);

Refusal refuse_copy(const Node& node, const driver::Limits& limits);
void lower_copy(const Node& node, DispatchBuilder& builder);
Refusal refuse_gather(const Node& node, const driver::Limits& limits);
void lower_gather(const Node& node, DispatchBuilder& builder);
/// It checks an Overwrite too.
Refusal refuse_scatter(const Node& node, const driver::Limits& limits);
void lower_scatter(const Node& node, DispatchBuilder& builder);
Refusal refuse_resize(const Node& node, const driver::Limits& limits);
void lower_resize(const Node& node, DispatchBuilder& builder);

/// These two need their first input and their first result to be residents in the same memory.
void lower_append(const Node& node, DispatchBuilder& builder);
void lower_overwrite(const Node& node, DispatchBuilder& builder);

/// If a Copy only takes the rows that a cache holds, as the second operand of a MatMul, this has
/// that MatMul read the cache where it lies, and returns true.
bool leave_in_cache(const Node& copy, DispatchBuilder& builder);

/// Sets the parameters that a kernel needs to quantise its result: the zero point, and the range to
/// which it saturates.
inline void set_result_range(Dispatch& dispatch, const ElementType& result) {
  dispatch.set("zero_point", result.zero_point());
  dispatch.set("lowest", lowest_of(result.dtype));
  dispatch.set("highest", highest_of(result.dtype));
}

/// Whether this is a float type that the kernels support.
inline bool is_fp32_or_fp16(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float16;
}
/// Whether this is a boolean or an integer of at most 16 bits, many of which fit in an int32 sum.
inline bool is_small_integer(DType dtype) { return !is_float(dtype) && size_of(dtype) <= 2; }

}  // namespace falconet::gpu
