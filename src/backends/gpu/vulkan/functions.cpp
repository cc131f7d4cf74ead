#include "backends/gpu/vulkan/functions.hpp"

#include "backends/gpu/loader.hpp"

namespace falconet::gpu::vulkan {
namespace {

#if defined(_WIN32)
constexpr const char* loader_names[] = {"vulkan-1.dll"};
#elif defined(__APPLE__)
// dyld doesn't search the folders in which Homebrew and the Vulkan SDK install it.
constexpr const char* loader_names[] = {"libvulkan.1.dylib", "/opt/homebrew/lib/libvulkan.1.dylib",
                                        "/usr/local/lib/libvulkan.1.dylib"};
#elif defined(__ANDROID__)
constexpr const char* loader_names[] = {"libvulkan.so"};
#else
constexpr const char* loader_names[] = {"libvulkan.so.1"};
#endif

}  // namespace

void load_functions() {
  const driver::Loader loader(loader_names, "libvulkan1");
#define FALCONET_FIND(name) loader.find(name, #name);
  FALCONET_VULKAN_FUNCTIONS(FALCONET_FIND)
#undef FALCONET_FIND
}

}  // namespace falconet::gpu::vulkan
