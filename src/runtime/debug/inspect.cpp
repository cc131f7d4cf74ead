// `inspect`: describes the optimised graph and the steps of each stage of a run.

#include "falconet/debug.hpp"
#include "ir/compact_tensor.hpp"
#include "runtime/session.hpp"

namespace falconet {
namespace {

/// Thrown to end a run that has nothing more to show.
struct NothingMoreToInspect {};

class Describer {
 public:
  Describer(const Plan& plan, Session::Impl& session) : plan_(plan), session_(session) {}

  StagePlan describe() && {
    stage_.inputs = positions_of(plan_.graph->inputs());
    add_nodes();
    stage_.outputs = positions_of(plan_.graph->outputs);
    for (const StepInfo& step : plan_.executable.steps()) {
      stage_.device_bytes += step.device_memory;
      for (const StepInfo& part :
           step.parts.empty() ? std::span(&step, 1) : std::span(step.parts)) {
        stage_.steps.push_back({{part.origins.begin(), part.origins.end()},
                                std::string(part.backend_name()),
                                part.name,
                                part.weight_format,
                                part.weight_bytes});
      }
    }
    stage_.arena_bytes = plan_.executable.tensors_size();
    stage_.scratch_bytes = plan_.executable.arena_size() - stage_.arena_bytes;
    return std::move(stage_);
  }

 private:
  void add_nodes() {
    const Uses uses(*plan_.graph);
    const std::vector<NodePlacement> places = session_.executor.placement.place(
        {*plan_.graph, uses, session_.model.impl()->weights, session_.executor.workspace.shares});
    std::map<const Node*, const NodePlacement*> place_of;
    for (const NodePlacement& place : places) place_of[place.node] = &place;
    for (const Node* node : uses.live_nodes()) {
      StagePlan::Node& described = stage_.nodes.emplace_back(
          StagePlan::Node{.operation = std::string(node->op->name()),
                          .attributes = node->op->attributes(),
                          .layers = {node->origins.begin(), node->origins.end()},
                          .inputs = positions_of(node->inputs),
                          .outputs = positions_of(node->outputs)});
      if (const NodePlacement* place = place_of[node]) {
        described.backend = place->backend->name();
        described.refusals = place->reasons;
      }
    }
  }

  /// Values are numbered as they are met.
  std::vector<size_t> positions_of(const Values& values) {
    std::vector<size_t> positions;
    for (const Value& value : values) {
      if (!value) continue;
      const auto [position, is_new] = positions_.try_emplace(value.id(), stage_.values.size());
      positions.push_back(position->second);
      if (!is_new) continue;
      stage_.values.push_back({value.dtype(), value.shape(), value.is_constant()});
      if (value.is_constant()) count_weights(value);
    }
    return positions;
  }

  /// Compact weights count as the file stores them.
  void count_weights(Value value) {
    const auto count = [&](const SharedConstant& constant) {
      if (constant && weights_.insert(constant.get()).second)
        stage_.weight_bytes += constant->size();
    };
    const CompactTensor* form = compact_form_of(value);
    if (form == nullptr || form->parts.empty()) return count(value.constant());
    for (const CompactPart& part : form->parts) {
      for (const StoredNumbers* numbers : {&part.codes, &part.scales, &part.zero_points})
        count(numbers->contents);
    }
  }

  const Plan& plan_;
  Session::Impl& session_;
  StagePlan stage_;
  std::map<int, size_t> positions_;
  std::set<const Constant*> weights_;
};

std::vector<StagePlan> stages_of(Session::Impl& session, const std::vector<Tensor>& inputs) {
  std::vector<StagePlan> stages;
  std::set<std::uint64_t> seen;
  session.executor.planner.keeps_graphs = true;
  session.start();
  session.executor.observer = [&](const Plan& plan, std::span<std::byte* const> /*inputs*/) {
    if (!seen.insert(plan.number).second) return;
    // Stages that only hand values on to a branch or a loop aren't worth showing.
    const bool is_whole =
        seen.size() == 1 && plan.terminator.kind == StageTerminator::Kind::finished;
    if (is_whole || !plan.executable.steps().empty()) {
      stages.push_back(Describer(plan, session).describe());
    }
    if (is_whole) throw NothingMoreToInspect();
  };
  try {
    std::vector<Tensor> outputs(session.returned.infos.size());
    session.run(inputs, outputs);
  } catch (const NothingMoreToInspect&) {
    return stages;
  }
  return stages;
}

}  // namespace

std::vector<StagePlan> inspect(const Model& model, const std::vector<Tensor>& inputs,
                               const SessionOptions& options) {
  const CallContext context(model.impl()->budget,
                            {.seconds = options.timeout, .cancel_flag = options.cancel_flag});
  return with_memory_errors([&] {
    Session::Impl session(model, options, Placement(options));
    return stages_of(session, inputs);
  });
}

}  // namespace falconet
