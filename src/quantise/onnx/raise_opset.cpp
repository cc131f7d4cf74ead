#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "quantise/onnx/constants.hpp"
#include "quantise/onnx/prepare.hpp"
#include "quantise/weights.hpp"

namespace falconet::quantiser {
namespace {

using onnx::EditableAttribute;
using onnx::EditableGraph;
using onnx::EditableNode;

constexpr int64_t oldest_opset = 7;

[[noreturn]] void refuse_old(std::string_view what, int64_t opset) {
  unsupported(
      "quantising needs opset {}, to which {} of opset {} can't be raised: export the model again, "
      "or convert it with onnx.version_converter",
      per_channel_opset, what, opset);
}

bool is_softmax(const EditableNode& node) {
  return is_any_of(node, {"Softmax", "LogSoftmax", "Hardmax"});
}

/// The ranks of the inputs of the main graph's softmaxes, where those are known.
std::map<std::string, int64_t> softmax_ranks(const EditableGraph& graph, const Model& model) {
  std::vector<std::string> names;
  for (const EditableNode& node : graph.nodes) {
    if (is_softmax(node) && has_input(node, 0)) names.push_back(node.inputs[0]);
  }
  std::map<std::string, int64_t> ranks;
  const Model exposed = model.with_outputs(names);
  for (const TensorInfo& output : exposed.outputs()) {
    if (output.shape) ranks[output.name] = std::ssize(*output.shape);
  }
  return ranks;
}

class OpsetRaiser {
 public:
  OpsetRaiser(onnx::EditableModel& form, std::map<std::string, int64_t> ranks)
      : form_(form),
        opset_(form.opsets.at("")),
        names_(form.graph.names()),
        ranks_(std::move(ranks)) {}

  void raise(EditableGraph& graph) {
    std::vector<EditableNode> old = std::exchange(graph.nodes, {});
    for (const onnx::EditableTensor& tensor : graph.initialisers) note_scales(tensor.name, tensor);
    for (EditableNode& node : old) {
      const EditableAttribute* value = node.attribute("value");
      if (node.type == "Constant" && value && value->tensors.size() == 1)
        note_scales(node.outputs.at(0), value->tensors[0]);
      if (node.domain.empty()) respell(node);
      if (is_softmax(node)) {
        add_softmax(std::move(node), graph.nodes);
      } else {
        graph.nodes.push_back(std::move(node));
      }
    }
  }

 private:
  void note_scales(const std::string& name, const onnx::EditableTensor& tensor) {
    constexpr size_t most_axes = 8;
    if (tensor.type != onnx::TypeCode::float32 || tensor.data.size() > most_axes * sizeof(float))
      return;
    const std::vector<float> scales = floats_of(tensor.data, DType::float32);
    if (std::ranges::any_of(scales, [](float scale) { return scale < 1; })) shrinking_.insert(name);
  }

  static void remove_attribute(EditableNode& node, std::string_view name) {
    std::erase_if(node.attributes, [&](const auto& attribute) { return attribute.name == name; });
  }

  static void set_string(EditableNode& node, std::string name, std::string value) {
    node.set({.name = std::move(name),
              .kind = EditableAttribute::Kind::string,
              .strings = {std::move(value)}});
  }

  /// Turns an attribute, if the node has it, into a constant input. One float becomes a scalar.
  void make_input(EditableNode& node, std::string_view name, size_t position) {
    const EditableAttribute* given = node.attribute(name);
    if (given == nullptr) return;
    onnx::EditableTensor tensor{onnx::take_name(names_, text("{}_{}", node.outputs.at(0), name))};
    if (given->reals.empty()) {
      tensor = {tensor.name,
                onnx::TypeCode::int64,
                {std::ssize(given->integers)},
                bytes_of(given->integers)};
    } else {
      tensor.data = bytes_of(given->reals);
      if (given->kind != EditableAttribute::Kind::real) tensor.shape = {std::ssize(given->reals)};
    }
    node.inputs.resize(std::max(node.inputs.size(), position + 1));
    node.inputs[position] = tensor.name;
    form_.graph.initialisers.push_back(std::move(tensor));
    remove_attribute(node, name);
  }

