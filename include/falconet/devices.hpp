#pragma once

#include <string>
#include <vector>

#include "falconet/session.hpp"

namespace falconet {

/// A device that a model can run on, or that it could run on if a driver were installed.
struct DeviceInfo {
  /// Its name for SessionOptions::backend, such as "cpu" or "vulkan:0".
  std::string backend;
  /// "CPU", "discrete GPU", "integrated GPU" or "software", which is a GPU driver on the CPU.
  std::string kind;
  std::string description;
  /// Why it can't be used, and what to install. Empty if it can.
  std::string unavailable;
};

/// Lists every backend, with an entry for each device of a GPU driver. This loads those drivers.
FALCONET_API std::vector<DeviceInfo> devices();

/// Times the kernels that could run each of a model's layers on the first backend, which must be a
/// GPU, and stores the fastest on disk for later sessions. `inputs` are as for Session::run.
/// `options.log` receives a line for each layer.
FALCONET_API void tune(const Model& model, const std::vector<Tensor>& inputs,
                       const SessionOptions& options);

}  // namespace falconet
