#pragma once

#include "backends/cpu/layer.hpp"
#include "backends/cpu/weights.hpp"

namespace falconet::cpu {

/// Whether a convolution is float, 3 x 3 and dense, with channels enough to repay the transforms.
/// The image's size plays no part, so that a new shape repacks no weights.
bool suits_winograd(const Geometry& geometry, const Operands& operands);

/// Its bands have to start at multiples of `row_multiple`, so it can't be part of a chain.
std::unique_ptr<Layer> make_winograd_layer(const Geometry& geometry, const Operands& operands,
                                           Epilogue epilogue, const Lowering& lowering);

}  // namespace falconet::cpu
