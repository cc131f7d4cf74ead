// The table of backends, by the names with which users select them. Any other name is a plug-in's.

#include "backends/backend.hpp"

#include "backends/cpu/cpu.hpp"
#include "backends/gpu/drivers.hpp"
#include "backends/gpu/gpu.hpp"
#include "backends/plugin/plugin.hpp"
#include "backends/reference/reference.hpp"
#include "base/parts.hpp"
#include "platform/paths.hpp"

namespace falconet {
namespace {

std::unique_ptr<Backend> make_cpu(std::string_view /*name*/, const DeviceChoice& /*choice*/) {
  return make_cpu_backend(cpu::default_target());
}
std::unique_ptr<Backend> make_reference(std::string_view /*name*/, const DeviceChoice& /*choice*/) {
  return make_reference_backend();
}
std::unique_ptr<Backend> make_gpu(std::string_view name, const DeviceChoice& choice) {
  parts::gpu.require();
  return make_gpu_backend(gpu::open_device(name, choice), {.notify = choice.notify});
}

struct BackendFactory {
  std::string_view name;
  std::unique_ptr<Backend> (*make)(std::string_view name, const DeviceChoice& choice);
  /// Whether the name may be followed by a colon and a device's number, as in "vulkan:1".
  bool has_devices = false;
};

constexpr BackendFactory backend_factories[] = {
    {"cpu", make_cpu},
    {"vulkan", make_gpu, true},
    {"opencl", make_gpu, true},
    {"gpu", make_gpu},
    {"reference", make_reference},
    // Arm NN's names.
    {"cpuacc", make_cpu},
    {"gpuacc", make_gpu},
    {"cpuref", make_reference},
};

const BackendFactory* factory_for(std::string_view name) {
  for (const BackendFactory& factory : backend_factories) {
    if (factory.name == (factory.has_devices ? name.substr(0, name.find(':')) : name))
      return &factory;
  }
  return nullptr;
}

}  // namespace

bool is_plugin_path(std::string_view name) {
  return has_folder(name) || name.ends_with(".so") || name.ends_with(".dylib") ||
         name.ends_with(".dll");
}

bool has_folder(std::string_view name) {
  constexpr auto native = static_cast<char>(std::filesystem::path::preferred_separator);
  return name.find('/') != name.npos || name.find(native) != name.npos;
}

std::string_view without_options(std::string_view name) {
  const std::filesystem::path path = path_from_utf8(name);
  return name.substr(0, name.find(':', path.is_absolute() ? to_utf8(path.root_name()).size() : 0));
}

bool is_built_in_name(std::string_view name) { return factory_for(name) != nullptr; }

std::unique_ptr<Backend> make_backend(std::string_view name) { return make_backend(name, {}); }

std::unique_ptr<Backend> make_backend(std::string_view name, const DeviceChoice& choice) {
  if (const BackendFactory* factory = factory_for(name)) return factory->make(name, choice);
  if constexpr (!parts::plugins.is_built) {
    fail(Error::Kind::invalid_argument, "there is no built-in backend named '{}', and {}", name,
         parts::plugins.absence());
  }
  return make_plugin_backend(name, choice);
}

}  // namespace falconet
