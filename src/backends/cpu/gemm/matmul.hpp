#pragma once

#include "backends/cpu/conv/row_kernel.hpp"
#include "backends/cpu/gemm/weights.hpp"

namespace falconet::cpu {

/// For each matrix of a batched MatMul's result, the index of its matrix in A and of its matrix in
/// B.
using BatchSources = std::vector<std::pair<int64_t, int64_t>>;

/// Lowers a Conv or MatMul to a step that packs the weights in every run, because they or the bias
/// aren't constant, or because B is a batch of matrices. Each image of `geometry` is one entry of
/// `sources`. If `sources` is empty, all the images share the same weights.
void lower_with_run_time_packing(const Node& node, const ContractionOperands& operands,
                                 const ConvGeometry& geometry, bool depth_is_innermost,
                                 BatchSources sources, StepBuilder& builder);

}  // namespace falconet::cpu
