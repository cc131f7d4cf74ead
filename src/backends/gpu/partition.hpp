#pragma once

#include "backends/gpu/layout.hpp"

namespace falconet::gpu {

/// One step that sends a partition's inputs to the device, runs its dispatches, and fetches what is
/// read outside it.
Step make_step(std::span<const Node* const> partition, const std::vector<Dispatch>& dispatches,
               const Lowering& lowering, Arena& arena);

}  // namespace falconet::gpu
