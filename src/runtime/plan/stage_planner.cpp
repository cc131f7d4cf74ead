#include "runtime/plan/stage_planner.hpp"

#include <algorithm>
#include <chrono>

namespace falconet {

Plan StagePlanner::make(const StageRequest& request) {
  // Constant folding must not depend on the mode that the application has set.
  const FloatMode mode(Denormals::keep);
  const auto start = std::chrono::steady_clock::now();
  std::optional<Plan> plan = keeps_graphs ? std::nullopt : from_template(request);
  if (!plan) plan.emplace(from_operators(request));
  plan->number = totals_.derived + totals_.compiled;
  totals_.seconds +=
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return std::move(*plan);
}

std::optional<Plan> StagePlanner::from_template(const StageRequest& request) {
  const auto explain = [&](std::string_view reason) {
    placement_.notify_once(
        "planning", text("new shapes keep being planned from the start, which is slow: {}. Pad the "
                         "inputs to a few sizes to avoid that",
                         reason));
  };
  if (placement_.has_plugin()) {
    // A plug-in judges and compiles layers for plain extents, so no template could serve it.
    constexpr int64_t plans_before_notice = 64;
    if (totals_.compiled >= plans_before_notice) explain("a plug-in compiles each shape anew");
    return std::nullopt;
  }
  const TemplateCache::Found found =
      templates_.find_or_make(request, placement_.optimise_options(), placement_.options_key());
  if (!found.churn.empty()) explain(found.churn);
  if (!found.plan_template) return std::nullopt;

  // The binder is out of the list while it works, so one that throws is dropped.
  std::list<TemplateBinder> in_use;
  const auto known =
      std::ranges::find(binders_, found.plan_template, &TemplateBinder::plan_template);
  if (known != binders_.end()) in_use.splice(in_use.begin(), binders_, known);
  try {
    if (in_use.empty()) in_use.emplace_back(found.plan_template, weights_);
    Plan plan =
        in_use.front().bind(request, found.values, placement_, workspace_, describes_steps_);
    has_undescribed_plans_ |= !describes_steps_;
    ++(found.is_new ? totals_.compiled : totals_.derived);
    binders_.splice(binders_.begin(), in_use);
    constexpr size_t max_binders = 64;
    if (binders_.size() > max_binders) binders_.pop_back();
    return plan;
  } catch (const Error& error) {
    // Planning from the operators either succeeds, or reports the fault at its layer.
    if (error.kind() == Error::Kind::cancelled || error.kind() == Error::Kind::device) throw;
    if (error.kind() == Error::Kind::unsupported) explain(error.what());
    return std::nullopt;
  }
}

Plan StagePlanner::from_operators(const StageRequest& request) {
  Stage stage =
      specialise(request.start, request.arguments, request.states, request.depth, evaluate);
  OptimiseOptions options = placement_.optimise_options();
  options.writable_inputs = request.writable_inputs(stage.terminator);
  std::unique_ptr<Graph> graph = optimise(*stage.graph, options);
  if (!keeps_graphs) stage.graph.reset();

  Plan plan{.executable = Executable(*graph, placement_, weights_, workspace_,
                                     request.residency(stage.terminator)),
            .terminator = std::move(stage.terminator),
            .unoptimised = std::move(stage.graph)};
  for (const Value& output : graph->outputs) plan.output_sizes.push_back(output.type().byte_size());
  ++totals_.compiled;
  if (keeps_graphs) plan.graph = std::move(graph);
  return plan;
}

}  // namespace falconet
