#pragma once

// Compiles the programs of a partition, and works around those that the driver refuses.

#include "backends/gpu/lowering/dispatch_builder.hpp"

namespace falconet::gpu {

/// Compiles the dispatches' programs on up to `threads` threads. Returns whether the device can run
/// them all.
bool compile_programs(std::span<const Dispatch> dispatches, Device& device, int threads);

/// A partition's dispatches, whose programs are all compiled, and the builder that made them.
struct LoweredPartition {
  std::unique_ptr<DispatchBuilder> builder;
  std::vector<Dispatch> dispatches;
};

/// Calls `lower` and compiles the result. While the driver refuses a program it does that again,
/// since lowering then takes another variant. Throws CompileFailure for nodes that have none left.
LoweredPartition lower_until_compiled(const std::function<LoweredPartition()>& lower);

}  // namespace falconet::gpu
