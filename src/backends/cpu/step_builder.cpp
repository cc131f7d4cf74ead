#include "backends/cpu/step_builder.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace falconet::cpu {

StepBuilder::StepBuilder(std::span<const Node* const> partition, const CompileContext& context,
                         Target target)
    : context(context),
      target(target),
      partition_(partition),
      pending_(partition.begin(), partition.end()) {}

Step& StepBuilder::add_step(const Node& node, std::string_view name,
                            std::unique_ptr<const Kernel> kernel, int64_t tasks,
                            size_t scratch_size) {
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
  return pending_.contains(reader) ? reader : nullptr;
}

void StepBuilder::absorb(const Node& node) {
  pending_.erase(&node);
  absorbed_.push_back(&node);
}

void StepBuilder::lower_or_recall(const Node& node) {
  absorbed_.clear();
  StepMemo* const memo = context.memo;
  if (memo == nullptr || !memo->is_settled(node)) return lower(node);

  const auto is_pending = [&](const Node* it) { return pending_.contains(it); };
  const auto known = memo->entries.find(&node);
  if (known != memo->entries.end() && std::ranges::all_of(known->second.absorbed, is_pending)) {
    for (const Node* later : known->second.absorbed) absorb(*later);
    steps_ = known->second.steps;
    return;
  }
  const int values_before = context.graph.value_count();
  lower(node);
  // Values that a lowering adds to the graph are gone by the next compilation.
  if (context.graph.value_count() == values_before) memo->entries[&node] = {steps_, absorbed_};
}

std::vector<Step> StepBuilder::build() {
  std::vector<Step> ordered;
  // The steps of a fused group of nodes wait here for the turn of its last node.
  std::unordered_map<const Node*, std::vector<Step>> waiting;
  for (const Node* node : partition_) {
    if (pending_.erase(node) != 0) {
      throw_if_stopped();
      lower_or_recall(*node);
      waiting[absorbed_.empty() ? node : absorbed_.back()] = std::exchange(steps_, {});
    }
    if (auto due = waiting.extract(node))
      std::ranges::move(due.mapped(), std::back_inserter(ordered));
  }
  return ordered;
}

}  // namespace falconet::cpu
