#pragma once

// The convolutions that have kernels of their own. Any other is an implicit GEMM.

#include "backends/gpu/lowering/windows.hpp"

namespace falconet::gpu {

bool is_depthwise(const Node& node);
void lower_depthwise(const Node& node, const WindowGeometry& geometry, DispatchBuilder& builder);

/// Whether Winograd's algorithm is allowed for the Conv, and is likely to be faster.
bool suits_winograd(const Node& node, const WindowGeometry& geometry,
                    const DispatchBuilder& builder);
void lower_winograd(const Node& node, const WindowGeometry& geometry, DispatchBuilder& builder);

}  // namespace falconet::gpu
