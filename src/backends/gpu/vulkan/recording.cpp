// Records a CommandList as one Vulkan command buffer, which is submitted again for each run.

#include <algorithm>
#include <cstring>
#include <optional>
#include <stdexcept>

#include "backends/gpu/vulkan/context.hpp"

namespace falconet::gpu::vulkan {
namespace {

using driver::Command;
using driver::Range;

const Memory& memory_of(const Range& range) { return static_cast<const Memory&>(*range.buffer); }

size_t padded(size_t size) {
  return (size + driver::alignment - 1) / driver::alignment * driver::alignment;
}

/// The size of the staging buffer, which holds the commands' parameters and each input or output
/// whose own memory isn't mapped.
size_t staged_size(const driver::CommandList& list) {
  size_t size = driver::alignment;
  for (const Command& command : list.commands) size += padded(command.parameters.size() * 4);
  for (const auto* ranges : {&list.inputs, &list.outputs}) {
    for (const Range& range : *ranges) size += memory_of(range).mapped ? 0 : padded(range.size);
  }
  return size;
}

class CommandBufferRecording final : public driver::Recording {
 public:
  CommandBufferRecording(Context& context, const driver::CommandList& list)
      : context_(context),
        device_(context.device),
        staging_(context, staged_size(list), Memory::Location::host),
        pool_(device_, vkCreateCommandPool,
              VkCommandPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                      .queueFamilyIndex = context.adapter.queue_family},
              "recording"),
        fence_(device_, vkCreateFence, VkFenceCreateInfo{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO},
               "recording") {
    make_pools(list);
    const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    check(vkBeginCommandBuffer(commands_, &begin), "recording");
    if (queries_) vkCmdResetQueryPool(commands_, *queries_, 0, timestamps_);
    // This barrier waits for earlier submissions, which wrote the weights and used the same arena.
    barrier();
    const size_t staged_before = staged_;
    for (const Range& range : list.inputs) inputs_.push_back(transfer(range, true));
    if (staged_ != staged_before) barrier();
    for (uint32_t i = 0; i < list.commands.size(); ++i) {
      if (i > 0 && (list.commands[i].waits || list.is_timed)) barrier();
      timestamp(2 * i);
      add(list.commands[i], list.grid_width);
      timestamp(2 * i + 1);
    }
    const auto is_staged = [](const Range& range) { return !memory_of(range).mapped; };
    if (std::ranges::any_of(list.outputs, is_staged)) barrier();
    for (const Range& range : list.outputs) outputs_.push_back(transfer(range, false));
    barrier(VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
    check(vkEndCommandBuffer(commands_), "recording");
  }

  void run(const std::byte* const* inputs, std::byte* const* outputs) override {
    for (const auto& memory : inputs_) std::memcpy(memory.data(), *inputs++, memory.size());
    check(vkResetFences(device_, 1, fence_.address()), "submitting work");
    context_.submit(commands_, fence_);
    check(vkWaitForFences(device_, 1, fence_.address(), VK_TRUE, UINT64_MAX), "waiting for it");
    for (const auto& memory : outputs_) std::memcpy(*outputs++, memory.data(), memory.size());
  }

  std::vector<driver::Interval> times() override {
    std::vector<uint64_t> ticks(timestamps_);
    check(vkGetQueryPoolResults(device_, queries_.value(), 0, timestamps_, ticks.size() * 8,
                                ticks.data(), 8, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
          "timing");
    // The counter may wrap.
    const uint64_t mask = UINT64_MAX >> (64 - context_.adapter.timestamp_bits);
    const auto time = [&](size_t i) {
      const auto elapsed = static_cast<double>((ticks[i] - ticks[0]) & mask);
      return std::chrono::nanoseconds(static_cast<int64_t>(elapsed * context_.adapter.tick));
    };
    std::vector<driver::Interval> intervals;
    for (size_t i = 0; i < ticks.size(); i += 2) intervals.push_back({time(i), time(i + 1)});
    return intervals;
  }

 private:
  static constexpr VkPipelineStageFlags work =
      VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  static constexpr VkAccessFlags writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  static constexpr VkAccessFlags reads = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;

  void make_pools(const driver::CommandList& list) {
    const VkCommandBufferAllocateInfo one{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                          pool_, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
    check(vkAllocateCommandBuffers(device_, &one, &commands_), "recording");
    const auto count = static_cast<uint32_t>(list.commands.size());
    if (count == 0) return;
    VkDescriptorPoolSize sizes[] = {{VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, count},
                                    {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 0}};
    for (const Command& it : list.commands) sizes[1].descriptorCount += it.bindings.size();
    descriptors_.emplace(device_, vkCreateDescriptorPool,
                         VkDescriptorPoolCreateInfo{VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                                    nullptr, 0, count, 2, sizes},
                         "recording");
    if (!list.is_timed) return;
    if (context_.adapter.timestamp_bits == 0) throw std::runtime_error("the device has no clock");
    timestamps_ = 2 * count;
    queries_.emplace(device_, vkCreateQueryPool,
                     VkQueryPoolCreateInfo{VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, nullptr, 0,
                                           VK_QUERY_TYPE_TIMESTAMP, timestamps_},
                     "recording");
  }

  void barrier(VkPipelineStageFlags waiting = work, VkAccessFlags access = reads | writes) {
    const VkMemoryBarrier all{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, writes, access};
    vkCmdPipelineBarrier(commands_, work, waiting, 0, 1, &all, 0, nullptr, 0, nullptr);
  }

  void timestamp(uint32_t index) {
    if (queries_)
      vkCmdWriteTimestamp(commands_, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, *queries_, index);
  }

  /// Takes the next `size` bytes of the staging buffer.
  Range take_staging(size_t size) {
    staged_ += padded(size);
    return {&staging_, staged_ - padded(size), size};
  }

  void copy(const Range& to, const Range& from) {
    const VkBufferCopy region{from.offset, to.offset, to.size};
    vkCmdCopyBuffer(commands_, memory_of(from).buffer, memory_of(to).buffer, 1, &region);
  }

  /// Returns the memory in which the host writes an input or reads an output. If the range isn't
  /// mapped, that is staging memory, and this records the copy between the two.
  std::span<std::byte> transfer(Range range, bool is_input) {
    if (!memory_of(range).mapped) {
      const Range staged = take_staging(range.size);
      copy(is_input ? range : staged, is_input ? staged : range);
      range = staged;
    }
    return {memory_of(range).mapped + range.offset, range.size};
  }

  VkDescriptorSet make_descriptor_set(const Command& command, const Pipeline& pipeline) {
    const VkDescriptorSetAllocateInfo info{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr,
                                           *descriptors_, 1, pipeline.set_layout.address()};
    VkDescriptorSet set = VK_NULL_HANDLE;
    check(vkAllocateDescriptorSets(device_, &info, &set), "recording");
    const Range parameters = take_staging(padded(command.parameters.size() * 4));
    std::memcpy(staging_.mapped + parameters.offset, command.parameters.data(),
                command.parameters.size() * 4);
    for (uint32_t i = 0; i <= command.bindings.size(); ++i) {
      const Range& range = i == 0 ? parameters : command.bindings[i - 1];
      const VkDescriptorBufferInfo buffer{memory_of(range).buffer, range.offset, range.size};
      const VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                       .dstSet = set,
                                       .dstBinding = i,
                                       .descriptorCount = 1,
                                       .descriptorType = i == 0 ? VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER
                                                                : VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                       .pBufferInfo = &buffer};
      vkUpdateDescriptorSets(device_, 1, &write, 0, nullptr);
    }
    return set;
  }

  void add(const Command& command, int64_t grid_width) {
    const auto& pipeline = static_cast<const Pipeline&>(*command.program);
    VkDescriptorSet set = make_descriptor_set(command, pipeline);
    vkCmdBindPipeline(commands_, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.handle);
    vkCmdBindDescriptorSets(commands_, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.layout, 0, 1, &set,
                            0, nullptr);
    const int64_t height = (command.groups + grid_width - 1) / grid_width;
    vkCmdDispatch(commands_, (command.groups + height - 1) / height, height, 1);
  }

  Context& context_;
  VkDevice device_;
  Memory staging_;
  size_t staged_ = 0;
  std::optional<Owned<VkDescriptorPool, vkDestroyDescriptorPool>> descriptors_;
  std::optional<Owned<VkQueryPool, vkDestroyQueryPool>> queries_;
  uint32_t timestamps_ = 0;
  Owned<VkCommandPool, vkDestroyCommandPool> pool_;
  Owned<VkFence, vkDestroyFence> fence_;
  VkCommandBuffer commands_ = VK_NULL_HANDLE;
  std::vector<std::span<std::byte>> inputs_;
  std::vector<std::span<std::byte>> outputs_;
};

}  // namespace

std::unique_ptr<driver::Recording> Context::record(const driver::CommandList& list) {
  return std::make_unique<CommandBufferRecording>(*this, list);
}

}  // namespace falconet::gpu::vulkan
