#include "backends/gpu/execution/partition.hpp"

#include <algorithm>

#include "backends/gpu/execution/runner.hpp"
#include "backends/partition_outputs.hpp"

namespace falconet::gpu {
namespace {

/// The values that the partition reads from, and provides to, the rest of the graph.
PartitionIo find_partition_io(std::span<const Node* const> partition, const NodeSet& inside,
                              const Uses& uses) {
  std::unordered_set<int> listed;
  PartitionIo io;
  for (const Node* node : partition) {
    for (const Value& input : node->inputs) {
      if (!input || input.is_constant()) continue;
      const Value root = root_of(input);
      if (!inside.contains(root.producer()) && listed.insert(root.id()).second)
        io.inputs.push_back(root);
    }
    for (const Value& output : node->outputs) {
      if (is_needed_outside(output, inside, uses)) io.outputs.push_back(output);
    }
  }
  return io;
}

/// Moves the residents out of `io.inputs` and `io.outputs`, and notes where a run finds each value.
RunBindings separate_residents(PartitionIo& io, Step& step, std::span<const Resident> residents) {
  std::unordered_map<int, size_t> slots;
  for (const Resident& it : residents) slots[it.value.id()] = it.slot;
  RunBindings bindings;
  const auto separate = [&](Values& values, std::vector<size_t>& positions, bool are_outputs) {
    Values transferred;
    for (size_t i = 0; i < values.size(); ++i) {
      const auto slot = slots.find(values[i].id());
      if (slot == slots.end()) {
        positions.push_back(i);
        transferred.push_back(values[i]);
        continue;
      }
      io.residents.push_back(values[i]);
      step.residents.push_back({values[i], slot->second});
      bindings.residents.push_back({slot->second, values[i].type().byte_size(),
                                    are_outputs ? std::optional(i) : std::nullopt});
    }
    values = std::move(transferred);
  };
  separate(io.inputs, bindings.inputs, false);
  separate(io.outputs, bindings.outputs, true);
  return bindings;
}

}  // namespace

Step make_step(std::span<const Node* const> partition, const std::vector<Dispatch>& dispatches,
               const DispatchBuilder& builder, DeviceArena& arena) {
  const NodeSet inside(partition.begin(), partition.end());
  PartitionIo io = find_partition_io(partition, inside, builder.context.uses);
  Step step{.name = text("{} dispatches on {}", dispatches.size(), builder.device.name),
            .inputs = io.inputs,
            .outputs = io.outputs};
  const Value status = builder.status_if_used();
  std::unordered_set<std::string_view> named;
  for (const Dispatch& dispatch : dispatches) {
    StepPart& part = step.parts.emplace_back(StepPart{dispatch.name, dispatch.origins});
    for (const Operand& it : dispatch.operands) {
      if (it.value && it.value != status)
        (it.is_written ? part.outputs : part.inputs).push_back(it.value);
    }
    for (const std::string_view origin : dispatch.origins) {
      if (named.insert(origin).second) step.origins.push_back(origin);
    }
  }

  RunBindings bindings = separate_residents(io, step, builder.context.residents);
  if (status) {
    io.inputs.push_back(status);
    io.outputs.push_back(status);
  }
  Schedule schedule = make_schedule(dispatches, io, arena, builder.device, builder.limits);
  step.device_memory = schedule.arena_size;
  step.kernel = make_runner(std::move(schedule), builder.device, std::move(bindings));
  return step;
}

}  // namespace falconet::gpu
