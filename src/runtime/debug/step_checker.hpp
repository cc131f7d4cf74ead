#pragma once

#include "falconet/debug.hpp"
#include "runtime/debug/rounding.hpp"
#include "runtime/plan/plan_cache.hpp"

namespace falconet {

/// Observes a run, and compares each step with `reference` on the inputs that the step really had.
///
/// A step may fuse several nodes, so each node is also run alone, on the reference's values for its
/// inputs. That identifies the exact layer. A step is blamed as a whole only if each of its nodes
/// is right alone.
class StepChecker {
 public:
  StepChecker(Verification& verification, WeightCache& weights)
      : verification_(verification), weights_(weights) {}

  /// Call this before a stage runs. Its plan must have kept its graph.
  void start(const Plan& plan, std::span<std::byte* const> inputs);

  /// Call this after each of its steps.
  void check(const StepRun& run);

 private:
  /// Whether the value belongs to the optimised graph, as opposed to a temporary that a backend
  /// added.
  bool is_the_graphs(Value value) const { return value.producer() && uses_->is_used(value); }

  void check_step(const Evaluation& evaluation, const StepInfo& step);
  void check_node(const Evaluation& evaluation, const StepInfo& step);
  void check_parts(const Evaluation& whole, const StepInfo& step);
  void check_together(const Evaluation& evaluation, const StepInfo& step);
  Evaluation evaluate_alone(const Nodes& nodes, Values outputs, const Backend& backend);
  void report(Finding::Kind kind, const Nodes& nodes, const StepInfo& step, std::string detail);
  void forget_inputs(const Nodes& nodes);

  Verification& verification_;
  WeightCache& weights_;
  const std::unique_ptr<Backend> reference_ = make_backend("reference");
  std::set<std::pair<Finding::Kind, std::vector<std::string>>> reported_;

  // Of the stage that is running. Values go by their ids.
  std::optional<Uses> uses_;
  std::map<int, const StepInfo*> last_writers_;
  /// What the run gave, or for a value within a step, what the reference does.
  std::map<int, Bytes> contents_;
  const Lookup lookup_ = [this](Value value) { return contents_.at(value.id()); };
  /// The nodes that the reference has run.
  std::set<const Node*> done_;
  /// The nodes after which results needn't agree, because of a finding or because a float was
  /// rounded to a different integer.
  std::set<const Node*> diverged_;
};

}  // namespace falconet
