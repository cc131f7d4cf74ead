#pragma once

// Wraps the dispatches of a partition as one step of a plan.

#include "backends/gpu/execution/schedule.hpp"

namespace falconet::gpu {

/// Makes a step that sends the partition's inputs to the device, runs its dispatches, and fetches
/// the values that are needed outside it. Residents don't travel.
Step make_step(std::span<const Node* const> partition, const std::vector<Dispatch>& dispatches,
               const DispatchBuilder& builder, DeviceArena& arena);

}  // namespace falconet::gpu
