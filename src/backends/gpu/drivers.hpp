#pragma once

// Loading the drivers' modules, and choosing among their devices.

#include "backends/gpu/device.hpp"
#include "falconet/devices.hpp"

namespace falconet::gpu {

/// The device that "vulkan", "opencl:1" and the like name, opened unless it is open already. "gpu"
/// is the best of both drivers. Throws an `unsupported` Error, with the remedy, if there is none.
std::shared_ptr<Device> open_device(std::string_view name);

/// An entry for each device, or for a driver that has none.
std::vector<DeviceInfo> describe_devices();

}  // namespace falconet::gpu
