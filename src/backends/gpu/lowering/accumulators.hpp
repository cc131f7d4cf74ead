#pragma once

// The host's side of accumulators.cl, which every kernel of a Conv or a MatMul uses.

#include "backends/gpu/dispatch.hpp"

namespace falconet::gpu {

/// The words of a kernel's operand `table`.
using KernelTable = std::vector<std::int32_t>;

/// A contraction's optional inputs.
Value bias_of(const Node& node);
Value zero_point_of(const Node& node);

/// The number of terms in each output's sum, which is the GEMM's K.
int64_t depth_of(const Node& node);

/// Gives the dispatch x, and the other operands, macros and parameters that accumulators.cl needs.
/// Returns the start of the kernel's table: each channel's bias and, for integers, each channel's
/// weight zero point and requantisation multiplier. `weight_bias` is subtracted from those zero
/// points, for a kernel that subtracts it from the weights too.
KernelTable describe_accumulators(Dispatch& dispatch, const Node& node, int weight_bias = 0);

/// Starts a section of the table that the kernel reads four words at a time. It aligns the table,
/// and passes the section's offset as `parameter`.
void start_int4_section(Dispatch& dispatch, std::string_view parameter, KernelTable& table);

void append(KernelTable& table, std::initializer_list<int64_t> numbers);

}  // namespace falconet::gpu
