#pragma once

#include "backends/cpu/conv/row_kernel.hpp"
#include "backends/cpu/gemm/weights.hpp"

namespace falconet::cpu {

/// Whether a convolution is depthwise with no depth multiplier, and has a window and types that
/// suit the kernels in depthwise_kernels.hpp or dot_kernels.hpp. Its weights must be constant,
/// unless they are float32.
bool suits_depthwise(const ConvGeometry& geometry, const ContractionOperands& operands,
                     Target target);

std::unique_ptr<RowKernel> make_depthwise_conv(const ConvGeometry& geometry,
                                               const ContractionOperands& operands,
                                               Epilogue epilogue, StepBuilder& builder);

}  // namespace falconet::cpu
