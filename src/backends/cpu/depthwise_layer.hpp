#pragma once

#include "backends/cpu/layer.hpp"
#include "backends/cpu/weights.hpp"

namespace falconet::cpu {

/// Whether a convolution has one input channel for each output channel, and types and constant
/// weights that suit the depthwise kernels.
bool suits_depthwise(const Geometry& geometry, const Operands& operands);

std::unique_ptr<Layer> make_depthwise_layer(const Geometry& geometry, const Operands& operands,
                                            Epilogue epilogue, const Lowering& lowering);

}  // namespace falconet::cpu
