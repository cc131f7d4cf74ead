#include "backends/gpu/opencl/functions.hpp"

#include "backends/gpu/loader.hpp"

namespace falconet::gpu::opencl {
namespace {

#if defined(_WIN32)
constexpr const char* loader_names[] = {"OpenCL.dll"};
#elif defined(__APPLE__)
constexpr const char* loader_names[] = {"/System/Library/Frameworks/OpenCL.framework/OpenCL"};
#elif defined(__ANDROID__)
constexpr const char* loader_names[] = {"libOpenCL.so"};
#else
constexpr const char* loader_names[] = {"libOpenCL.so.1"};
#endif

}  // namespace

void load_functions() {
  const driver::Loader loader(loader_names, "ocl-icd-libopencl1");
#define FALCONET_FIND(name) loader.find(name, #name);
  FALCONET_OPENCL_FUNCTIONS(FALCONET_FIND)
#undef FALCONET_FIND
}

}  // namespace falconet::gpu::opencl
