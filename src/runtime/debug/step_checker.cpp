#include "runtime/debug/step_checker.hpp"

#include <algorithm>

#include "passes/rewriter.hpp"
#include "runtime/debug/symptoms.hpp"

namespace falconet {
namespace {

bool does_work(const Node* node) { return !node->op->is_view(); }

/// The dispatch that computes the node, if it can be told; otherwise the step.
const StepInfo& part_for(const Node& node, const StepInfo& step) {
  const auto part = std::ranges::find_if(step.parts, [&](const StepInfo& candidate) {
    return std::ranges::count(candidate.outputs, node.outputs[0]) > 0;
  });
  if (part != step.parts.end()) return *part;
  const auto fused = std::ranges::find_if(step.parts, [&](const StepInfo& candidate) {
    return !node.origins.empty() && std::ranges::count(candidate.origins, node.origins[0]) > 0;
  });
  return fused != step.parts.end() ? *fused : step;
}

}  // namespace

void StepChecker::start(const Plan& plan, std::span<std::byte* const> inputs) {
  uses_.emplace(*plan.graph);
  last_writers_.clear();
  contents_.clear();
  done_.clear();
  diverged_.clear();
  for (const StepInfo& step : plan.executable.steps()) {
    for (const Value& output : step.outputs) last_writers_[output.id()] = &step;
  }
  for (size_t i = 0; const Value& input : plan.graph->inputs()) {
    contents_[input.id()] = Bytes::copy_of(inputs[i++], input.type().byte_size());
  }
}

void StepChecker::check(const StepRun& run) {
  ++verification_.steps[std::string(run.step.backend_name())];
  Evaluation evaluation;
  for (size_t i = 0; i < run.step.outputs.size(); ++i) {
    const Value output = run.step.outputs[i];
    if (!is_the_graphs(output) || done_.contains(output.producer()) ||
        last_writers_[output.id()] != &run.step) {
      continue;
    }
    evaluation.outputs.push_back(output);
    evaluation.results.push_back(Bytes::copy_of(run.outputs[i], output.type().byte_size()));
  }
  evaluation.nodes = nodes_leading_to(evaluation.outputs,
                                      [&](Value value) { return contents_.contains(value.id()); });
  for (const Node* node : evaluation.nodes) {
    const std::vector<Bytes> results = evaluate_alone({node}, node->outputs, *reference_).results;
    for (size_t i = 0; i < results.size(); ++i) contents_[node->outputs[i].id()] = results[i];
    done_.insert(node);
  }
  check_step(evaluation, run.step);
  for (size_t i = 0; i < evaluation.outputs.size(); ++i) {
    contents_[evaluation.outputs[i].id()] = evaluation.results[i];
  }
  forget_inputs(evaluation.nodes);
}

void StepChecker::check_step(const Evaluation& evaluation, const StepInfo& step) {
  if (evaluation.nodes.empty()) return;
  if (std::ranges::count_if(evaluation.nodes, does_work) == 1 &&
      does_work(evaluation.nodes.back())) {
    return check_node({{evaluation.nodes.back()}, evaluation.outputs, evaluation.results}, step);
  }
  const Backend& backend = step.backend != nullptr ? *step.backend : *reference_;
  for (const Node* node : evaluation.nodes) {
    // A copy that the memory plan made needless may have been placed elsewhere.
    if (!does_work(node) || backend.refusal(*node)) continue;
    check_node(evaluate_alone({node}, node->outputs, backend), part_for(*node, step));
  }
  check_parts(evaluation, step);
  check_together(evaluation, step);
}

void StepChecker::check_node(const Evaluation& evaluation, const StepInfo& step) {
  const Node& node = *evaluation.nodes[0];
  const auto fault = [&](Finding::Kind kind, const std::optional<std::string>& detail) {
    if (detail) report(kind, evaluation.nodes, step, *detail);
    return detail.has_value();
  };
  using enum Finding::Kind;
  if (!node.op->is_pure() || has_non_finite_inputs(node, lookup_) ||
      fault(overflow, overflow_in(evaluation, lookup_)) ||
      fault(mismatch, beyond_rounding(evaluation, lookup_, *reference_, weights_)) ||
      fault(nan, nan_in(evaluation))) {
    diverged_.insert(&node);
    return;
  }
  fault(saturated, saturation_in(evaluation));
  const Value output = evaluation.outputs[0];
  if (is_integer(output.dtype()) &&
      !std::ranges::equal(evaluation.results[0].span(), lookup_(output).span())) {
    diverged_.insert(&node);
  }
}

/// A fault of fusion in one dispatch would be blamed on the whole partition, or be lost in the
/// rounding of all its layers.
void StepChecker::check_parts(const Evaluation& whole, const StepInfo& step) {
  const std::set<const Node*> members(whole.nodes.begin(), whole.nodes.end());
  std::set<int> written;
  for (const StepInfo& part : step.parts) {
    Values outputs = part.outputs;
    std::erase_if(outputs, [&](Value output) {
      return !members.contains(output.producer()) || written.contains(output.id());
    });
    const Nodes nodes = nodes_leading_to(outputs, [&](Value value) {
      return written.contains(value.id()) || !members.contains(value.producer());
    });
    for (const Value& output : outputs) written.insert(output.id());
    const auto is_refused = [&](const Node* node) {
      return does_work(node) && step.backend->refusal(*node);
    };
    if (std::ranges::count_if(nodes, does_work) > 1 && std::ranges::none_of(nodes, is_refused)) {
      check_together(evaluate_alone(nodes, outputs, *step.backend), part);
    }
  }
}

void StepChecker::check_together(const Evaluation& evaluation, const StepInfo& step) {
  const auto has_diverged = [&](const Node* node) { return diverged_.contains(node); };
  if (std::ranges::any_of(evaluation.nodes, has_diverged)) return;
  const auto detail = beyond_rounding(evaluation, lookup_, *reference_, weights_);
  if (!detail) return;
  report(Finding::Kind::mismatch, evaluation.nodes, step,
         "each operation is right alone, but when they run as one step, " + *detail);
  diverged_.insert(evaluation.nodes.begin(), evaluation.nodes.end());
}

Evaluation StepChecker::evaluate_alone(const Nodes& nodes, Values outputs, const Backend& backend) {
  std::vector<Bytes> results = run_nodes(nodes, outputs, lookup_, backend, weights_);
  return {nodes, std::move(outputs), std::move(results)};
}

void StepChecker::report(Finding::Kind kind, const Nodes& nodes, const StepInfo& step,
                         std::string detail) {
  Origins origins;
  for (const Node* node : nodes) {
    if (does_work(node)) passes::merge_origins(origins, node->origins);
  }
  Finding finding{kind,
                  {origins.begin(), origins.end()},
                  std::string(step.backend_name()),
                  step.name,
                  std::move(detail)};
  if (reported_.emplace(kind, finding.layers).second) {
    verification_.findings.push_back(std::move(finding));
  }
}

void StepChecker::forget_inputs(const Nodes& nodes) {
  const auto is_done = [&](const Node* reader) { return done_.contains(reader); };
  for (const Node* node : nodes) {
    for (const Value& input : node->inputs) {
      if (input && std::ranges::all_of(uses_->readers(input), is_done)) contents_.erase(input.id());
    }
  }
}

}  // namespace falconet
