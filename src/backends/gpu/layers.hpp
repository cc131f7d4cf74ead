#pragma once

// For each op, why a device would refuse a node, and the dispatches for one that it accepts.

#include "backends/gpu/lowering.hpp"

namespace falconet::gpu {

Refusal refuse_contraction(const Node& node, const driver::Limits& limits);
void lower_conv(const Node& node, Lowering& lowering);
void lower_matmul(const Node& node, Lowering& lowering);

Refusal refuse_pool(const Node& node, const driver::Limits& limits);
void lower_pool(const Node& node, Lowering& lowering);

Refusal refuse_reduce(const Node& node, const driver::Limits& limits);
void lower_reduce(const Node& node, Lowering& lowering);

/// These take Softmax too.
Refusal refuse_normalise(const Node& node, const driver::Limits& limits);
void lower_normalise(const Node& node, Lowering& lowering);

Refusal refuse_copy(const Node& node, const driver::Limits& limits);
void lower_copy(const Node& node, Lowering& lowering);
void lower_gather(const Node& node, Lowering& lowering);
Refusal refuse_resize(const Node& node, const driver::Limits& limits);
void lower_resize(const Node& node, Lowering& lowering);

/// Sets the parameters with which a kernel saturates its result, and adds the zero point.
inline void set_result_range(Dispatch& dispatch, const ElementType& result) {
  dispatch.set("zero_point", result.zero_point());
  dispatch.set("lowest", lowest_of(result.dtype));
  dispatch.set("highest", highest_of(result.dtype));
}

/// Whether kernels compute with it as a float, or as an integer that can't overflow a short sum.
inline bool is_real(DType dtype) { return dtype == DType::float32 || dtype == DType::float16; }
inline bool is_narrow(DType dtype) { return !is_float(dtype) && size_of(dtype) <= 2; }

}  // namespace falconet::gpu
