#include "backends/devices.hpp"

#include "backends/cpu/target.hpp"
#include "backends/gpu/drivers.hpp"
#include "backends/gpu/gpu.hpp"
#include "backends/gpu/tuning.hpp"
#include "backends/plugin/plugin.hpp"
#include "base/parts.hpp"

namespace falconet {

std::vector<DeviceInfo> describe_devices() {
  std::vector<DeviceInfo> list{
      {"cpu", "CPU", text("{} kernels", cpu::default_target().name()), ""}};
  if constexpr (parts::gpu.is_built) {
    for (DeviceInfo& it : gpu::describe_devices()) list.push_back(std::move(it));
  } else {
    list.push_back({"gpu", "", "", parts::gpu.absence()});
  }
  if constexpr (parts::plugins.is_built) {
    for (DeviceInfo& it : describe_plugins()) list.push_back(std::move(it));
  }
  list.push_back({"reference", "CPU", "plain loops, for checking results", ""});
  return list;
}

std::unique_ptr<Backend> make_tuning_backend(const Backend& gpu,
                                             std::function<void(std::string_view)> report) {
  parts::gpu.require();
  const auto device = gpu::open_device(gpu.name());
  return make_gpu_backend(device,
                          {.choose = gpu::timing_variant_selector(*device, std::move(report))});
}

}  // namespace falconet
