#pragma once

#include "backends/device_memory.hpp"
#include "backends/gpu/dispatch.hpp"

namespace falconet::gpu {

/// A copy of `size` bytes from one layout to another, which starts `offset` bytes into its target.
struct LaneCopy {
  size_t size = 0;
  DeviceMemory::Layout from;
  DeviceMemory::Layout to;
  size_t offset = 0;
};

/// The dispatch for that copy, which still needs its result, and a thread for each `unit` to be
/// copied. The unit's size must divide all of the copy's numbers.
Dispatch lane_copy(const LaneCopy& copy, DType unit, Value source, Origins origins);

}  // namespace falconet::gpu
