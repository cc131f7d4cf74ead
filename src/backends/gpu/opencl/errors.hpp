#pragma once

#include "backends/gpu/opencl/functions.hpp"

namespace falconet::gpu::opencl {

/// Throws as driver.hpp prescribes unless `status` is success. `action` completes "... while".
void check(cl_int status, const char* action);

}  // namespace falconet::gpu::opencl
