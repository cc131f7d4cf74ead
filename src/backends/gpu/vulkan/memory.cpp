// Allocating Vulkan buffers: choosing a memory type, and mapping it.

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "backends/gpu/vulkan/context.hpp"

namespace falconet::gpu::vulkan {
namespace {

constexpr VkMemoryPropertyFlags local = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags visible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
constexpr VkMemoryPropertyFlags cached = visible | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
constexpr VkMemoryPropertyFlags coherent = visible | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;

/// The sets of memory properties that suit a location, best first. Most of Mali's cached memory
/// isn't coherent, and none of an AMD APU's is local.
std::vector<VkMemoryPropertyFlags> preferences(const Adapter& adapter, Memory::Location location) {
  if (location == Memory::Location::host) return {cached | coherent, cached, coherent};
  if (adapter.description.kind == driver::Description::Kind::discrete) return {local};
  return {local | cached | coherent, local | cached, local | coherent, local, coherent};
}

bool has_cached_memory(const VkPhysicalDeviceMemoryProperties& offered) {
  return std::ranges::any_of(std::span(offered.memoryTypes, offered.memoryTypeCount),
                             [](const auto& it) { return (it.propertyFlags & cached) == cached; });
}

}  // namespace

Memory::Memory(const Context& context, size_t size, Location location)
    : buffer(context.device, vkCreateBuffer, buffer_info(size), "making a buffer"),
      device_(context.device) {
  VkMemoryRequirements needs{};
  vkGetBufferMemoryRequirements(context.device, buffer, &needs);
  VkMemoryAllocateInfo info{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, needs.size};

  const VkPhysicalDeviceMemoryProperties& offered = context.adapter.memory;
  std::exception_ptr shortage;
  for (const VkMemoryPropertyFlags wanted : preferences(context.adapter, location)) {
    for (uint32_t type = 0; type < offered.memoryTypeCount; ++type) {
      if ((needs.memoryTypeBits >> type & 1) == 0) continue;
      if ((offered.memoryTypes[type].propertyFlags & wanted) != wanted) continue;
      info.memoryTypeIndex = type;
      try {
        allocation = std::make_unique<Owned<VkDeviceMemory, vkFreeMemory>>(
            context.device, vkAllocateMemory, info, "allocating");
      } catch (const std::bad_alloc&) {
        // The preferred type may have a heap of only 256 MiB, as on AMD's integrated GPUs, so the
        // next preference is tried.
        shortage = std::current_exception();
        break;
      }
      check(vkBindBufferMemory(context.device, buffer, *allocation, 0), "allocating");
      if ((wanted & visible) == 0) return;
      void* view = nullptr;
      check(vkMapMemory(context.device, *allocation, 0, VK_WHOLE_SIZE, 0, &view), "mapping memory");
      mapped_ = static_cast<std::byte*>(view);
      const VkMemoryPropertyFlags flags = offered.memoryTypes[type].propertyFlags;
      is_coherent_ = (flags & coherent) == coherent;
      is_worth_reading_ = (flags & cached) == cached || !has_cached_memory(offered);
      return;
    }
  }
  if (shortage) std::rethrow_exception(shortage);
  throw std::runtime_error("the device has no memory for buffers");
}

void Memory::synchronise(PFN_vkFlushMappedMemoryRanges function, size_t offset, size_t size) const {
  if (is_coherent_ || size == 0) return;
  // The range must be of whole atoms, and Vulkan's largest nonCoherentAtomSize is this alignment.
  const size_t start = offset / driver::alignment * driver::alignment;
  const VkMappedMemoryRange range{VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE, nullptr, *allocation,
                                  start, padded(offset + size) - start};
  check(function(device_, 1, &range), "sharing memory with the device");
}

void Memory::write(size_t offset, std::span<const std::byte> bytes) const {
  // Flushing writes back whole atoms, so the host must first see what the device has put in the
  // rest of the first and the last.
  for (const size_t edge : {offset, offset + bytes.size()}) {
    if (edge % driver::alignment != 0) synchronise(vkInvalidateMappedMemoryRanges, edge, 1);
  }
  std::memcpy(mapped_ + offset, bytes.data(), bytes.size());
  synchronise(vkFlushMappedMemoryRanges, offset, bytes.size());
}

void Memory::read(size_t offset, std::span<std::byte> bytes) const {
  synchronise(vkInvalidateMappedMemoryRanges, offset, bytes.size());
  std::memcpy(bytes.data(), mapped_ + offset, bytes.size());
}

std::unique_ptr<driver::Buffer> Context::allocate(size_t size) {
  return std::make_unique<Memory>(*this, size, Memory::Location::device);
}

}  // namespace falconet::gpu::vulkan
