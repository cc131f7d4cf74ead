#include "runtime/plan/template_binder.hpp"

#include <algorithm>

#include "base/call_context.hpp"
#include "ir/shape_tensor.hpp"

namespace falconet {
namespace {

/// After this many plans in a row that can't be patched, no more are given room for that.
constexpr int max_failed_records = 3;

}  // namespace

TemplateBinder::TemplateBinder(SharedTemplate plan_template, WeightCache& weights)
    : template_(std::move(plan_template)),
      weights_(weights),
      shape_graph_(*template_->graphs().shape_graph),
      data_graph_(*template_->graphs().data_graph),
      constants_(shape_graph_.graph().value_count()),
      needs_denormals_(!DenormalUsers(shape_graph_.uses(), weights).nodes.empty()),
      denormal_users_(data_graph_.uses(), weights) {
  memo_.entries.resize(data_graph_.graph().nodes().size());
  std::ranges::copy_if(data_graph_.uses().live_nodes(), std::back_inserter(composites_),
                       [](const Node* node) { return node->op->is_composite(); });
}

std::vector<Bytes> TemplateBinder::evaluate_shape_graph() {
  const Uses& uses = shape_graph_.uses();
  std::vector<Bytes> contents(constants_.size());
  const auto contents_of = [&](Value value) -> const Bytes& {
    if (!value.is_constant()) return contents[value.id()];
    Bytes& bytes = constants_[value.id()];
    return bytes.data() != nullptr ? bytes : (bytes = value.bytes());
  };
  std::vector<const std::byte*> sources;
  std::vector<std::byte*> targets;
  for (const Node* node : uses.live_nodes()) {
    throw_if_stopped();
    const Value result = node->outputs.front();
    if (const auto* tensor = node->as<ShapeTensor>()) {
      contents[result.id()] = elements_of(tensor->type, tensor->words);
    } else if (node->op->is_view()) {
      contents[result.id()] = contents_of(node->inputs.front());
    } else {
      sources.clear();
      targets.clear();
      for (const Value& input : node->inputs) {
        sources.push_back(input ? contents_of(input).data() : nullptr);
      }
      for (const Value& output : node->outputs) {
        contents[output.id()] = Bytes::allocate(output.type().byte_size());
        targets.push_back(contents[output.id()].data());
      }
      evaluate(*node, sources.data(), targets.data());
    }
    for (const Value& input : node->inputs) {
      // Readers are listed last first.
      const bool is_done = input && uses.readers(input).front() == node && !uses.is_output(input);
      if (is_done) contents[input.id()] = {};
    }
  }
  std::vector<Bytes> outputs;
  for (const Value& output : shape_graph_.graph().outputs) outputs.push_back(contents_of(output));
  return outputs;
}

void TemplateBinder::forget_changed_steps() {
  const auto has_changed = [&](size_t id) -> bool { return memo_.has_changed[id]; };
  for (size_t id = 0; id < memo_.entries.size(); ++id) {
    std::optional<StepMemo::Entry>& entry = memo_.entries[id];
    if (entry && (has_changed(id) || std::ranges::any_of(entry->absorbed, has_changed)))
      entry.reset();
  }
}

Executable TemplateBinder::compile(const Residency& residency, Placement& placement,
                                   const Workspace& workspace, bool describes_steps) {
  Graph& graph = data_graph_.graph();
  const Uses& uses = data_graph_.uses();
  const int value_count = graph.value_count();
  const std::vector<Resident> residents = residents_of(graph, residency);
  CompileContext context{graph, uses, weights_, workspace.shares, residents};
  refuse_oversized_tensor(data_graph_.largest_result());
  if (patcher_ && !describes_steps) {
    if (auto patched = patcher_->patch(context, placement, workspace.threads)) {
      return std::move(*patched);
    }
  }
  patcher_.reset();
  memo_.has_changed = data_graph_.changed_nodes();
  forget_changed_steps();

  // The template kept a composite whole because the backend took it at the traced shape.
  const KeepsWhole keeps_whole = placement.optimise_options().keeps_whole;
  if (!std::ranges::all_of(composites_, [&](const Node* node) { return keeps_whole(*node); })) {
    return {*lower(graph, keeps_whole), placement, weights_, workspace, residency};
  }
  context.memo = &memo_;
  Placement::Compiled compiled = placement.compile(context, denormal_users_);
  // An unchanged node may have absorbed a changed one.
  forget_changed_steps();

  PlanPatcher patcher(data_graph_, memo_, value_count);
  const bool has_slack =
      failed_records_ < max_failed_records && patcher.suits(compiled.steps, memo_);
  MemoryPlan memory =
      plan_memory(graph, std::move(compiled.steps), has_slack ? patcher.slack() : MemorySlack());
  const bool is_patchable = has_slack && patcher.record(memory);
  if (has_slack) failed_records_ = is_patchable ? 0 : failed_records_ + 1;
  Executable executable(std::move(memory), compiled.denormals, context, describes_steps,
                        workspace.threads);
  if (is_patchable) {
    patcher.original = executable;
    patcher_ = std::move(patcher);
  }
  return executable;
}

Plan TemplateBinder::bind(const StageRequest& request, const SymbolValues& values,
                          Placement& placement, const Workspace& workspace, bool describes_steps) {
  shape_graph_.bind(values);
  data_graph_.bind(values);
  std::vector<Bytes> shape_inputs = evaluate_shape_graph();
  StageTerminator terminator = template_->terminator(values);
  Plan plan{
      .executable = compile(request.residency(terminator), placement, workspace, describes_steps),
      .terminator = std::move(terminator),
      .shape_inputs = std::move(shape_inputs)};
  if (needs_denormals_) plan.executable.keep_denormals();
  for (const Value& output : data_graph_.graph().outputs)
    plan.output_sizes.push_back(output.type().byte_size());
  return plan;
}

}  // namespace falconet
