#pragma once

// VK_KHR_cooperative_matrix, with which a subgroup multiplies small matrices on a GPU's tensor
// cores.
//
// Debian 12's Vulkan headers and glslang are older than the extension. So its structures are
// declared here, and kernels spell their matrices as GL_NV_cooperative_matrix does, whose
// instructions differ only in their numbers and operands.

#include <array>

#include "backends/gpu/driver.hpp"
#include "backends/gpu/vulkan/functions.hpp"

namespace falconet::gpu::vulkan {

/// The extension, and the two that it requires of a shader which uses it.
constexpr std::array cooperative_matrix_extensions{"VK_KHR_cooperative_matrix",
                                                   VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME,
                                                   VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME};

/// The features of those extensions. A device fills them in, or is asked to enable them.
struct CooperativeMatrixFeatures {
  /// Puts the features before `next` in a pNext chain, and returns the chain's new start.
  void* chain(void* next);

  /// VkPhysicalDeviceCooperativeMatrixFeaturesKHR.
  struct {
    std::int32_t structure_type = 1000506000;
    void* next = nullptr;
    VkBool32 cooperative_matrix = VK_TRUE;
    VkBool32 robust_buffer_access = VK_FALSE;
  } matrices;
  VkPhysicalDeviceVulkanMemoryModelFeatures memory_model{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES,
      .vulkanMemoryModel = VK_TRUE,
      .vulkanMemoryModelDeviceScope = VK_TRUE};
  VkPhysicalDeviceSubgroupSizeControlFeatures subgroups{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES,
      .computeFullSubgroups = VK_TRUE};
};

/// The largest fp16 multiplication with float32 sums that both the device and cooperative_gemm.cl
/// can do, or an empty shape if there is none. The device must have the extensions.
driver::MatrixShape find_cooperative_matrix(VkInstance instance, VkPhysicalDevice device);

/// Rewrites the NV matrices of a SPIR-V module as KHR ones. Each type's scope must be its Use plus
/// one, and each load and store must be row-major. The matrices get the scope of a subgroup.
std::vector<std::uint32_t> with_khr_matrices(std::span<const std::uint32_t> spirv);

/// Whether a module has KHR matrices, whose pipeline must then ask for full subgroups.
bool has_khr_matrices(std::span<const std::uint32_t> spirv);

}  // namespace falconet::gpu::vulkan
