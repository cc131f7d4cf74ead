#pragma once

// Loading the drivers' modules, and choosing among their devices.

#include "backends/devices.hpp"
#include "backends/gpu/device.hpp"
#include "falconet/devices.hpp"

namespace falconet::gpu {

/// Opens the device that a name such as "vulkan" or "opencl:1" selects, or shares it if it is open
/// already. A name without a number selects the best device that opens, and "gpu" does that among
/// both drivers'. If there is none, it throws an `unsupported` Error that gives the remedy.
std::shared_ptr<Device> open_device(std::string_view name, const DeviceChoice& choice = {});

/// Lists every device. A driver without devices gets one entry that says why.
std::vector<DeviceInfo> describe_devices();

}  // namespace falconet::gpu
