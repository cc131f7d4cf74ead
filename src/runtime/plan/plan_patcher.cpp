#include "runtime/plan/plan_patcher.hpp"

#include <algorithm>
#include <bit>

#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/attention.hpp"
#include "ops/movement/copy.hpp"
#include "ops/movement/in_place.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet {
namespace {

/// Where most nodes vary, only a value up to this size gets room to grow. Planning costs little
/// beside the work on a larger one.
constexpr size_t max_growing_size = 1 << 20;

/// A Copy up to this size runs as a step, even where a fixed plan would do without it.
constexpr size_t max_needless_copy = 256 << 10;

/// A plan whose arena is larger than this isn't used for values of under half their rooms.
constexpr size_t max_idle_arena = 4 << 20;

/// The node that the first of these steps computes, if its kernel follows from that node's op and
/// types alone. A step without outputs starts the work of the one after it.
const Node* node_with_plain_kernel(std::span<const Step> steps) {
  const Values& outputs = steps[steps[0].outputs.empty() && steps.size() > 1 ? 1 : 0].outputs;
  const Node* node = outputs.empty() ? nullptr : outputs.front().producer();
  if (node == nullptr || node->inputs != steps[0].inputs || node->outputs != outputs)
    return nullptr;
  const bool is_plain = node->as<ops::Map>() || node->as<ops::Copy>() || node->as<ops::Reduce>() ||
                        node->as<ops::Softmax>() || node->as<ops::Append>() ||
                        node->as<ops::Attention>();
  return is_plain ? node : nullptr;
}

bool have_equal_constants(const Node& a, const Node& b) {
  return std::ranges::equal(a.inputs, b.inputs, [](Value x, Value y) {
    if (!x || !y || (!x.is_constant() && !y.is_constant())) return true;
    return x.is_constant() && y.is_constant() && x.constant()->digest() == y.constant()->digest();
  });
}

}  // namespace

PlanPatcher::PlanPatcher(const BoundGraph& graph, const StepMemo& memo, int value_count)
    : graph_(&graph), varies_(memo.has_changed), value_count_(value_count) {
  std::vector<bool> is_covered(memo.entries.size());
  size_t covered = 0;
  for (const Node* node : graph.uses().live_nodes()) {
    if (const std::optional<StepMemo::Entry>& entry = memo.entries[node->id]) {
      for (const size_t id : entry->absorbed) is_covered[id] = true;
      covered += 1 + entry->absorbed.size();
    } else if (!is_covered[node->id] && !node->op->is_view()) {
      nodes_.push_back(node);
    }
  }
  is_mostly_fixed_ = nodes_.size() < covered;
}

bool PlanPatcher::varies(Value value) const {
  const Node* producer = value ? value.producer() : nullptr;
  return producer != nullptr && producer->id < varies_.size() && varies_[producer->id];
}

size_t PlanPatcher::room_for(Value value) const {
  const size_t size = value.type().byte_size();
  const bool may_grow = varies(value) && (is_mostly_fixed_ || size <= max_growing_size);
  return may_grow ? std::bit_ceil(size) : size;
}

MemorySlack PlanPatcher::slack() const {
  return {.room_for = [this](Value value) { return room_for(value); },
          .needs_own_step =
              [this](Value copy) {
                return varies(copy) && copy.type().byte_size() <= max_needless_copy;
              }};
}

bool PlanPatcher::suits(const std::vector<Step>& steps, const StepMemo& memo) {
  if (steps.empty() || steps.front().backend->is_device()) return false;
  backend_ = steps.front().backend;
  const auto is_added = [&](Value value) { return value && value.id() >= value_count_; };
  for (const Step& step : steps) {
    if (step.backend != backend_ || std::ranges::any_of(step.inputs, is_added) ||
        std::ranges::any_of(step.outputs, is_added)) {
      return false;
    }
    unrecorded_.insert(step.kernel.get());
  }
  for (const std::optional<StepMemo::Entry>& entry : memo.entries) {
    if (!entry) continue;
    for (const Step& step : entry->steps) unrecorded_.erase(step.kernel.get());
  }
  return true;
}

