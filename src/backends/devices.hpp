#pragma once

// What the public API's `devices` and `tune` need from the backends, beyond backend.hpp.

#include "backends/backend.hpp"
#include "falconet/devices.hpp"

namespace falconet {

/// Lists the CPU, each GPU (or why a driver has none), and the reference backend.
std::vector<DeviceInfo> describe_devices();

/// Makes a backend on the same device as `gpu` that tunes while it compiles: it times each kernel's
/// variants, and stores the fastest in the disk cache. `report` is given a line about each choice.
std::unique_ptr<Backend> make_tuning_backend(const Backend& gpu,
                                             std::function<void(std::string_view)> report);

}  // namespace falconet
