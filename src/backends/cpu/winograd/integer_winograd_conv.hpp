#pragma once

#include "backends/cpu/conv/row_kernel.hpp"
#include "backends/cpu/gemm/weights.hpp"

namespace falconet::cpu {

/// Whether a convolution is 8-bit, 3 x 3, ungrouped and of stride 1, and large enough to repay the
/// transforms. It is never so on a CPU with 8-bit dot products, which are quicker still.
bool suits_integer_winograd(const ConvGeometry& geometry, const ContractionOperands& operands,
                            Target target);

/// The kernel's results have the same bits as a direct convolution's. Its bands have to start at
/// even rows, so it can't be chained with others.
std::unique_ptr<RowKernel> make_integer_winograd_conv(const ConvGeometry& geometry,
                                                      const ContractionOperands& operands,
                                                      Epilogue epilogue,
                                                      const StepBuilder& builder);

}  // namespace falconet::cpu
