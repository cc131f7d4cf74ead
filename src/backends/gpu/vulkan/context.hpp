#pragma once

// An open Vulkan device, and the objects that the other files of the driver make on it.

#include <vulkan/vulkan.h>

#include <mutex>

#include "backends/gpu/driver.hpp"

namespace falconet::gpu::vulkan {

void check(VkResult result, const char* action);

/// A handle that is destroyed with the function for its kind.
template <class Handle, auto destroy>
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

/// What a physical device offers.
struct Adapter {
  explicit Adapter(VkPhysicalDevice handle);

  VkPhysicalDevice handle;
  driver::Description description;
  VkPhysicalDeviceMemoryProperties memory{};
  std::uint32_t queue_family = 0;
  /// Nanoseconds in a tick, and the bits of a timestamp, of which there may be none.
  float tick = 0;
  std::uint32_t timestamp_bits = 0;
  /// 0 if host memory can't be imported.
  size_t import_alignment = 0;
};

/// The adapters of this process's one instance.
const std::vector<Adapter>& adapters();

class Context final : public driver::Device {
 public:
  explicit Context(const Adapter& adapter);
  ~Context() override;

  std::unique_ptr<driver::Buffer> allocate(size_t size) override;
  std::unique_ptr<driver::Buffer> import(std::span<std::byte> memory) override;
  std::unique_ptr<driver::Program> compile(const std::string& source, int bindings) override;
  std::unique_ptr<driver::Program> load(const std::string& saved, int bindings) override;
  std::unique_ptr<driver::Recording> record(const driver::Script& script) override;

  void submit(VkCommandBuffer commands, VkFence fence);

  const Adapter& adapter;
  VkDevice device = VK_NULL_HANDLE;

 private:
  std::mutex queue_mutex_;
  VkQueue queue_ = VK_NULL_HANDLE;
};

class Memory final : public driver::Buffer {
 public:
  enum class Place : std::uint8_t { device, host, imported };

  /// `host_memory` is for an import.
  Memory(const Context& context, size_t size, Place place, std::byte* host_memory = nullptr);

  /// Comes first, so that it is freed last.
  std::unique_ptr<Owned<VkDeviceMemory, vkFreeMemory>> allocation;
  Owned<VkBuffer, vkDestroyBuffer> buffer;
  /// Null unless the host can reach it, as it can most memory of an integrated GPU.
  std::byte* mapped = nullptr;
};

/// Binding 0 is the parameters, and the operands follow.
class Pipeline final : public driver::Program {
 public:
  /// `cached` is what the driver's own compiler left the last time, or is empty.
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
