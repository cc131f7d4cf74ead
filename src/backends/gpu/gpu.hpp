#pragma once

// The GPU backend, which serves Vulkan and OpenCL with one set of kernels.
//
// It compiles a whole partition into one step. The folder `lowering` turns the nodes into
// dispatches of the kernels in `kernels`. The folder `execution` gives their tensors device memory,
// places the barriers, and records the commands once, so that a run only submits them. Both reach
// the hardware through Device, which wraps one of the drivers in `vulkan` and `opencl`.

#include "backends/gpu/lowering/dispatch_builder.hpp"

namespace falconet {

namespace gpu {

/// Only tests and the tuner override the limits and the choice of variants.
struct Settings {
  /// Limits to keep within, which may not exceed the device's own. By default they are the
  /// device's.
  std::optional<driver::Limits> limits;
  /// Picks each dispatch's variant. By default, it takes the choice that tuning stored.
  VariantSelector choose;
  /// If it is set, it is given the backend's notices. It may be given the same one again.
  std::function<void(std::string)> notify;
};

}  // namespace gpu

/// Each session needs a backend of its own, since a backend holds the arena for intermediate
/// values. Several backends may share one device.
std::unique_ptr<Backend> make_gpu_backend(std::shared_ptr<gpu::Device> device,
                                          gpu::Settings settings = {});

}  // namespace falconet
