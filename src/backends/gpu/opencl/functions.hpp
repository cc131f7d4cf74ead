#pragma once

// The OpenCL functions that the module calls. In its namespace, each name is a pointer that hides
// the header's declaration. A function that is missing from the list fails to link.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

// clang-format off
#define FALCONET_OPENCL_FUNCTIONS(X) \
  X(clBuildProgram) \
  X(clCreateBuffer) \
  X(clCreateCommandQueue) \
  X(clCreateContext) \
  X(clCreateKernel) \
  X(clCreateProgramWithBinary) \
  X(clCreateProgramWithSource) \
  X(clEnqueueMapBuffer) \
  X(clEnqueueMarkerWithWaitList) \
  X(clEnqueueMigrateMemObjects) \
  X(clEnqueueNDRangeKernel) \
  X(clEnqueueReadBuffer) \
  X(clEnqueueUnmapMemObject) \
  X(clEnqueueWriteBuffer) \
  X(clFinish) \
  X(clFlush) \
  X(clGetDeviceIDs) \
  X(clGetDeviceInfo) \
  X(clGetEventProfilingInfo) \
  X(clGetExtensionFunctionAddressForPlatform) \
  X(clGetKernelWorkGroupInfo) \
  X(clGetPlatformIDs) \
  X(clGetProgramBuildInfo) \
  X(clGetProgramInfo) \
  X(clReleaseCommandQueue) \
  X(clReleaseContext) \
  X(clReleaseEvent) \
  X(clReleaseKernel) \
  X(clReleaseMemObject) \
  X(clReleaseProgram) \
  X(clSetKernelArg) \
  X(clWaitForEvents)
// clang-format on

namespace falconet::gpu::opencl {

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name.
#define FALCONET_DECLARE(name) inline decltype(&::name) name = nullptr;
FALCONET_OPENCL_FUNCTIONS(FALCONET_DECLARE)
#undef FALCONET_DECLARE

/// Sets the pointers, or throws. It must come before any other call.
void load_functions();

}  // namespace falconet::gpu::opencl
