// Records a CommandList as Vulkan command buffers, one for each submission, which every run reuses.

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <stdexcept>

#include "backends/gpu/vulkan/context.hpp"

namespace falconet::gpu::vulkan {
namespace {

using driver::Command;
using driver::Range;

const Memory& memory_of(const Range& range) { return static_cast<const Memory&>(*range.buffer); }

bool is_staged_input(const Range& range) { return !memory_of(range).is_mapped(); }
bool is_staged_output(const Range& range) { return !memory_of(range).is_worth_reading(); }

size_t parameters_size(const Command& command) { return padded(command.parameters.size() * 4); }

class CommandBufferRecording final : public driver::Recording {
 public:
  CommandBufferRecording(Context& context, const driver::CommandList& list)
      : context_(context),
        device_(context.device),
        pool_(device_, vkCreateCommandPool,
              VkCommandPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                      .queueFamilyIndex = context.adapter.queue_family},
              "recording"),
        fences_{make_fence(), make_fence()} {
    make_pools(list);
    for (const Command& command : list.commands) note_external(command.bindings);
    note_external(list.inputs);
    note_external(list.outputs);
    const std::vector<std::byte> parameters = gather_parameters(list);
    allocate_buffers(list, parameters.size());
    begin_submission();
    if (queries_) vkCmdResetQueryPool(commands_, *queries_, 0, timestamps_);
    if (parameters_) {
      const Range place = route({&*parameters_, 0, parameters.size()}, Direction::in);
      memory_of(place).write(place.offset, parameters);
    }
    for (const Range& range : list.inputs) inputs_.push_back(route(range, Direction::in));
    if (staged_ != 0) barrier();
    add_commands(list);
    if (std::ranges::any_of(list.outputs, is_staged_output)) barrier();
    for (const Range& range : list.outputs) outputs_.push_back(route(range, Direction::out));
    end_submission();
  }

  void submit(size_t index, const std::byte* const* inputs,
              std::byte* const* /*outputs*/) override {
    if (index == 0) {
      for (const Range& to : inputs_) memory_of(to).write(to.offset, {*inputs++, to.size});
    }
    const Fence& fence = fences_[index % 2];
    check(vkResetFences(device_, 1, fence.address()), "submitting work");
    context_.submit(submissions_[index], fence);
  }

