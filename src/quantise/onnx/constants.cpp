#include "quantise/onnx/constants.hpp"

#include <algorithm>

#include "quantise/file_editor.hpp"

namespace falconet::quantiser {
namespace {

/// What exporters apply to weights. DequantizeLinear is left out, so that weights which are
/// quantised already stay as they are.
bool may_prepare_weights(const onnx::EditableNode& node) {
  return is_any_of(
      node, {"Add", "Cast", "Concat", "Constant", "Div", "Flatten", "Identity", "Mul", "ReduceL2",
             "Reshape", "Slice", "Split", "Sqrt", "Squeeze", "Sub", "Transpose", "Unsqueeze"});
}

bool may_read_weights(const onnx::EditableNode& node) {
  return is_any_of(node, {"Add", "BatchNormalization", "Clip", "Conv", "ConvTranspose", "GRU",
                          "Gather", "Gemm", "LSTM", "MatMul", "Mul", "PRelu", "RNN", "Sub"});
}

/// Runs `nodes`, which read only constants, and adds those of the `wanted` results that are floats.
void add_computed(const onnx::EditableModel& form, std::vector<onnx::EditableNode> nodes,
                  const std::set<std::string>& wanted, OnnxConstants& constants) {
  onnx::EditableModel part{.ir_version = std::max<int64_t>(form.ir_version, 4),
                           .opsets = form.opsets};
  part.graph.nodes = std::move(nodes);
  for (const auto& [name, tensor] : constants) part.graph.initialisers.push_back(tensor);
  for (const std::string& name : wanted) part.graph.outputs.push_back({name});
  part.graph.remove_unused();
  const std::vector<Tensor> values = constant_outputs_of(part.write("", SIZE_MAX).at(""));
  for (size_t i = 0; i < values.size(); ++i) {
    const DType dtype = values[i].dtype();
    if (dtype != DType::float32 && dtype != DType::float16) continue;
    const std::string& name = part.graph.outputs[i].name;
    constants[name] = {name,
                       dtype == DType::float32 ? onnx::TypeCode::float32 : onnx::TypeCode::float16,
                       values[i].shape(), shared_bytes_of(values[i])};
  }
}

}  // namespace

OnnxConstants constants_of(const onnx::EditableModel& form, const onnx::EditableGraph& graph,
                           OnnxConstants outer, const std::vector<std::string>& fed) {
  OnnxConstants constants = std::move(outer);
  for (const onnx::EditableTensor& tensor : graph.initialisers) constants[tensor.name] = tensor;
  for (const std::string& name : fed) constants.erase(name);

  std::vector<onnx::EditableNode> preparing;
  std::set<std::string> computed, wanted;
  const auto is_known = [&](const std::string& name) {
    return name.empty() || constants.contains(name) || computed.contains(name);
  };
  for (const onnx::EditableNode& node : graph.nodes) {
    const onnx::EditableAttribute* value = node.attribute("value");
    if (is_any_of(node, {"Constant"}) && value && value->tensors.size() == 1) {
      (constants[node.outputs.at(0)] = value->tensors[0]).name = node.outputs[0];
    } else if (may_prepare_weights(node) && std::ranges::all_of(node.inputs, is_known)) {
      preparing.push_back(node);
      computed.insert(node.outputs.begin(), node.outputs.end());
    } else if (may_read_weights(node)) {
      for (const std::string& name : node.inputs) {
        if (!name.empty() && computed.contains(name)) wanted.insert(name);
      }
    }
  }
  if (!wanted.empty()) add_computed(form, std::move(preparing), wanted, constants);
  return constants;
}

const onnx::EditableTensor* float_operand(const OnnxConstants& constants,
                                          const onnx::EditableNode& node, size_t position) {
  if (!has_input(node, position)) return nullptr;
  const auto found = constants.find(node.inputs[position]);
  if (found == constants.end()) return nullptr;
  const onnx::TypeCode type = found->second.type;
  return type == onnx::TypeCode::float32 || type == onnx::TypeCode::float16 ? &found->second
                                                                            : nullptr;
}

DType float_type_of(const onnx::EditableTensor& tensor) {
  return tensor.type == onnx::TypeCode::float16 ? DType::float16 : DType::float32;
}

bool is_any_of(const onnx::EditableNode& node, std::initializer_list<std::string_view> types) {
  return node.domain.empty() && std::ranges::find(types, node.type) != types.end();
}

std::map<std::string, std::vector<int>> readers_in(const onnx::EditableGraph& graph) {
  std::map<std::string, std::vector<int>> readers;
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const std::string& name : names_read_by(graph.nodes[i])) readers[name].push_back(i);
  }
  for (const onnx::EditableValue& output : graph.outputs) readers[output.name].push_back(-1);
  return readers;
}

void rename_within(onnx::EditableGraph& graph, const std::string& from, const std::string& to) {
  graph.for_each_graph([&](onnx::EditableGraph& each) {
    for (onnx::EditableNode& node : each.nodes) {
      std::ranges::replace(node.inputs, from, to);
      std::ranges::replace(node.outputs, from, to);
    }
    std::erase_if(each.value_infos, [&](const auto& value) { return value.name == from; });
    for (onnx::EditableValue& output : each.outputs) {
      if (&each != &graph && output.name == from) output.name = to;
    }
  });
}

}  // namespace falconet::quantiser
