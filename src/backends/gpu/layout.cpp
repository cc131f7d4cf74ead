#include "backends/gpu/layout.hpp"

#include <algorithm>
#include <numeric>

#include "backends/arena_plan.hpp"

namespace falconet::gpu {
namespace {

/// Kernels read and write whole quads of words.
size_t bound_size(Value value) {
  return round_up(std::max<int64_t>(value.size(), 1), 4) * size_of(value.dtype());
}

/// Finds memory for the blocks at `positions`, in as many buffers as the limit calls for.
void place(Layout& layout, std::vector<size_t> positions, const std::vector<Lifetime>& lifetimes,
           Arena& arena, Device& device, const driver::Limits& limits) {
  for (size_t index = 0; !positions.empty(); ++index) {
    std::vector<Lifetime> waiting;
    for (const size_t block : positions) waiting.push_back(lifetimes[block]);
    const ArenaPlan plan = plan_arena(waiting);
    const size_t size = std::min(plan.size, limits.buffer_size);
    const Storage buffer = arena.buffer(index, size, device, limits);
    layout.arena_size += size;
    std::vector<size_t> left;
    for (size_t i = 0; i < positions.size(); ++i) {
      Storage& block = layout.blocks[positions[i]];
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

Storage Arena::buffer(size_t index, size_t size, Device& device, const driver::Limits& limits) {
  buffers_.resize(std::max(buffers_.size(), index + 1));
  Storage& buffer = buffers_[index];
  // Older plans hold on to the smaller ones, whose sum this keeps in proportion.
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

driver::Script Layout::script(std::span<const std::optional<Storage>> replacements) const {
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
  driver::Script script{
      .inputs = ranges_of(inputs), .outputs = ranges_of(outputs), .grid_width = grid_width};
  for (const Command& it : commands) {
    driver::Command& command = script.commands.emplace_back(it.command);
    for (const size_t block : it.blocks) {
      command.bindings.push_back(
          (is_replaced(block) ? *replacements[block] : blocks[block]).range());
    }
  }
  return script;
}

// Dispatches form phases, with a barrier before each, and a phase lasts until one reads what
// another in it wrote. Lifetimes count phases, so sharing memory never calls for a barrier.
Layout lay_out(const std::vector<Dispatch>& dispatches, const Traffic& traffic, Arena& arena,
               Device& device, const driver::Limits& limits) {
  Layout layout{.grid_width = limits.groups};
  std::vector<Lifetime> lifetimes;
  std::vector<size_t> in_arena;
  std::unordered_map<int, size_t> block_of_value;
  size_t phase = 0;
  const auto add_block = [&](const Storage& storage) {
    layout.blocks.push_back(storage);
    lifetimes.push_back(
        {static_cast<size_t>(round_up(static_cast<int64_t>(storage.size), driver::alignment)),
         phase, phase});
    return layout.blocks.size() - 1;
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

  for (const Value& resident : traffic.residents) block_of_value[resident.id()] = add_block({});
  for (const Value& input : traffic.inputs)
    layout.inputs.push_back({use(input), input.type().byte_size()});
  std::unordered_set<int> written;
  for (const Dispatch& dispatch : dispatches) {
    const bool waits = std::ranges::any_of(dispatch.operands, [&](const Operand& it) {
      return !it.storage && !it.is_written && written.contains(root_of(it.value).id());
    });
    if (waits) {
      ++phase;
      written.clear();
    }
    written.insert(dispatch.operands[0].value.id());
    Layout::Command& command =
        layout.commands.emplace_back(Layout::Command{{&dispatch.program(device),
                                                      {},
                                                      dispatch.parameters,
                                                      dispatch.groups,
                                                      dispatch.threads,
                                                      waits}});
    for (const Operand& operand : dispatch.operands) {
      command.blocks.push_back(operand.storage ? add_block(*operand.storage) : use(operand.value));
      if (operand.storage) layout.constants.push_back(operand.storage);
    }
  }
  for (const Value& output : traffic.outputs)
    layout.outputs.push_back({use(output), output.type().byte_size()});
  place(layout, std::move(in_arena), lifetimes, arena, device, limits);
  return layout;
}

}  // namespace falconet::gpu
