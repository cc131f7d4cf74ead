#include "backends/gpu/drivers.hpp"

#include <algorithm>
#include <charconv>

#include "platform/process.hpp"
#include "platform/shared_library.hpp"

namespace falconet::gpu {
namespace {

using driver::Description;

struct Api {
  std::string_view name;
  Language language;
  /// For error messages: the Debian packages with the API's drivers.
  std::string_view drivers;
};

constexpr Api apis[] = {
    {"vulkan", Language::glsl, "mesa-vulkan-drivers"},
    {"opencl", Language::opencl_c,
     "intel-opencl-icd or mesa-opencl-icd, or pocl-opencl-icd for the CPU"},
};

/// A driver's module, which stays loaded once it is.
struct Module {
  explicit Module(const Api& api);

  const Api& api;
  const int process = platform::process_id();
  const driver::EntryPoints* table = nullptr;
  std::vector<Description> devices;
  std::vector<std::weak_ptr<Device>> opened;
  /// Why there are no devices.
  std::string absence;
};

Module::Module(const Api& api) : api(api) {
  // It lies beside the library, which has that folder on its search path.
  const platform::SharedLibrary library(text("falconet_{}", api.name));
  if (!library.is_loaded()) {
    absence = library.is_missing()
                  ? text(
                        "{} isn't beside Falconet's library. Copy it there or, if Falconet was "
                        "built without it, see the warning that ends CMake's configuring",
                        library.file_name())
                  : library.error();
    return;
  }
  table = static_cast<const driver::EntryPoints*>(library.symbol("falconet_driver"));
  if (table == nullptr || table->version != driver::version) {
    absence =
        text("{} is from another release of Falconet; install them together", library.file_name());
    return;
  }
  try {
    devices = table->describe_devices();
    opened.resize(devices.size());
    absence = text("it has no device; install your GPU's driver, such as Debian's {}", api.drivers);
  } catch (const std::exception& error) {
    absence = error.what();
  }
}

std::mutex mutex;

/// Modules are loaded one by one, since a session needs only its own. They are never freed.
Module& module_of(const Api& api) {
  static Module* modules[std::size(apis)];
  Module*& module = modules[&api - apis];
  if (module == nullptr) module = new Module(api);
  return *module;
}

std::shared_ptr<Device> open(Module& module, size_t index) {
  const std::string name = text("{}:{}", module.api.name, index);
  if (module.process != platform::process_id()) {
    unsupported(
        "{} was used before this process was forked, and GPU drivers don't survive that; start "
        "the process afresh (in Python, with the 'spawn' method)",
        module.api.name);
  }
  const Description& description = module.devices[index];
  if (!description.defect.empty()) {
    unsupported("{} ({}) is unavailable: {}", name, description.name, description.defect);
  }
  std::shared_ptr<Device> device = module.opened[index].lock();
  if (device && device->is_usable()) return device;
  try {
    device =
        std::make_shared<Device>(name, module.api.language, description, module.table->open(index));
  } catch (const std::exception& error) {
    unsupported("{} ({}) is unavailable: {}", name, description.name, error.what());
  }
  module.opened[index] = device;
  return device;
}

/// Tries devices from the best to the worst, and keeps the reasons why some are passed over.
class DeviceSearch {
 public:
  /// Only a search of one API takes an accelerator, since "gpu" asks for something else.
  DeviceSearch(std::span<const Api> searched, const DeviceChoice& choice)
      : searched_(searched), choice_(choice) {}

  std::shared_ptr<Device> open_best() {
    using enum Description::Kind;
    // A later API's module is loaded only if the earlier has no GPU that opens.
    for (const Api& api : searched_) {
      Module& module = module_of(api);
      if (module.devices.empty()) absences_.push_back(text("{}: {}", api.name, module.absence));
      for (const Description::Kind kind : {discrete, integrated}) {
        if (auto device = open_first(module, kind)) return device;
      }
    }
    for (const Description::Kind kind : {software, accelerator}) {
      for (const Api& api : searched_) {
        if (auto device = open_first(module_of(api), kind)) return device;
      }
    }
    std::string reasons;
    for (const auto* lines : {&failures_, &absences_}) {
      for (const std::string& line : *lines) reasons += "\n  " + line;
    }
    unsupported("no GPU is available:{}", reasons);
  }

 private:
  std::shared_ptr<Device> open_first(Module& module, Description::Kind kind) {
    for (size_t index = 0; index < module.devices.size(); ++index) {
      const Description& it = module.devices[index];
      if (it.kind != kind) continue;
      const bool is_software = kind == Description::Kind::software;
      const std::string what = text(
          "{}:{} ({}) is {}", module.api.name, index, it.name,
          is_software ? "a software device, far slower than 'cpu'" : "an accelerator, not a GPU");
      if (it.defect.empty() && !it.is_gpu() &&
          (!choice_.takes_software || (!is_software && searched_.size() > 1))) {
        absences_.push_back(text("{}; name it by its number to use it", what));
        continue;
      }
      std::shared_ptr<Device> device = try_to_open(module, index);
      if (!device) continue;
      if (!choice_.notify) return device;
      for (const std::string& line : failures_) choice_.notify(line);
      if (!it.is_gpu()) choice_.notify(text("{}; it is used since no GPU is available", what));
      return device;
    }
    return nullptr;
  }

  std::shared_ptr<Device> try_to_open(Module& module, size_t index) {
    try {
      return open(module, index);
    } catch (const Error& error) {
      failures_.emplace_back(error.what());
      return nullptr;
    }
  }

  std::span<const Api> searched_;
  const DeviceChoice& choice_;
  /// Why devices didn't open, and why others weren't tried.
  std::vector<std::string> failures_;
  std::vector<std::string> absences_;
};

}  // namespace

std::shared_ptr<Device> open_device(std::string_view name, const DeviceChoice& choice) {
  const std::scoped_lock lock(mutex);
  const size_t colon = name.find(':');
  const Api* api = std::ranges::find(apis, name.substr(0, colon), &Api::name);
  if (api == std::end(apis)) return DeviceSearch(apis, choice).open_best();

  size_t index = 0;
  if (colon != name.npos) {
    const auto [end, error] =
        std::from_chars(name.data() + colon + 1, name.data() + name.size(), index);
    if (error != std::errc() || end != name.data() + name.size()) {
      fail(Error::Kind::invalid_argument,
           "'{}' names no device; give its number from `falconet devices`, as in '{}:0'", name,
           api->name);
    }
  }
  Module& module = module_of(*api);
  if (module.devices.empty()) unsupported("{} is unavailable: {}", api->name, module.absence);
  if (index >= module.devices.size()) {
    unsupported("there is no {}, as the last device is {}:{}; `falconet devices` lists them", name,
                api->name, module.devices.size() - 1);
  }
  return colon != name.npos ? open(module, index) : DeviceSearch({api, 1}, choice).open_best();
}

std::vector<DeviceInfo> describe_devices() {
  constexpr const char* kinds[] = {"discrete GPU", "integrated GPU", "software", "accelerator"};
  const std::scoped_lock lock(mutex);
  std::vector<DeviceInfo> list;
  for (const Api& api : apis) {
    const Module& module = module_of(api);
    if (module.devices.empty()) list.push_back({std::string(api.name), "", "", module.absence});
    for (size_t i = 0; i < module.devices.size(); ++i) {
      const Description& it = module.devices[i];
      list.push_back({text("{}:{}", api.name, i), kinds[static_cast<int>(it.kind)],
                      text("{}; {}", it.name, it.build), it.defect});
    }
  }
  return list;
}

}  // namespace falconet::gpu
