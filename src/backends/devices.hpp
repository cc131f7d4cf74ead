#pragma once

// What the public API needs of devices, beyond backend.hpp.

#include "backends/backend.hpp"
#include "falconet/devices.hpp"

namespace falconet {

std::vector<DeviceInfo> describe_devices();

/// The same GPU as `gpu`, but it times each layer's variants as it compiles them, and stores the
/// fastest. `report` is told of each.
std::unique_ptr<Backend> make_tuning_backend(const Backend& gpu,
                                             std::function<void(std::string_view)> report);

}  // namespace falconet
