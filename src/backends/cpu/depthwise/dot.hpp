#pragma once

// Chooses the dot-product depthwise kernel, and prepares its tables and weights. dot_kernels.hpp
// describes the method.

#include "backends/cpu/conv/row_kernel.hpp"
#include "backends/cpu/depthwise/dot_kernels.hpp"
#include "backends/cpu/gemm/weights.hpp"

namespace falconet::cpu {

bool suits_depthwise_dots(const ConvGeometry& geometry, const ContractionOperands& operands,
                          Target target);
DepthwiseFunction depthwise_dot_function(const ConvGeometry& geometry,
                                         const ContractionOperands& operands);
std::vector<DotColumn> dot_columns(const ConvGeometry& geometry);
/// Returns the blocks of parameters that DotColumn::block refers to.
Bytes pack_depthwise_dots(const ConvGeometry& geometry, const ContractionOperands& operands);

/// The amount that must be added to each packed int8 weight to give the weight less its zero point.
/// Unless it is 0, the kernel does a second dot product with it.
int32_t weight_offset(const ContractionOperands& operands);

}  // namespace falconet::cpu
