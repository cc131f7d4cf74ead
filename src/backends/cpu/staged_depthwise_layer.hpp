#pragma once

#include "backends/cpu/layer.hpp"
#include "backends/cpu/weights.hpp"

namespace falconet::cpu {

/// Any window and depth multiplier, and a zero point that comes at run time.
bool suits_staged_depthwise(const Geometry& geometry, const Operands& operands);

std::unique_ptr<Layer> make_staged_depthwise_layer(const Geometry& geometry,
                                                   const Operands& operands, Epilogue epilogue,
                                                   const Lowering& lowering);

}  // namespace falconet::cpu
