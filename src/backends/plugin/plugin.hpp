#pragma once

#include "backends/devices.hpp"

namespace falconet {

/// The backend of a plug-in, which is given as "name", "path", or either with ":options". Throws an
/// Error of kind `unsupported` if it exists but is unavailable.
std::unique_ptr<Backend> make_plugin_backend(std::string_view name, const DeviceChoice& choice);

/// Lists the plug-ins in the folders of FALCONET_PLUGIN_PATH. This loads and starts each.
std::vector<DeviceInfo> describe_plugins();

}  // namespace falconet
