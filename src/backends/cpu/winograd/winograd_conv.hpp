#pragma once

#include "backends/cpu/conv/row_kernel.hpp"
#include "backends/cpu/gemm/weights.hpp"

namespace falconet::cpu {

/// Whether a convolution is float32, 3 x 3, ungrouped and of stride 1, with enough channels to
/// repay the transforms. The image's size plays no part, so that a new shape repacks no weights.
bool suits_winograd(const ConvGeometry& geometry, const ContractionOperands& operands);

/// The kernel's bands have to start at multiples of `row_multiple`, so it can't be chained with
/// others.
std::unique_ptr<RowKernel> make_winograd_conv(const ConvGeometry& geometry,
                                              const ContractionOperands& operands,
                                              Epilogue epilogue, const StepBuilder& builder);

}  // namespace falconet::cpu
