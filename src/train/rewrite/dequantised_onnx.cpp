// Turns layers of an ONNX file in QDQ form into float ones: their weights become initialisers, and
// the QuantizeLinear and DequantizeLinear pairs that follow them go.

#include <algorithm>

#include "backends/backend.hpp"
#include "formats/onnx/export/onnx_graph.hpp"
#include "runtime/files/editing.hpp"
#include "runtime/model.hpp"
#include "train/rewrite/rewrite.hpp"

namespace falconet::train {
namespace {

/// A quantiser folds a Relu or Clip into the range of the result of one of these.
constexpr std::string_view clamped_kinds[] = {
    "Conv", "ConvTranspose", "Gemm", "MatMul", "Add", "Sub", "Mul", "BatchNormalization"};

class GraphDequantiser {
 public:
  GraphDequantiser(onnx::EditableModel& form, const Region& region)
      : form_(form), graph_(form.graph), region_(region), taken_(form.graph.names()) {
    for (const Operator& op : region.operators) {
      if (!op.outputs.empty() && op.outputs[0] != no_slot)
        operators_[region.slots[op.outputs[0]].name] = &op;
    }
  }

  /// `changed` starts as the results of the chosen DequantizeLinear nodes.
  void run(std::set<std::string> changed) {
    graph_.sort();
    const auto is_changed = [&](const std::string& name) { return changed.contains(name); };
    for (onnx::EditableNode& node : graph_.nodes) {
      if (std::ranges::none_of(names_read_by(node), is_changed)) continue;
      changed.insert(node.outputs.begin(), node.outputs.end());
      convert(node);
    }
    const auto is_integers = [&](const onnx::EditableValue& value) {
      return unquantised_.contains(value.name);
    };
    if (std::ranges::any_of(graph_.outputs, is_integers)) unsupported("an output holds integers");
    std::erase_if(graph_.value_infos, is_integers);
    if (!folded_.empty()) add_float_weights();
    std::erase_if(graph_.nodes, [&](const onnx::EditableNode& node) {
      return !node.outputs.empty() && folded_.contains(node.outputs[0]);
    });
    graph_.remove_unused();
  }

 private:
  void convert(onnx::EditableNode& node) {
    const bool reads_integers = std::ranges::any_of(
        node.inputs, [&](const std::string& name) { return unquantised_.contains(name); });
    if (reads_integers && node.type != "DequantizeLinear")
      unsupported("{} '{}' computes on integers", node.type, node.name);
    for (std::string& name : node.inputs) {
      if (aliases_.contains(name)) name = aliases_.at(name);
      note_weights(name);
    }
    if (node.type == "QuantizeLinear") {
      unquantised_.insert(node.outputs.at(0));
      if (!restore_activation(node)) bypass(node);
    } else if (reads_integers) {
      bypass(node);
    }
  }

  /// The node stays as an Identity, for outputs and subgraphs. Other readers skip it.
  void bypass(onnx::EditableNode& node) {
    node = {"Identity", {node.inputs[0]}, node.outputs, node.name};
    aliases_[node.outputs[0]] = node.inputs[0];
  }

  /// The operator's inputs from `first` on, or nothing unless they are all constant.
  std::optional<Values> constant_inputs(const Operator& op, size_t first, Graph& graph) const {
    Values values;
    for (size_t i = first; i < op.inputs.size(); ++i) {
      const SlotInfo* slot = op.inputs[i] == no_slot ? nullptr : &region_.slots[op.inputs[i]];
      if (slot != nullptr && !slot->constant) return {};
      values.push_back(slot != nullptr ? graph.constant(slot->type, slot->constant) : Value());
    }
    return values;
  }

  /// If `name` is the result of dequantising a constant, notes that it is to become an initialiser.
  void note_weights(const std::string& name) {
    if (!operators_.contains(name) || operators_.at(name)->kind != "DequantizeLinear") return;
    Graph graph(evaluate);
    if (constant_inputs(*operators_.at(name), 0, graph)) folded_.insert(name);
  }

  /// Computes those initialisers, by running a model of their nodes alone.
  void add_float_weights() {
    onnx::EditableModel weights = form_;
    weights.graph.outputs.clear();
    for (const std::string& name : folded_) weights.graph.outputs.push_back({name});
    weights.graph.inputs.clear();
    weights.graph.remove_unused();
    const Model model =
        Model::from_bytes(weights.write("", SIZE_MAX).at("").span(), {.limits = limits()});
    const std::vector<Tensor> values = Session(model, {.threads = 1}).run({});
    for (size_t i = 0; i < values.size(); ++i) {
      graph_.initialisers.push_back(
          {model.outputs()[i].name,
           static_cast<onnx::TypeCode>(onnx::writer::code_of(values[i].dtype())), values[i].shape(),
           Bytes::copy_of(values[i].data(), values[i].byte_size())});
    }
  }

  /// Turns a QuantizeLinear whose range starts at 0 into the activation that it stands for.
  bool restore_activation(onnx::EditableNode& node) {
    if (!operators_.contains(node.inputs[0]) || !operators_.contains(node.outputs[0]) ||
        std::ranges::count(clamped_kinds, operators_.at(node.inputs[0])->kind) == 0) {
      return false;
    }
    Graph graph(evaluate);
    const Values given =
        constant_inputs(*operators_.at(node.outputs[0]), 1, graph).value_or(Values());
    if (given.empty() || given[0].size() != 1) return false;
    const Value zero_point = given.size() > 1 ? given[1] : Value();
    const DType dtype = zero_point ? zero_point.dtype() : DType::uint8;
    if (zero_point && zero_point.integer() != lowest_of(dtype)) return false;

    const double highest =
        given[0].real() * static_cast<double>(highest_of(dtype) - lowest_of(dtype));
    node = {"Relu", {node.inputs[0]}, node.outputs, node.name};
    constexpr int64_t first_opset_with_bounds_as_inputs = 11;
    if (!ends_at_six(highest) || given[0].dtype() != DType::float32) return true;
    node.type = "Clip";
    for (const auto& [name, bound] : {std::pair{"min", 0.0F}, {"max", 6.0F}}) {
      if (form_.opsets[""] < first_opset_with_bounds_as_inputs) {
        node.set(onnx::EditableAttribute::of_real(name, bound));
        continue;
      }
      node.inputs.push_back(onnx::take_name(taken_, text("{}/{}", node.outputs[0], name)));
      graph_.initialisers.push_back(
          {node.inputs.back(), onnx::TypeCode::float32, {}, Bytes::copy_of(&bound, sizeof(bound))});
    }
    return true;
  }

  onnx::EditableModel& form_;
  onnx::EditableGraph& graph_;
  const Region& region_;
  std::set<std::string> taken_;
  /// The imported operators, by the name of their first result.
  std::map<std::string, const Operator*> operators_;
  /// The results of QuantizeLinear nodes, which now hold floats.
  std::set<std::string> unquantised_;
  std::set<std::string> folded_;
  std::map<std::string, std::string> aliases_;
};

}  // namespace

Model dequantised_onnx(const Model& model, const std::vector<const Operator*>& layers) {
  const Region& region = *model.impl()->source.main;
  std::set<std::string> weights;
  for (const Operator* layer : layers) {
    if (layer->kind != "DequantizeLinear" || layer->outputs.at(0) == no_slot)
      unsupported("{} '{}' isn't in QDQ form", layer->kind, layer->name);
    weights.insert(region.slots[layer->outputs[0]].name);
  }
  onnx::EditableModel form = editable_onnx(model);
  GraphDequantiser(form, region).run(std::move(weights));
  return model_from(form, model);
}

}  // namespace falconet::train
