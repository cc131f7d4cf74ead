#include "backends/gpu/execution/schedule.hpp"

#include <algorithm>
#include <numeric>

#include "backends/arena_plan.hpp"
#include "ops/movement/in_place.hpp"

namespace falconet::gpu {
namespace {

/// The bytes to bind for a value. It is padded, since kernels load and store four elements at a
/// time.
size_t bound_size(Value value) {
  return round_up(std::max<int64_t>(value.size(), 1), 4) * size_of(value.dtype());
}

bool is_journal(Value value) {
  const Node* node = value.producer();
  return node != nullptr && node->as<ops::Overwrite>() != nullptr && value == node->outputs[1];
}

/// Gives memory in the arena to the blocks whose indices are in `positions`. Blocks that don't fit
/// within the device's limit on one buffer go on to the next buffer.
void place_in_arena(Schedule& schedule, std::vector<size_t> positions,
                    const std::vector<Lifetime>& lifetimes, DeviceArena& arena, Device& device,
                    const driver::Limits& limits) {
  for (size_t index = 0; !positions.empty(); ++index) {
    std::vector<Lifetime> waiting;
    for (const size_t block : positions) waiting.push_back(lifetimes[block]);
    const ArenaPlan plan = plan_arena(waiting);
    const size_t size = std::min(plan.size, limits.buffer_size);
    const BufferSlice buffer = arena.buffer(index, size, device, limits);
    schedule.arena_size += size;
    std::vector<size_t> left;
    for (size_t i = 0; i < positions.size(); ++i) {
      BufferSlice& block = schedule.blocks[positions[i]];
      if (plan.offsets[i] + waiting[i].size > size) {
        left.push_back(positions[i]);
      } else {
        block = {buffer.buffer, plan.offsets[i], block.size};
      }
    }
    positions = std::move(left);
  }
}

}  // namespace

BufferSlice DeviceArena::buffer(size_t index, size_t size, Device& device,
                                const driver::Limits& limits) {
  buffers_.resize(std::max(buffers_.size(), index + 1));
  BufferSlice& buffer = buffers_[index];
  // Older plans keep the smaller buffers alive. Growing geometrically bounds their total size.
  if (buffer.size < size) {
    buffer = device.allocate(std::min(std::max(size, buffer.size * 3 / 2), limits.buffer_size));
  }
  return buffer;
}

Value root_of(Value value) {
  while (value.producer() != nullptr && value.producer()->op->is_view())
    value = value.producer()->inputs[0];
  return value;
}

driver::CommandList Schedule::command_list(
    std::span<const std::optional<BufferSlice>> replacements) const {
  const auto is_replaced = [&](size_t block) {
    return !replacements.empty() && replacements[block];
  };
  const auto ranges_of = [&](const std::vector<Transfer>& transfers) {
    std::vector<driver::Range> ranges;
    for (const auto& [block, size] : transfers) {
      if (!is_replaced(block))
        ranges.push_back({blocks[block].buffer.get(), blocks[block].offset, size});
    }
    return ranges;
  };
  driver::CommandList list{
      .inputs = ranges_of(inputs), .outputs = ranges_of(outputs), .grid_width = grid_width};
  for (const Command& it : commands) {
    driver::Command& command = list.commands.emplace_back(it.command);
    for (const size_t block : it.blocks) {
      command.bindings.push_back(
          (is_replaced(block) ? *replacements[block] : blocks[block]).range());
    }
  }
  return list;
}

// The dispatches are grouped into phases, with a barrier between each phase and the next. A new
// phase starts when a dispatch reads a value that the present phase wrote. Lifetimes are counted in
// phases, so reusing a block's memory never needs a barrier of its own.
Schedule make_schedule(const std::vector<Dispatch>& dispatches, const PartitionIo& io,
                       DeviceArena& arena, Device& device, const driver::Limits& limits) {
  Schedule schedule{.grid_width = limits.groups};
  std::vector<Lifetime> lifetimes;
  std::vector<size_t> in_arena;
  std::unordered_map<int, size_t> block_of_value;
  size_t phase = 0;
  const auto add_block = [&](const BufferSlice& storage) {
    schedule.blocks.push_back(storage);
    lifetimes.push_back(
        {static_cast<size_t>(round_up(static_cast<int64_t>(storage.size), driver::alignment)),
         phase, phase});
    return schedule.blocks.size() - 1;
  };
  const auto use = [&](Value value) {
    const auto [entry, is_new] = block_of_value.try_emplace(root_of(value).id());
    if (is_new) {
      entry->second = add_block(
          {nullptr, 0, static_cast<size_t>(round_up(static_cast<int64_t>(bound_size(value)), 16))});
      in_arena.push_back(entry->second);
    }
    lifetimes[entry->second].last = phase;
    return entry->second;
  };

  for (const Value& resident : io.residents) block_of_value[resident.id()] = add_block({});
  for (const Value& input : io.inputs)
    schedule.inputs.push_back({use(input), input.type().byte_size()});
  std::unordered_set<int> written;
  for (const Dispatch& dispatch : dispatches) {
    const bool waits =
        dispatch.waits || std::ranges::any_of(dispatch.operands, [&](const Operand& it) {
          return !it.storage && !it.is_written && written.contains(root_of(it.value).id());
        });
    if (waits) {
      ++phase;
      written.clear();
    }
    written.insert(dispatch.operands[0].value.id());
    if (is_journal(dispatch.operands[0].value)) {
      const auto output = std::ranges::find(io.outputs, dispatch.operands[0].value);
      if (output != io.outputs.end())
        schedule.journals.emplace_back(output - io.outputs.begin(), schedule.commands.size());
    }
    schedule.work.push_back(dispatch.work);
    Schedule::Command& command =
        schedule.commands.emplace_back(Schedule::Command{{&dispatch.program(device),
                                                          {},
                                                          dispatch.parameters,
                                                          dispatch.groups,
                                                          dispatch.threads,
                                                          waits}});
    for (const Operand& operand : dispatch.operands) {
      command.blocks.push_back(operand.storage ? add_block(*operand.storage) : use(operand.value));
      if (operand.storage) schedule.constants.push_back(operand.storage);
    }
  }
  for (const Value& output : io.outputs)
    schedule.outputs.push_back({use(output), output.type().byte_size()});
  place_in_arena(schedule, std::move(in_arena), lifetimes, arena, device, limits);
  return schedule;
}

}  // namespace falconet::gpu
