#include "backends/gpu/partition.hpp"

#include <algorithm>

#include "backends/gpu/runner.hpp"

namespace falconet::gpu {
namespace {

using NodeSet = std::unordered_set<const Node*>;

/// Whether anything but these nodes needs the value, or a view of it.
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

Traffic traffic_of(std::span<const Node* const> partition, const NodeSet& inside,
                   const Uses& uses) {
  std::unordered_set<int> listed;
  Traffic traffic;
  for (const Node* node : partition) {
    for (const Value& input : node->inputs) {
      if (!input || input.is_constant()) continue;
      const Value root = root_of(input);
      if (!inside.contains(root.producer()) && listed.insert(root.id()).second)
        traffic.inputs.push_back(root);
    }
    if (is_needed_outside(node->outputs[0], inside, uses))
      traffic.outputs.push_back(node->outputs[0]);
  }
  return traffic;
}

/// The variables that only this partition reads and writes.
Residents find_residents(const NodeSet& inside, const Lowering& lowering) {
  const CompileContext& context = lowering.context;
  std::unordered_map<int, int> times_given;
  for (const Value& output : context.graph.outputs) ++times_given[root_of(output).id()];
  Residents residents;
  // The runtime may do a lone Copy itself.
  for (Carried& it : inside.size() > 1 ? context.carried : std::span<Carried>()) {
    if (it.stays_on_device || it.before.size() == 0 ||
        is_needed_outside(it.before, inside, context.uses))
      continue;
    const Value after = it.after ? root_of(it.after) : Value();
    if (after && (!inside.contains(after.producer()) || times_given[after.id()] > 1 ||
                  is_needed_outside(after, inside, context.uses, false))) {
      continue;
    }
    it.stays_on_device = residents.adopt(it, lowering.device);
  }
  return residents;
}

/// Removes the residents, and gives the positions that the others had.
std::vector<size_t> keep_travellers(Values& values, const Values& residents) {
  std::vector<size_t> positions;
  Values travellers;
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::ranges::count(residents, values[i]) > 0) continue;
    positions.push_back(i);
    travellers.push_back(values[i]);
  }
  values = std::move(travellers);
  return positions;
}

}  // namespace

Step make_step(std::span<const Node* const> partition, const std::vector<Dispatch>& dispatches,
               const Lowering& lowering, Arena& arena) {
  const NodeSet inside(partition.begin(), partition.end());
  Traffic traffic = traffic_of(partition, inside, lowering.context.uses);
  Step step{.name = text("{} dispatches on {}", dispatches.size(), lowering.device.name),
            .inputs = traffic.inputs,
            .outputs = traffic.outputs};
  const Value status = lowering.status_if_used();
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

  Residents residents = find_residents(inside, lowering);
  traffic.residents = residents.values();
  std::vector<size_t> inputs = keep_travellers(traffic.inputs, traffic.residents);
  std::vector<size_t> outputs = keep_travellers(traffic.outputs, traffic.residents);
  if (status) {
    traffic.inputs.push_back(status);
    traffic.outputs.push_back(status);
  }
  Layout layout = lay_out(dispatches, traffic, arena, lowering.device, lowering.limits);
  step.device_memory = layout.arena_size;
  step.kernel = make_runner(std::move(layout), lowering.device, std::move(residents),
                            std::move(inputs), std::move(outputs));
  return step;
}

}  // namespace falconet::gpu
