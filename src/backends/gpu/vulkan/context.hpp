#pragma once

// An open Vulkan device, and the objects that the other files of the driver make on it.

#include <mutex>

#include "backends/gpu/driver.hpp"
#include "backends/gpu/vulkan/functions.hpp"

namespace falconet::gpu::vulkan {

/// Throws as driver.hpp prescribes unless `result` is success. `action` completes "... while".
void check(VkResult result, const char* action);

/// Rounds a size up to a multiple of driver::alignment.
constexpr size_t padded(size_t size) {
  return (size + driver::alignment - 1) / driver::alignment * driver::alignment;
}

constexpr VkBufferUsageFlags buffer_usage =
    VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
    VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;

/// `next` is the chain of its extensions.
constexpr VkBufferCreateInfo buffer_info(size_t size, const void* next = nullptr) {
  return {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
          .pNext = next,
          .size = size,
          .usage = buffer_usage};
}

/// A Vulkan handle that is passed to `destroy` when it goes out of scope.
template <class Handle, auto& destroy>
class Owned {
 public:
  /// `create` is a function such as vkCreateBuffer.
  Owned(VkDevice device, auto create, const auto& info, const char* action) : device_(device) {
    check(create(device, &info, nullptr, &handle_), action);
  }
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { destroy(device_, handle_, nullptr); }

  operator Handle() const { return handle_; }
  const Handle* address() const { return &handle_; }

 private:
  VkDevice device_;
  Handle handle_ = VK_NULL_HANDLE;
};

/// A physical device and its capabilities.
struct Adapter {
  Adapter(VkInstance instance, VkPhysicalDevice handle);

  VkPhysicalDevice handle;
  driver::Description description;
  VkPhysicalDeviceMemoryProperties memory{};
  std::uint32_t queue_family = 0;
  /// The nanoseconds in one tick of a timestamp, and its valid bits, which are 0 if there is no
  /// clock.
  float tick = 0;
  std::uint32_t timestamp_bits = 0;
  /// The alignment that imported host memory needs, or 0 if the device imports none.
  size_t import_alignment = 0;
  /// Whether it imports opaque descriptors and dma-bufs, and whether it can take a buffer over from
  /// a device of another driver.
  bool imports_opaque = false;
  bool imports_dma_bufs = false;
  bool has_foreign_queues = false;
  /// Whether the driver is layered over another API, such as Metal. Opening the device must then
  /// acknowledge that it lacks some of Vulkan, none of which the kernels use.
  bool is_portability_subset = false;
};

/// The physical devices of the process's one Vulkan instance.
const std::vector<Adapter>& adapters();

/// A logical device with one compute queue.
class Context final : public driver::Device {
 public:
  explicit Context(const Adapter& adapter);
  ~Context() override;

  std::unique_ptr<driver::Buffer> allocate(size_t size) override;
  std::unique_ptr<driver::Buffer> import(std::span<std::byte> memory) override;
  std::unique_ptr<driver::Buffer> import_registered(const driver::Import& memory) override;
  std::unique_ptr<driver::Program> compile(const std::string& source, int bindings) override;
  std::unique_ptr<driver::Program> load(const std::string& saved, int bindings) override;
  std::unique_ptr<driver::Recording> record(const driver::CommandList& list) override;

  void submit(VkCommandBuffer commands, VkFence fence);

  const Adapter& adapter;
  VkDevice device = VK_NULL_HANDLE;

 private:
  std::mutex queue_mutex_;
  VkQueue queue_ = VK_NULL_HANDLE;
};

/// Opens an adapter whose description says that it `only_compiles`.
std::unique_ptr<driver::Device> open_compiler_only(const Adapter& adapter);

/// A buffer with an allocation of its own. Unless it is imported, its size is a multiple of
/// driver::alignment.
class Memory final : public driver::Buffer {
 public:
  /// `device` memory is for kernels, and `host` memory is mapped, for staging.
  enum class Location : std::uint8_t { device, host };

  Memory(const Context& context, size_t size, Location location);
  /// The adapter must have the extension for that kind of memory.
  Memory(const Context& context, const driver::Import& memory);

  /// These copy to and from mapped memory, and keep the host's caches in step with the device.
  void write(size_t offset, std::span<const std::byte> bytes) const;
  void read(size_t offset, std::span<std::byte> bytes) const;

  /// Most of an integrated GPU's memory is mapped.
  bool is_mapped() const { return mapped_ != nullptr; }
  /// Whether `read` is the quickest way to fetch it. The host reads uncached memory many times more
  /// slowly than the device copies it.
  bool is_worth_reading() const { return is_worth_reading_; }

  /// It is declared before the buffer so that it is freed after it.
  std::unique_ptr<Owned<VkDeviceMemory, vkFreeMemory>> allocation;
  Owned<VkBuffer, vkDestroyBuffer> buffer;
  /// The queue family that owns a descriptor's memory between submissions.
  std::uint32_t external_owner = VK_QUEUE_FAMILY_IGNORED;

 private:
  /// Calls vkFlushMappedMemoryRanges or vkInvalidateMappedMemoryRanges, unless it is coherent.
  void synchronise(PFN_vkFlushMappedMemoryRanges function, size_t offset, size_t size) const;

  VkDevice device_;
  std::byte* mapped_ = nullptr;
  bool is_coherent_ = true;
  bool is_worth_reading_ = false;
};

/// A compute pipeline. Binding 0 is a uniform buffer of the parameters, and the operands follow as
/// storage buffers.
class Pipeline final : public driver::Program {
 public:
  /// `cached` is the data of a VkPipelineCache that was saved earlier, or is empty.
  Pipeline(const Context& context, std::vector<std::uint32_t> spirv, std::string_view cached,
           int bindings);

  std::string save() const override;

 private:
  VkDevice device_;
  std::vector<std::uint32_t> spirv_;
  Owned<VkPipelineCache, vkDestroyPipelineCache> cache_;

 public:
  Owned<VkDescriptorSetLayout, vkDestroyDescriptorSetLayout> set_layout;
  Owned<VkPipelineLayout, vkDestroyPipelineLayout> layout;
  Owned<VkPipeline, vkDestroyPipeline> handle;
};

}  // namespace falconet::gpu::vulkan
