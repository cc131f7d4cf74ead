#include "runtime/plan/plan_patcher.hpp"

#include <algorithm>
#include <bit>
#include <unordered_set>

namespace falconet {
namespace {

int id_of(Value value) { return value ? value.id() : -1; }

std::vector<int> ids_of(const Values& values) {
  std::vector<int> ids(values.size());
  std::ranges::transform(values, ids.begin(), id_of);
  return ids;
}

}  // namespace

PlanPatcher::PlanPatcher(const Uses& uses, const StepMemo& memo, int value_count)
    : varies_(memo.has_changed), value_count_(value_count) {
  std::vector<bool> is_covered(memo.entries.size());
  size_t covered = 0;
  for (const Node* node : uses.live_nodes()) {
    if (const std::optional<StepMemo::Entry>& entry = memo.entries[node->id]) {
      for (const size_t id : entry->absorbed) is_covered[id] = true;
      covered += 1 + entry->absorbed.size();
    } else if (!is_covered[node->id] && !node->op->is_view()) {
      nodes_.push_back(node);
    }
  }
  is_worthwhile_ = nodes_.size() < covered;
}

bool PlanPatcher::varies(Value value) const {
  const Node* producer = value ? value.producer() : nullptr;
  return producer != nullptr && producer->id < varies_.size() && varies_[producer->id];
}

size_t PlanPatcher::room_for(Value value) const {
  const size_t size = value.type().byte_size();
  return varies(value) ? std::bit_ceil(size) : size;
}

bool PlanPatcher::record(const MemoryPlan& plan, const StepMemo& memo) {
  std::unordered_set<const Kernel*> settled;
  for (const std::optional<StepMemo::Entry>& entry : memo.entries) {
    if (!entry) continue;
    for (const Step& step : entry->steps) settled.insert(step.kernel.get());
  }
  // The planner copies a graph input that is an output too, and its size may change at any time.
  const auto may_change = [&](Value value) {
    return varies(value) || (!value.is_constant() && value.producer() == nullptr);
  };
  for (size_t position = 0; position < plan.steps.size(); ++position) {
    const Step& step = plan.steps[position];
    if (step.backend == nullptr) {
      if (std::ranges::any_of(step.inputs, may_change) || varies(step.outputs[0])) return false;
      continue;
    }
    if (backend_ != nullptr && step.backend != backend_) return false;
    backend_ = step.backend;
    if (settled.contains(step.kernel.get())) continue;

    Slot& slot = slots_.emplace_back(Slot{position, ids_of(step.inputs), ids_of(step.outputs), {}});
    const auto is_added = [&](int id) { return id >= value_count_; };
    if (std::ranges::any_of(slot.inputs, is_added) || std::ranges::any_of(slot.outputs, is_added)) {
      return false;
    }
    for (const Value& output : step.outputs) {
      const bool is_in_arena = plan.locations[output.id()].space == Location::Space::arena;
      slot.rooms.push_back(is_in_arena ? room_for(output) : SIZE_MAX);
    }
  }
  return backend_ != nullptr && !backend_->is_device();
}

bool PlanPatcher::Slot::suits(const Step& step) const {
  const auto fits = [](Value output, size_t room) { return output.type().byte_size() <= room; };
  return std::ranges::equal(step.inputs, inputs, {}, id_of) &&
         std::ranges::equal(step.outputs, outputs, {}, id_of) &&
         std::ranges::equal(step.outputs, rooms, fits);
}

std::optional<Executable> PlanPatcher::patch(const std::vector<bool>& changed_nodes,
                                             CompileContext context, const Placement& placement,
                                             int threads) const {
  for (size_t id = 0; id < changed_nodes.size(); ++id) {
    if (changed_nodes[id] && !varies_[id]) return std::nullopt;
  }
  const auto is_refused = [&](const Node* node) { return backend_->refusal(*node).has_value(); };
  if (!original || std::ranges::any_of(nodes_, is_refused)) return std::nullopt;
  refuse_oversized_tensors(nodes_);
  context.fast_math = placement.optimise_options().fast_math;
  // A step that the memory planner dropped has no slot, so then the two lists differ.
  std::vector<Step> steps = backend_->compile(nodes_, context);
  if (!std::ranges::equal(slots_, steps, &Slot::suits)) return std::nullopt;

  Executable patched = original->copy_for(context.graph, context.uses);
  for (size_t i = 0; i < steps.size(); ++i) {
    patched.replace_kernel(slots_[i].position, std::move(steps[i]), threads);
  }
  return patched;
}

}  // namespace falconet
