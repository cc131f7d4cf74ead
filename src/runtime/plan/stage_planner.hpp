#pragma once

#include <list>

#include "runtime/plan/template_binder.hpp"

namespace falconet {

/// Makes a session's plans: from a template where the stage has been seen with other shapes, and
/// otherwise by specialising and optimising it for these.
class StagePlanner {
 public:
  /// All four must outlive it.
  StagePlanner(TemplateCache& templates, WeightCache& weights, Placement& placement,
               const Workspace& workspace)
      : templates_(templates), weights_(weights), placement_(placement), workspace_(workspace) {}

  Plan make(const StageRequest& request);

  /// Drops the kernels, and so the weights, that it keeps for later shapes.
  void release_memory() { binders_.clear(); }

  /// Whether plans keep their graphs, which `verify` and `inspect` read. No template is used then.
  bool keeps_graphs = false;

  /// Plans from templates leave out most of each StepInfo, which only `profile` reads, until this
  /// is called. It returns whether any plan so far has left it out.
  bool start_describing_steps() {
    describes_steps_ = true;
    return std::exchange(has_undescribed_plans_, false);
  }

  /// What planning has cost since the session began.
  const Session::Planning& totals() const { return totals_; }

 private:
  std::optional<Plan> from_template(const StageRequest& request);
  Plan from_operators(const StageRequest& request);

  TemplateCache& templates_;
  WeightCache& weights_;
  Placement& placement_;
  const Workspace& workspace_;
  /// The most recently used is first.
  std::list<TemplateBinder> binders_;
  bool describes_steps_ = false;
  bool has_undescribed_plans_ = false;
  Session::Planning totals_;
};

}  // namespace falconet
