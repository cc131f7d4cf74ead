#pragma once

// Arm's extension cl_arm_import_memory, with which Mali uses host memory and dma-bufs in place.

#include "backends/gpu/driver.hpp"
#include "backends/gpu/opencl/errors.hpp"

namespace falconet::gpu::opencl {

/// The extension that a device needs for host memory, or else for a dma-buf.
const char* arm_import_extension(driver::Import::Kind kind);

/// Only kernels may use the result: it can't be read, written or mapped through a queue. The driver
/// keeps the caches in step for host memory.
cl_mem import_on_mali(cl_platform_id platform, cl_context context, const driver::Import& memory);

}  // namespace falconet::gpu::opencl