  void wait(size_t index, std::byte* const* outputs) override {
    check(vkWaitForFences(device_, 1, fences_[index % 2].address(), VK_TRUE, UINT64_MAX),
          "waiting for it");
    if (index + 1 < submissions_.size()) return;
    for (const Range& from : outputs_) memory_of(from).read(from.offset, {*outputs++, from.size});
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
  static constexpr VkAccessFlags reads =
      VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_UNIFORM_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;

  using Fence = Owned<VkFence, vkDestroyFence>;
  enum class Direction : std::uint8_t { in, out };

  Fence make_fence() const {
    return {device_, vkCreateFence, VkFenceCreateInfo{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO},
            "recording"};
  }

  static std::vector<std::byte> gather_parameters(const driver::CommandList& list) {
    std::vector<std::byte> bytes;
    for (const Command& command : list.commands) {
      const size_t offset = bytes.size();
      bytes.resize(offset + parameters_size(command));
      std::memcpy(&bytes[offset], command.parameters.data(), command.parameters.size() * 4);
    }
    return bytes;
  }

  void allocate_buffers(const driver::CommandList& list, size_t parameter_bytes) {
    if (parameter_bytes > 0)
      parameters_.emplace(context_, parameter_bytes, Memory::Location::device);
    size_t size = parameters_ && !parameters_->is_mapped() ? parameter_bytes : 0;
    for (const Range& it : list.inputs) size += is_staged_input(it) ? padded(it.size) : 0;
    for (const Range& it : list.outputs) size += is_staged_output(it) ? padded(it.size) : 0;
    if (size > 0) staging_.emplace(context_, size, Memory::Location::host);
  }

  void begin_submission() {
    const VkCommandBufferAllocateInfo one{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                          pool_, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
    check(vkAllocateCommandBuffers(device_, &one, &commands_), "recording");
    submissions_.push_back(commands_);
    const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    check(vkBeginCommandBuffer(commands_, &begin), "recording");
    // This barrier waits for earlier submissions, which wrote the weights and used the same arena.
    barrier();
    transfer_ownership(Direction::in);
  }

  void note_external(std::span<const Range> ranges) {
    for (const Range& range : ranges) {
      const Memory* memory = &memory_of(range);
      if (memory->external_owner == VK_QUEUE_FAMILY_IGNORED) continue;
      if (std::ranges::count(external_, memory) == 0) external_.push_back(memory);
    }
  }

  /// Acquires or releases the descriptors' memory, which makes each side's writes visible to the
  /// other.
  void transfer_ownership(Direction direction) {
    const uint32_t own = context_.adapter.queue_family;
    const bool acquires = direction == Direction::in;
    for (const Memory* memory : external_) {
      const VkBufferMemoryBarrier transfer{
          .sType = VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER,
          .srcAccessMask = acquires ? 0 : writes,
          .dstAccessMask = acquires ? reads | writes : 0,
          .srcQueueFamilyIndex = acquires ? memory->external_owner : own,
          .dstQueueFamilyIndex = acquires ? own : memory->external_owner,
          .buffer = memory->buffer,
          .size = VK_WHOLE_SIZE};
      vkCmdPipelineBarrier(commands_, work, work, 0, 0, nullptr, 1, &transfer, 0, nullptr);
    }
  }

  void end_submission() {
    barrier(VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
    transfer_ownership(Direction::out);
    check(vkEndCommandBuffer(commands_), "recording");
  }

  void add_commands(const driver::CommandList& list) {
    size_t parameters_at = 0;
    for (uint32_t i = 0; i < list.commands.size(); ++i) {
      const Command& command = list.commands[i];
      if (command.starts_submission) {
        end_submission();
        begin_submission();
      } else if (i > 0 && (command.waits || list.is_timed)) {
        barrier();
      }
      timestamp(2 * i);
      add(command, {&*parameters_, parameters_at, parameters_size(command)}, list.grid_width);
      timestamp(2 * i + 1);
      parameters_at += parameters_size(command);
    }
  }

  void make_pools(const driver::CommandList& list) {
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

  void copy(const Range& to, const Range& from) {
    const VkBufferCopy region{from.offset, to.offset, to.size};
    vkCmdCopyBuffer(commands_, memory_of(from).buffer, memory_of(to).buffer, 1, &region);
  }

  /// Returns the mapped range in which the host writes an input or reads an output. If that is
  /// staging memory, this records the copy between the two.
  Range route(const Range& range, Direction direction) {
    const bool is_input = direction == Direction::in;
    if (!(is_input ? is_staged_input(range) : is_staged_output(range))) return range;
    const Range staged{&*staging_, staged_, range.size};
    staged_ += padded(range.size);
    copy(is_input ? range : staged, is_input ? staged : range);
    return staged;
  }

  VkDescriptorSet make_descriptor_set(const Command& command, const Range& parameters,
                                      const Pipeline& pipeline) {
    const VkDescriptorSetAllocateInfo info{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr,
                                           *descriptors_, 1, pipeline.set_layout.address()};
    VkDescriptorSet set = VK_NULL_HANDLE;
    check(vkAllocateDescriptorSets(device_, &info, &set), "recording");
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

  void add(const Command& command, const Range& parameters, int64_t grid_width) {
    const auto& pipeline = static_cast<const Pipeline&>(*command.program);
    VkDescriptorSet set = make_descriptor_set(command, parameters, pipeline);
    vkCmdBindPipeline(commands_, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.handle);
    vkCmdBindDescriptorSets(commands_, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.layout, 0, 1, &set,
                            0, nullptr);
    const int64_t height = (command.groups + grid_width - 1) / grid_width;
    vkCmdDispatch(commands_, (command.groups + height - 1) / height, height, 1);
  }

  Context& context_;
  VkDevice device_;
  /// Every thread of a kernel reads its parameters, so they lie in the device's own memory.
  std::optional<Memory> parameters_;
  std::optional<Memory> staging_;
  size_t staged_ = 0;
  std::optional<Owned<VkDescriptorPool, vkDestroyDescriptorPool>> descriptors_;
  std::optional<Owned<VkQueryPool, vkDestroyQueryPool>> queries_;
  uint32_t timestamps_ = 0;
  Owned<VkCommandPool, vkDestroyCommandPool> pool_;
  /// Submissions take these in turn.
  std::array<Fence, 2> fences_;
  std::vector<VkCommandBuffer> submissions_;
  /// The one that is being recorded.
  VkCommandBuffer commands_ = VK_NULL_HANDLE;
  std::vector<Range> inputs_;
  std::vector<Range> outputs_;
  /// The memory that was imported from descriptors. Only recording uses it.
  std::vector<const Memory*> external_;
};

}  // namespace

std::unique_ptr<driver::Recording> Context::record(const driver::CommandList& list) {
  return std::make_unique<CommandBufferRecording>(*this, list);
}

}  // namespace falconet::gpu::vulkan
