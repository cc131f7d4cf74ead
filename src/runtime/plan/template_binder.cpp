#include "runtime/plan/template_binder.hpp"

#include <algorithm>

#include "base/call_context.hpp"
#include "ir/shape_tensor.hpp"

namespace falconet {

TemplateBinder::TemplateBinder(SharedTemplate plan_template)
    : template_(std::move(plan_template)),
      shape_graph_(*template_->graphs().shape_graph),
      data_graph_(*template_->graphs().data_graph) {
  memo_.is_settled = [this](const Node& node) { return !data_graph_.has_changed(node); };
}

std::vector<Bytes> TemplateBinder::evaluate_shape_graph(WeightCache& weights) {
  const Uses& uses = shape_graph_.uses();
  if (constants_.empty()) {
    needs_denormals_ = !DenormalUsers(uses, weights).nodes.empty();
    constants_.resize(shape_graph_.graph().value_count());
  }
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
      const bool is_done = input && uses.readers(input).front() == node && !uses.is_output(input);
      if (is_done) contents[input.id()] = {};
    }
  }
  std::vector<Bytes> outputs;
  for (const Value& output : shape_graph_.graph().outputs) outputs.push_back(contents_of(output));
  return outputs;
}

Plan TemplateBinder::bind(const SymbolValues& values, Placement& placement, WeightCache& weights,
                          const Workspace& workspace) {
  shape_graph_.bind(values);
  data_graph_.bind(values);
  std::erase_if(memo_.entries, [&](const auto& entry) {
    const auto has_changed = [&](const Node* node) { return data_graph_.has_changed(*node); };
    return has_changed(entry.first) || std::ranges::any_of(entry.second.absorbed, has_changed);
  });
  std::vector<Bytes> shape_inputs = evaluate_shape_graph(weights);

  // The template kept a composite whole because the backend took it at the traced shape.
  Graph& graph = data_graph_.graph();
  const KeepsWhole keeps_whole = placement.optimise_options().keeps_whole;
  const bool is_lowered = std::ranges::all_of(data_graph_.uses().live_nodes(), [&](const Node* it) {
    return !it->op->is_composite() || keeps_whole(*it);
  });
  Plan plan{.executable =
                is_lowered ? Executable(graph, data_graph_.uses(), placement, weights, workspace,
                                        {}, &memo_)
                           : Executable(*lower(graph, keeps_whole), placement, weights, workspace),
            .terminator = template_->terminator(values),
            .shape_inputs = std::move(shape_inputs)};
  if (needs_denormals_) plan.executable.keep_denormals();
  for (const Value& output : graph.outputs) plan.output_sizes.push_back(output.type().byte_size());
  return plan;
}

}  // namespace falconet
