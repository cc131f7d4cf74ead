// Turns Vulkan's result codes into exceptions that name them.

#include <stdexcept>

#include "backends/gpu/vulkan/context.hpp"

namespace falconet::gpu::vulkan {
namespace {

/// Null for a code that none of the driver's calls should return.
const char* name_of(VkResult result) {
#define NAME(code) \
  case code: return #code
  switch (result) {
    NAME(VK_ERROR_OUT_OF_HOST_MEMORY);
    NAME(VK_ERROR_OUT_OF_DEVICE_MEMORY);
    NAME(VK_ERROR_INITIALIZATION_FAILED);
    NAME(VK_ERROR_DEVICE_LOST);
    NAME(VK_ERROR_MEMORY_MAP_FAILED);
    NAME(VK_ERROR_LAYER_NOT_PRESENT);
    NAME(VK_ERROR_EXTENSION_NOT_PRESENT);
    NAME(VK_ERROR_FEATURE_NOT_PRESENT);
    NAME(VK_ERROR_INCOMPATIBLE_DRIVER);
    NAME(VK_ERROR_TOO_MANY_OBJECTS);
    NAME(VK_ERROR_FORMAT_NOT_SUPPORTED);
    NAME(VK_ERROR_FRAGMENTED_POOL);
    NAME(VK_ERROR_UNKNOWN);
    NAME(VK_ERROR_OUT_OF_POOL_MEMORY);
    NAME(VK_ERROR_INVALID_EXTERNAL_HANDLE);
    NAME(VK_ERROR_FRAGMENTATION);
    NAME(VK_ERROR_INVALID_OPAQUE_CAPTURE_ADDRESS);
    NAME(VK_ERROR_VALIDATION_FAILED_EXT);
    NAME(VK_ERROR_INVALID_SHADER_NV);
    NAME(VK_ERROR_NOT_PERMITTED_EXT);
    NAME(VK_NOT_READY);
    NAME(VK_TIMEOUT);
    NAME(VK_INCOMPLETE);
    NAME(VK_PIPELINE_COMPILE_REQUIRED_EXT);
    default: return nullptr;
  }
#undef NAME
}

}  // namespace

void check(VkResult result, const char* action) {
  if (result == VK_SUCCESS) return;
  const char* name = name_of(result);
  if (result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY ||
      result == VK_ERROR_TOO_MANY_OBJECTS) {
    throw driver::OutOfMemory(name);
  }
  std::string what = name != nullptr ? name : "Vulkan error " + std::to_string(result);
  if (result == VK_ERROR_DEVICE_LOST) what = "the device was lost (" + what + ")";
  throw std::runtime_error(what + " while " + action);
}

}  // namespace falconet::gpu::vulkan
