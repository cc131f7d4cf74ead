#pragma once

#include "ir/bound_graph.hpp"
#include "runtime/plan/plan_cache.hpp"
#include "runtime/plan/plan_patcher.hpp"
#include "runtime/plan/plan_template.hpp"

namespace falconet {

/// Makes one session's plans from a template. It keeps its work from one shape to the next, so that
/// a node whose extents haven't changed keeps its kernel.
class TemplateBinder {
 public:
  /// `weights` must outlive it.
  TemplateBinder(SharedTemplate plan_template, WeightCache& weights);

  const SharedTemplate& plan_template() const { return template_; }

  /// The plan for values that the template accepts. If it throws, the binder can't be used again.
  Plan bind(const StageRequest& request, const SymbolValues& values, Placement& placement,
            const Workspace& workspace, bool describes_steps);

 private:
  /// The contents of the shape graph's outputs.
  std::vector<Bytes> evaluate_shape_graph();
  /// Compiles the data graph as it is now bound.
  Executable compile(const Residency& residency, Placement& placement, const Workspace& workspace,
                     bool describes_steps);
  void forget_changed_steps();

  SharedTemplate template_;
  WeightCache& weights_;
  BoundGraph shape_graph_;
  BoundGraph data_graph_;
  /// The contents of the shape graph's constants, by id.
  std::vector<Bytes> constants_;
  /// Whether one of those is denormal.
  bool needs_denormals_ = false;
  /// The rest are of the data graph.
  DenormalUsers denormal_users_;
  std::vector<const Node*> composites_;
  StepMemo memo_;
  std::optional<PlanPatcher> patcher_;
  int failed_records_ = 0;
};

}  // namespace falconet
