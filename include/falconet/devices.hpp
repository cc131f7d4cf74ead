#pragma once

#include <string>
#include <vector>

#include "falconet/session.hpp"

namespace falconet {

/// Something that a model can run on, or could but for a missing driver.
struct DeviceInfo {
  /// Its name for SessionOptions::backend, such as "cpu" or "vulkan:0".
  std::string backend;
  /// "CPU", "discrete GPU", "integrated GPU" or "software", which is a GPU driver on the CPU.
  std::string kind;
  std::string description;
  /// Why it can't be used, and what to install. Empty if it can.
  std::string unavailable;
};

/// Every backend, with an entry for each device of a GPU driver. It loads those drivers.
FALCONET_API std::vector<DeviceInfo> devices();

/// Times each way of running a model's layers on the first backend, which must be a GPU, and stores
/// the fastest on the disk for later sessions. `inputs` are as for Session::run. The log is told of
/// each layer.
FALCONET_API void tune(const Model& model, const std::vector<Tensor>& inputs,
                       const SessionOptions& options);

}  // namespace falconet
