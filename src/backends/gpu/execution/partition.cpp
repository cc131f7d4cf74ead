#include "backends/gpu/execution/partition.hpp"

#include <algorithm>

#include "backends/gpu/execution/runner.hpp"

namespace falconet::gpu {
namespace {

using NodeSet = std::unordered_set<const Node*>;

/// Whether a node that isn't `inside` reads the value or a view of it. If `outputs_count`, being an
/// output of the graph counts as such a read.
bool is_needed_outside(Value value, const NodeSet& inside, const Uses& uses,
                       bool outputs_count = true) {
  for (Values waiting{value}; !waiting.empty();) {
    const Value next = waiting.back();
    waiting.pop_back();
    if (outputs_count && uses.is_output(next)) return true;
    for (const Node* reader : uses.readers(next)) {
      if (reader->op->is_view()) {
        waiting.push_back(reader->outputs[0]);
      } else if (!inside.contains(reader)) {
        return true;
      }
    }
  }
  return false;
}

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
    if (is_needed_outside(node->outputs[0], inside, uses)) io.outputs.push_back(node->outputs[0]);
  }
  return io;
}

/// Finds the variables that only this partition reads and writes, and marks them as staying on the
/// device.
ResidentVariables find_residents(const NodeSet& inside, const DispatchBuilder& builder) {
  const CompileContext& context = builder.context;
  std::unordered_map<int, int> times_given;
  for (const Value& output : context.graph.outputs) ++times_given[root_of(output).id()];
  ResidentVariables residents;
  // A partition of one node gets none, because the runtime may perform a lone Copy itself.
  for (Carried& it : inside.size() > 1 ? context.carried : std::span<Carried>()) {
    if (it.stays_on_device || it.before.size() == 0 ||
        is_needed_outside(it.before, inside, context.uses))
      continue;
    const Value after = it.after ? root_of(it.after) : Value();
    if (after && (!inside.contains(after.producer()) || times_given[after.id()] > 1 ||
                  is_needed_outside(after, inside, context.uses, false))) {
      continue;
    }
    it.stays_on_device = residents.adopt(it, builder.device);
  }
  return residents;
}

/// Removes the residents from `values`, and returns the indices that the remaining values had.
std::vector<size_t> remove_residents(Values& values, const Values& residents) {
  std::vector<size_t> positions;
  Values transferred;
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::ranges::count(residents, values[i]) > 0) continue;
    positions.push_back(i);
    transferred.push_back(values[i]);
  }
  values = std::move(transferred);
  return positions;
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

  ResidentVariables residents = find_residents(inside, builder);
  io.residents = residents.values();
  std::vector<size_t> inputs = remove_residents(io.inputs, io.residents);
  std::vector<size_t> outputs = remove_residents(io.outputs, io.residents);
  if (status) {
    io.inputs.push_back(status);
    io.outputs.push_back(status);
  }
  Schedule schedule = make_schedule(dispatches, io, arena, builder.device, builder.limits);
  step.device_memory = schedule.arena_size;
  step.kernel = make_runner(std::move(schedule), builder.device, std::move(residents),
                            std::move(inputs), std::move(outputs));
  return step;
}

}  // namespace falconet::gpu
