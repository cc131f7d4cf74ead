#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

namespace falconet::gpu::opencl {

/// Throws as driver.hpp prescribes unless `status` is success. `action` completes "... while".
void check(cl_int status, const char* action);

}  // namespace falconet::gpu::opencl