  void respell_upsample(EditableNode& node) {
    make_input(node, "scales", 1);
    node.type = "Resize";
    node.inputs = {node.inputs.at(0), "", node.inputs.at(1)};
    const EditableAttribute* mode = node.attribute("mode");
    if (mode && mode->strings == std::vector<std::string>{"bilinear"})
      set_string(node, "mode", "linear");
    set_string(node, "coordinate_transformation_mode", "asymmetric");
    set_string(node, "nearest_mode", shrinking_.contains(node.inputs[2]) ? "ceil" : "floor");
  }

  bool has_no_spelling(const EditableNode& node) const {
    const EditableAttribute* transform = node.attribute("coordinate_transformation_mode");
    return is_any_of(node, {"Affine", "ConstantFill", "Crop", "DynamicSlice", "GivenTensorFill",
                            "ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh"}) ||
           (opset_ < 9 && is_any_of(node, {"Scan", "MeanVarianceNormalization"})) ||
           (node.type == "BatchNormalization" && node.integer("spatial", 1) == 0) ||
           (transform && transform->strings == std::vector<std::string>{"tf_half_pixel_for_nn"});
  }

  void respell(EditableNode& node) {
    if (has_no_spelling(node)) refuse_old(node.type, opset_);
    const std::string type = node.type;
    if (is_any_of(node, {"Squeeze", "Unsqueeze", "ReduceSum"})) make_input(node, "axes", 1);
    if (type == "Split") make_input(node, "split", 1);
    if (type == "TopK") make_input(node, "k", 1);
    if (type == "Scatter") node.type = "ScatterElements";
    if (type == "BatchNormalization") remove_attribute(node, "spatial");
    if (type == "Upsample" || (type == "Resize" && opset_ < 11)) respell_upsample(node);
    if (type == "Dropout") remove_attribute(node, "ratio");
    if (type == "Slice") {
      make_input(node, "starts", 1);
      make_input(node, "ends", 2);
      make_input(node, "axes", 3);
    } else if (type == "Pad") {
      make_input(node, "pads", 1);
      if (node.real("value", 0) != 0) make_input(node, "value", 2);
      remove_attribute(node, "value");
    } else if (type == "Clip") {
      make_input(node, "min", 1);
      make_input(node, "max", 2);
    }
  }

  /// The old operator works on all the axes from `axis` on, and the new one on that axis alone.
  void add_softmax(EditableNode node, std::vector<EditableNode>& nodes) {
    const int64_t axis = node.integer("axis", 1);
    const std::string input = node.inputs.at(0), output = node.outputs.at(0);
    node.set(EditableAttribute::of_integer("axis", -1));
    if (axis == -1 || (ranks_.contains(input) && axis == ranks_[input] - 1))
      return nodes.push_back(std::move(node));
    const std::string shape = onnx::take_name(names_, output + "_shape");
    const std::string rows = onnx::take_name(names_, output + "_rows");
    const std::string result = onnx::take_name(names_, output + "_flat");
    node.inputs = {rows};
    node.outputs = {result};
    nodes.push_back({"Shape", {input}, {shape}});
    nodes.push_back(
        {"Flatten", {input}, {rows}, "", {EditableAttribute::of_integer("axis", axis)}});
    nodes.push_back(std::move(node));
    nodes.push_back({"Reshape", {result, shape}, {output}});
  }

  onnx::EditableModel& form_;
  int64_t opset_;
  std::set<std::string> names_;
  std::map<std::string, int64_t> ranks_;
  /// The constants that would make a Resize shrink an axis, where the old operator rounds up.
  std::set<std::string> shrinking_;
};

}  // namespace

void raise_opset(onnx::EditableModel& form, const Model& model) {
  const int64_t opset = form.opsets.emplace("", per_channel_opset).first->second;
  if (opset >= per_channel_opset) return;
  if (opset < oldest_opset) refuse_old("a model", opset);
  if (!form.functions.empty()) refuse_old("the functions", opset);
  constexpr int64_t ir_version_of_opset = 7;
  form.require_ir_version(ir_version_of_opset);
  OpsetRaiser raiser(form, softmax_ranks(form.graph, model));
  form.graph.for_each_graph([&](EditableGraph& graph) { raiser.raise(graph); });
  form.opsets[""] = per_channel_opset;
}

}  // namespace falconet::quantiser
