#pragma once

// What placement and the public API's `devices` and `tune` need from the backends, beyond
// backend.hpp.

#include "backends/backend.hpp"
#include "falconet/devices.hpp"

namespace falconet {

/// How to choose among a GPU driver's devices.
struct DeviceChoice {
  /// Whether a name without a number may select a device that is no GPU, if no GPU opens.
  bool takes_software = true;
  /// If it is set, it is given notices about the choice, and later those of the backend.
  std::function<void(std::string)> notify;
};

/// The backend of that name, as backend.hpp describes.
std::unique_ptr<Backend> make_backend(std::string_view name, const DeviceChoice& choice);

/// Whether `make_backend` takes the name for one of its own backends, and not for a plug-in.
bool is_built_in_name(std::string_view name);

/// Whether the text names a plug-in by its file.
bool is_plugin_path(std::string_view name);

/// Whether the name has a slash, or on Windows a backslash.
bool has_folder(std::string_view name);

/// The name up to the colon that starts its options. That of a drive on Windows doesn't.
std::string_view without_options(std::string_view name);

/// A plug-in is a device that accepts only PluginLayers, and keeps no residents. Once it has thrown
/// a CompileFailure, it refuses those nodes by itself.
bool is_plugin(const Backend& backend);

/// Lists the CPU, each GPU (or why a driver has none), each installed plug-in, and the reference
/// backend.
std::vector<DeviceInfo> describe_devices();

/// Makes a backend on the same device as `gpu` that tunes while it compiles: it times each kernel's
/// variants, and stores the fastest in the disk cache. `report` is given a line about each choice.
std::unique_ptr<Backend> make_tuning_backend(const Backend& gpu,
                                             std::function<void(std::string_view)> report);

}  // namespace falconet
