#pragma once

// Loading the drivers' modules, and choosing among their devices.

#include "backends/gpu/device.hpp"
#include "falconet/devices.hpp"

namespace falconet::gpu {

/// Opens the device that a name such as "vulkan" or "opencl:1" selects, or shares it if it is open
/// already. "gpu" selects the best device of either driver. If there is no such device, it throws
/// an `unsupported` Error that gives the remedy.
std::shared_ptr<Device> open_device(std::string_view name);

/// Lists every device. A driver without devices gets one entry that says why.
std::vector<DeviceInfo> describe_devices();

}  // namespace falconet::gpu
