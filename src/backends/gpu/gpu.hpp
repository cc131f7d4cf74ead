#pragma once

// The GPU backend, which serves Vulkan and OpenCL with one set of kernels.
//
// It compiles a whole partition into one step. The folder `lowering` turns the nodes into
// dispatches of the kernels in `kernels`. The folder `execution` gives their tensors device memory,
// places the barriers, and records the commands once, so that a run is one submission. Both reach
// the hardware through Device, which wraps one of the drivers in `vulkan` and `opencl`.

#include "backends/gpu/lowering/dispatch_builder.hpp"

namespace falconet {

namespace gpu {

/// Overrides that tests and the tuner need. A session uses the defaults.
struct Settings {
  /// Limits to keep within, which may not exceed the device's own. By default they are the
  /// device's.
  std::optional<driver::Limits> limits;
  /// Picks each dispatch's variant. By default, it takes the choice that tuning stored.
  VariantSelector choose;
};

}  // namespace gpu

/// Each session needs a backend of its own, since a backend holds the arena for intermediate
/// values. Several backends may share one device.
std::unique_ptr<Backend> make_gpu_backend(std::shared_ptr<gpu::Device> device,
                                          gpu::Settings settings = {});

}  // namespace falconet
