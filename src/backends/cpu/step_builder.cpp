#include "backends/cpu/step_builder.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace falconet::cpu {

StepBuilder::StepBuilder(std::span<const Node* const> partition, const CompileContext& context,
                         Target target)
    : context(context),
      target(target),
      partition_(partition),
      is_pending_(context.graph.nodes().size()) {
  for (const Node* node : partition) is_pending_[node->id] = true;
}

Step& StepBuilder::add_step(const Node& node, std::string_view name,
                            std::unique_ptr<const Kernel> kernel, int64_t tasks,
                            uint64_t scratch_size) {
  return steps_.emplace_back(Step{text("{} {}", name, target.name()), node.origins, node.inputs,
                                  node.outputs, std::move(kernel), tasks, scratch_size});
}

int64_t StepBuilder::task_count(double nanoseconds, int64_t units) const {
  const double threads =
      std::min<double>(context.threads, nanoseconds / tuning::min_work_per_thread_ns);
  if (threads < 2) return 1;
  const double each = std::clamp(nanoseconds / threads / tuning::min_work_per_extra_task_ns, 1.0,
                                 tuning::max_tasks_per_thread);
  return std::clamp<int64_t>(units, 1, static_cast<int64_t>(threads) * static_cast<int64_t>(each));
}

const Node* StepBuilder::absorbable_reader(Value value) const {
  const Node* reader = context.uses.sole_reader(value);
  return reader != nullptr && is_pending_[reader->id] ? reader : nullptr;
}

void StepBuilder::absorb(const Node& node) {
  is_pending_[node.id] = false;
  absorbed_.push_back(node.id);
}

void StepBuilder::lower_or_recall(const Node& node) {
  absorbed_.clear();
  StepMemo* const memo = context.memo;
  if (memo == nullptr || memo->has_changed[node.id]) return lower(node);

  std::optional<StepMemo::Entry>& known = memo->entries[node.id];
  if (known && std::ranges::all_of(known->absorbed, [&](size_t id) { return is_pending_[id]; })) {
    for (const size_t id : known->absorbed) is_pending_[id] = false;
    absorbed_ = known->absorbed;
    steps_ = known->steps;
    return;
  }
  const int values_before = context.graph.value_count();
  lower(node);
  // Values that a lowering adds to the graph are gone by the next compilation.
  if (context.graph.value_count() == values_before) known = {steps_, absorbed_};
}

std::vector<Step> StepBuilder::build() {
  std::vector<Step> ordered;
  ordered.reserve(partition_.size());
  // The steps of a fused group of nodes wait here for the turn of its last node, by that node's id.
  std::map<size_t, std::vector<Step>> waiting;
  for (const Node* node : partition_) {
    if (is_pending_[node->id]) {
      is_pending_[node->id] = false;
      throw_if_stopped();
      lower_or_recall(*node);
      if (!absorbed_.empty()) waiting[absorbed_.back()] = std::exchange(steps_, {});
    } else if (auto due = waiting.extract(node->id)) {
      steps_ = std::move(due.mapped());
    }
    std::ranges::move(steps_, std::back_inserter(ordered));
    steps_.clear();
  }
  return ordered;
}

}  // namespace falconet::cpu