PlanPatcher::Slot* PlanPatcher::twin_of(const Step& step, const Node* plain_node) {
  if (plain_node == nullptr) return nullptr;
  // This bounds the time for a graph of very many different nodes.
  constexpr size_t most_compared = 256;
  for (Slot& slot : std::span(slots_).last(std::min(slots_.size(), most_compared))) {
    const Node* other = slot.plain_node;
    if (other != nullptr && slot.outputs.size() == step.outputs.size() &&
        graph_->are_alike(*plain_node, *other) && have_equal_constants(*plain_node, *other)) {
      return &slot;
    }
  }
  return nullptr;
}

bool PlanPatcher::record(const MemoryPlan& plan) {
  // The planner copies a graph input that is an output too, and its size may change at any time.
  const auto may_change = [&](Value value) {
    return varies(value) || (!value.is_constant() && value.producer() == nullptr);
  };
  std::vector<bool> is_twin(varies_.size());
  for (size_t position = 0; position < plan.steps.size(); ++position) {
    const Step& step = plan.steps[position];
    if (step.backend == nullptr) {
      if (std::ranges::any_of(step.inputs, may_change) || varies(step.outputs[0])) return false;
      continue;
    }
    if (unrecorded_.erase(step.kernel.get()) == 0) continue;
    for (const Value& output : step.outputs) {
      if (plan.locations[output.id()].space != Location::Space::arena) continue;
      rooms_.push_back({output, room_for(output)});
    }
    const Node* plain_node = node_with_plain_kernel(std::span(plan.steps).subspan(position));
    if (Slot* twin = twin_of(step, plain_node)) {
      twin->twins.push_back(position);
      is_twin[plain_node->id] = true;
    } else {
      slots_.push_back({position, step.inputs, step.outputs, plain_node});
    }
  }
  std::erase_if(nodes_, [&](const Node* node) { return is_twin[node->id]; });
  // Any that is left is a Copy that the planner has done without.
  return unrecorded_.empty();
}

bool PlanPatcher::suits_changes() const {
  const std::vector<bool>& changed = graph_->changed_nodes();
  size_t changed_count = 0;
  size_t varying_count = 0;
  for (size_t id = 0; id < changed.size(); ++id) {
    if (changed[id] && !varies_[id]) return false;
    changed_count += changed[id] ? 1 : 0;
    varying_count += varies_[id] ? 1 : 0;
  }
  // If far fewer nodes change now, a new patcher would have less to do from here on.
  return is_mostly_fixed_ || 2 * changed_count >= varying_count;
}

bool PlanPatcher::suits_sizes() const {
  size_t used = 0;
  size_t reserved = 0;
  for (const Room& room : rooms_) {
    const size_t size = room.value.type().byte_size();
    if (size > room.size) return false;
    used += size;
    reserved += room.size;
  }
  return is_mostly_fixed_ || original->tensors_size() <= max_idle_arena || 2 * used >= reserved;
}

std::optional<Executable> PlanPatcher::patch(CompileContext context, const Placement& placement,
                                             int threads) const {
  const auto is_refused = [&](const Node* node) { return backend_->refusal(*node).has_value(); };
  if (!original || !suits_changes() || !suits_sizes() || std::ranges::any_of(nodes_, is_refused)) {
    return std::nullopt;
  }
  context.fast_math = placement.optimise_options().fast_math;
  std::vector<Step> steps = backend_->compile(nodes_, context);
  const auto has_same_operands = [](const Slot& slot, const Step& step) {
    return slot.inputs == step.inputs && slot.outputs == step.outputs;
  };
  if (!std::ranges::equal(slots_, steps, has_same_operands)) return std::nullopt;

  Executable patched = original->copy_for(context.graph, context.uses);
  for (size_t i = 0; i < steps.size(); ++i) {
    patched.replace_kernel(slots_[i].position, slots_[i].twins, std::move(steps[i]), threads);
  }
  return patched;
}

}  // namespace falconet
