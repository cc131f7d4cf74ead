#include "backends/devices.hpp"

#include "backends/cpu/target.hpp"
#include "backends/gpu/drivers.hpp"
#include "backends/gpu/gpu.hpp"
#include "backends/gpu/tuning.hpp"
#include "backends/plugin/plugin.hpp"

namespace falconet {

std::vector<DeviceInfo> describe_devices() {
  std::vector<DeviceInfo> list{
      {"cpu", "CPU", text("{} kernels", cpu::default_target().name()), ""}};
  for (DeviceInfo& it : gpu::describe_devices()) list.push_back(std::move(it));
  for (DeviceInfo& it : describe_plugins()) list.push_back(std::move(it));
  list.push_back({"reference", "CPU", "plain loops, for checking results", ""});
  return list;
}

std::unique_ptr<Backend> make_tuning_backend(const Backend& gpu,
                                             std::function<void(std::string_view)> report) {
  const auto device = gpu::open_device(gpu.name());
  return make_gpu_backend(device,
                          {.choose = gpu::timing_variant_selector(*device, std::move(report))});
}

}  // namespace falconet
