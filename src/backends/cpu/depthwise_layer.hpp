#pragma once

#include "backends/cpu/layer.hpp"
#include "backends/cpu/weights.hpp"

namespace falconet::cpu {

/// Whether a convolution has one input channel for each output channel, and a window, types and
/// weights that suit the kernels that read it in place. Only float32 weights may come at run time.
bool suits_depthwise(const Geometry& geometry, const Operands& operands, Target target);

std::unique_ptr<Layer> make_depthwise_layer(const Geometry& geometry, const Operands& operands,
                                            Epilogue epilogue, Lowering& lowering);

}  // namespace falconet::cpu
