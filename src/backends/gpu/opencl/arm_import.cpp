#include "backends/gpu/opencl/arm_import.hpp"

#include <CL/cl_ext.h>

#include <array>

namespace falconet::gpu::opencl {

const char* arm_import_extension(driver::Import::Kind kind) {
  return kind == driver::Import::Kind::host ? "cl_arm_import_memory_host"
                                            : "cl_arm_import_memory_dma_buf";
}

cl_mem import_on_mali(cl_platform_id platform, cl_context context, const driver::Import& memory) {
  const auto import = reinterpret_cast<decltype(&clImportMemoryARM)>(
      clGetExtensionFunctionAddressForPlatform(platform, "clImportMemoryARM"));
  if (import == nullptr) throw std::runtime_error("its driver lacks clImportMemoryARM");
  const bool is_host = memory.kind == driver::Import::Kind::host;
  const std::array<cl_import_properties_arm, 3> properties{
      CL_IMPORT_TYPE_ARM, is_host ? CL_IMPORT_TYPE_HOST_ARM : CL_IMPORT_TYPE_DMA_BUF_ARM, 0};
  int descriptor = memory.descriptor;
  void* source = is_host ? static_cast<void*>(memory.address) : &descriptor;
  cl_int status = CL_SUCCESS;
  cl_mem buffer = import(context, memory.is_writable ? CL_MEM_READ_WRITE : CL_MEM_READ_ONLY,
                         properties.data(), source, memory.size, &status);
  check(status, "importing memory");
  return buffer;
}

}  // namespace falconet::gpu::opencl
