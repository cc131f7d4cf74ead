// Importing the application's memory: host pointers, opaque descriptors and dma-bufs.

#include <stdexcept>

#include "backends/gpu/vulkan/context.hpp"
#include "platform/descriptor.hpp"

namespace falconet::gpu::vulkan {
namespace {

using driver::Import;

constexpr const char* importing = "importing memory";

VkExternalMemoryHandleTypeFlagBits handle_type(Import::Kind kind) {
  if (kind == Import::Kind::host) return VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT;
  return kind == Import::Kind::dma_buf ? VK_EXTERNAL_MEMORY_HANDLE_TYPE_DMA_BUF_BIT_EXT
                                       : VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT;
}

VkResult create_external_buffer(VkDevice device, const Import* memory,
                                const VkAllocationCallbacks* allocator, VkBuffer* buffer) {
  const VkExternalMemoryBufferCreateInfo external{
      .sType = VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO,
      .handleTypes = handle_type(memory->kind)};
  const VkBufferCreateInfo info = buffer_info(memory->size, &external);
  return vkCreateBuffer(device, &info, allocator, buffer);
}

/// A bit for each memory type that the memory can be imported as.
uint32_t importable_types(VkDevice device, const Import& memory) {
  if (memory.kind == Import::Kind::opaque) {
    return memory.memory_type < VK_MAX_MEMORY_TYPES ? 1U << memory.memory_type : 0;
  }
  if (memory.kind == Import::Kind::host) {
    const auto ask = reinterpret_cast<PFN_vkGetMemoryHostPointerPropertiesEXT>(
        vkGetDeviceProcAddr(device, "vkGetMemoryHostPointerPropertiesEXT"));
    VkMemoryHostPointerPropertiesEXT answer{VK_STRUCTURE_TYPE_MEMORY_HOST_POINTER_PROPERTIES_EXT};
    check(ask(device, handle_type(memory.kind), memory.address, &answer), importing);
    return answer.memoryTypeBits;
  }
  const auto ask = reinterpret_cast<PFN_vkGetMemoryFdPropertiesKHR>(
      vkGetDeviceProcAddr(device, "vkGetMemoryFdPropertiesKHR"));
  VkMemoryFdPropertiesKHR answer{VK_STRUCTURE_TYPE_MEMORY_FD_PROPERTIES_KHR};
  check(ask(device, handle_type(memory.kind), memory.descriptor, &answer), importing);
  return answer.memoryTypeBits;
}

/// The best of `types`. Nothing flushes the host's caches for a host pointer, so that needs a
/// coherent one.
uint32_t choose_import_type(const Adapter& adapter, uint32_t types, const Import& memory) {
  constexpr VkMemoryPropertyFlags must_be_coherent =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  const bool is_host = memory.kind == Import::Kind::host;
  const VkMemoryPropertyFlags needed = is_host ? must_be_coherent : 0;
  const VkMemoryPropertyFlags preferred =
      is_host ? VK_MEMORY_PROPERTY_HOST_CACHED_BIT : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  for (const VkMemoryPropertyFlags wanted : {needed | preferred, needed}) {
    for (uint32_t type = 0; type < adapter.memory.memoryTypeCount; ++type) {
      const VkMemoryPropertyFlags flags = adapter.memory.memoryTypes[type].propertyFlags;
      if ((types >> type & 1) != 0 && (flags & wanted) == wanted) return type;
    }
  }
  throw std::runtime_error(memory.kind == Import::Kind::opaque
                               ? "it has no memory type " + std::to_string(memory.memory_type) +
                                     " for buffers"
                               : "it has no memory type for buffers that suits this memory");
}

VkExternalMemoryFeatureFlags external_features(const Adapter& adapter, Import::Kind kind) {
  const VkPhysicalDeviceExternalBufferInfo question{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_BUFFER_INFO,
      .usage = buffer_usage,
      .handleType = handle_type(kind)};
  VkExternalBufferProperties answer{VK_STRUCTURE_TYPE_EXTERNAL_BUFFER_PROPERTIES};
  vkGetPhysicalDeviceExternalBufferProperties(adapter.handle, &question, &answer);
  return answer.externalMemoryProperties.externalMemoryFeatures;
}

/// Why the adapter can't import the memory, or null if it may.
const char* import_refusal(const Adapter& adapter, const Import& memory) {
  if (memory.kind == Import::Kind::host) {
    if (adapter.description.kind == driver::Description::Kind::discrete) {
      return "a discrete GPU would read it across the bus at each use";
    }
    if (adapter.import_alignment == 0) return "its driver lacks VK_EXT_external_memory_host";
    const bool is_aligned =
        reinterpret_cast<uintptr_t>(memory.address) % adapter.import_alignment == 0;
    return is_aligned ? nullptr : "its driver needs an alignment of more than a page";
  }
  if (!adapter.imports_opaque) return "its driver lacks VK_KHR_external_memory_fd";
  if (memory.kind == Import::Kind::dma_buf && !adapter.imports_dma_bufs) {
    return "its driver lacks VK_EXT_external_memory_dma_buf";
  }
  if ((external_features(adapter, memory.kind) & VK_EXTERNAL_MEMORY_FEATURE_IMPORTABLE_BIT) == 0) {
    return "its driver imports no such descriptor as a buffer";
  }
  return nullptr;
}

}  // namespace

Memory::Memory(const Context& context, const Import& memory)
    : buffer(context.device, create_external_buffer, memory, importing), device_(context.device) {
  const Adapter& adapter = context.adapter;
  const bool is_host = memory.kind == Import::Kind::host;
  const size_t unit = is_host ? adapter.import_alignment : 1;
  const size_t size = (memory.size + unit - 1) / unit * unit;
  VkMemoryRequirements needs{};
  vkGetBufferMemoryRequirements(device_, buffer, &needs);
  if (needs.size > size) {
    throw std::runtime_error("its driver needs " + std::to_string(needs.size) + " bytes for it");
  }
  const uint32_t type =
      choose_import_type(adapter, needs.memoryTypeBits & importable_types(device_, memory), memory);
  const auto allocate = [&](const void* source) {
    const VkMemoryAllocateInfo info{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, source, size, type};
    allocation = std::make_unique<Owned<VkDeviceMemory, vkFreeMemory>>(device_, vkAllocateMemory,
                                                                       info, importing);
  };
  if (is_host) {
    const VkImportMemoryHostPointerInfoEXT source{
        VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT, nullptr, handle_type(memory.kind),
        memory.address};
    allocate(&source);
  } else {
    const VkMemoryDedicatedAllocateInfo dedicated{
        .sType = VK_STRUCTURE_TYPE_MEMORY_DEDICATED_ALLOCATE_INFO, .buffer = buffer};
    const bool is_dedicated = (external_features(adapter, memory.kind) &
                               VK_EXTERNAL_MEMORY_FEATURE_DEDICATED_ONLY_BIT) != 0;
    // The driver takes the descriptor over, but only if it succeeds.
    platform::DuplicateDescriptor duplicate(memory.descriptor);
    const VkImportMemoryFdInfoKHR source{VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR,
                                         is_dedicated ? &dedicated : nullptr,
                                         handle_type(memory.kind), duplicate.get()};
    allocate(&source);
    duplicate.release();
    const bool is_foreign = memory.kind == Import::Kind::dma_buf && adapter.has_foreign_queues;
    external_owner = is_foreign ? VK_QUEUE_FAMILY_FOREIGN_EXT : VK_QUEUE_FAMILY_EXTERNAL;
  }
  check(vkBindBufferMemory(device_, buffer, *allocation, 0), importing);
}

std::unique_ptr<driver::Buffer> Context::import_registered(const Import& memory) {
  if (const char* reason = import_refusal(adapter, memory)) throw std::runtime_error(reason);
  return std::make_unique<Memory>(*this, memory);
}

std::unique_ptr<driver::Buffer> Context::import(std::span<std::byte> memory) {
  const Import pages{.address = memory.data(), .size = memory.size()};
  if (import_refusal(adapter, pages) != nullptr) return nullptr;
  try {
    return std::make_unique<Memory>(*this, pages);
  } catch (const std::exception&) {
    return nullptr;  // Drivers refuse some kinds of memory, such as a mapped file.
  }
}

}  // namespace falconet::gpu::vulkan
