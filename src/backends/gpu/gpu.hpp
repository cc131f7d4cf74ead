#pragma once

#include "backends/gpu/lowering.hpp"

namespace falconet {

namespace gpu {

/// What tests and tuning change.
struct Settings {
  /// No more than the device's own, which are the default.
  std::optional<driver::Limits> limits;
  /// By default, what tuning stored.
  Chooser choose;
};

}  // namespace gpu

/// Each session needs its own, though they may share the device.
std::unique_ptr<Backend> make_gpu_backend(std::shared_ptr<gpu::Device> device,
                                          gpu::Settings settings = {});

}  // namespace falconet
