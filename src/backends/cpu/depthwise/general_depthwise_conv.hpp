#pragma once

#include "backends/cpu/conv/row_kernel.hpp"
#include "backends/cpu/gemm/weights.hpp"

namespace falconet::cpu {

/// Whether a convolution suits the general depthwise kernel, which takes any 1-D or 2-D window, a
/// depth multiplier, and a zero point that comes at run time. The weights must be constant.
bool suits_general_depthwise(const ConvGeometry& geometry, const ContractionOperands& operands);

std::unique_ptr<RowKernel> make_general_depthwise_conv(const ConvGeometry& geometry,
                                                       const ContractionOperands& operands,
                                                       Epilogue epilogue,
                                                       const StepBuilder& builder);

}  // namespace falconet::cpu
