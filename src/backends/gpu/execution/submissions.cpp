#include "backends/gpu/execution/submissions.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/call_context.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/in_place.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::gpu {

double estimated_work(const Node& node) {
  // A run that stopped between an Overwrite's passes couldn't be undone.
  if (node.as<ops::Overwrite>() != nullptr) return 0;
  // A GPU moves an element in about the time of this many multiply-adds.
  constexpr double element_cost = 8;
  const auto elements_of = [](Value value) {
    return value ? static_cast<double>(static_cast<int64_t>(value.size())) : 0;
  };
  double elements = elements_of(node.outputs[0]);
  if (const auto* pool = node.as<ops::Pool>()) {
    for (const auto& axis : pool->window)
      elements *= static_cast<double>(static_cast<int64_t>(axis.size));
  } else if (node.op->name() == "Gather" || node.op->name() == "Copy") {
    elements *= 2;  // They may read only a little of a large input.
  } else {
    for (const Value& input : node.inputs) elements += elements_of(input);
  }
  return static_cast<double>(ops::multiply_adds(node)) + element_cost * elements;
}

double submission_budget(const driver::Description& device) {
  using namespace driver::vendors;
  if (device.kind == driver::Description::Kind::discrete) return 16e9;
  const bool is_laptop_class =
      device.kind == driver::Description::Kind::integrated &&
      (device.vendor == amd || device.vendor == intel || device.vendor == nvidia);
  // The Raspberry Pi 4 and the smallest Malis are assumed to do 2e9 multiply-adds a second.
  return is_laptop_class ? 4e9 : 4e8;
}

Submissions::Submissions(Device& device, driver::CommandList list, std::span<const double> work)
    : device_(device) {
  const double budget = submission_budget(device.description);
  const std::vector<driver::Command> given = std::exchange(list.commands, {});
  double queued = 0;
  for (size_t i = 0; i < given.size(); ++i) {
    const int64_t groups = given[i].groups;
    const auto parts = static_cast<int64_t>(
        std::max(1.0, std::min(std::ceil(work[i] / budget), static_cast<double>(groups))));
    const double share = work[i] / static_cast<double>(parts);
    for (int64_t part = 0; part < parts; ++part) {
      driver::Command& command = list.commands.emplace_back(given[i]);
      const int64_t first = groups * part / parts;
      const int64_t end = groups * (part + 1) / parts;
      command.groups = end - first;
      command.parameters.end()[-2] = static_cast<int32_t>(first);
      command.parameters.end()[-1] = static_cast<int32_t>(end);
      command.starts_submission = share > 0 && queued > 0 && queued + share > budget;
      if (command.starts_submission) completed_.push_back(i);
      queued = (command.starts_submission ? 0 : queued) + share;
      sources_.push_back(i);
    }
  }
  completed_.push_back(given.size());
  recording_ = device.record(list);
}

// Each submission is queued while the one before it runs, so that the GPU never waits for the host.
size_t Submissions::run(const std::byte* const* inputs, std::byte* const* outputs) {
  return device_.call([&] {
    size_t running = 0;
    recording_->submit(0, inputs, outputs);
    for (; running + 1 < completed_.size() && !should_stop(); ++running) {
      try {
        recording_->submit(running + 1, inputs, outputs);
      } catch (...) {
        recording_->wait(running, outputs);  // It still uses memory that the caller may free.
        throw;
      }
      recording_->wait(running, outputs);
    }
    recording_->wait(running, outputs);
    return completed_[running];
  });
}

std::vector<driver::Interval> Submissions::times() {
  const std::vector<driver::Interval> parts = device_.call([&] { return recording_->times(); });
  std::vector<driver::Interval> intervals;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (sources_[i] == intervals.size()) intervals.push_back(parts[i]);
    intervals.back().end = parts[i].end;
  }
  return intervals;
}

}  // namespace falconet::gpu
