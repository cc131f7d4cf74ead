#include <algorithm>

#include "quantise/onnx/constants.hpp"
#include "quantise/onnx/prepare.hpp"
#include "quantise/weights.hpp"

namespace falconet::quantiser {
namespace {

void widen_tensor(onnx::EditableTensor& tensor) {
  if (tensor.type != onnx::TypeCode::float16) return;
  tensor.type = onnx::TypeCode::float32;
  tensor.data = bytes_of(floats_of(tensor.data, DType::float16));
}

void widen_graph(onnx::EditableGraph& graph) {
  std::ranges::for_each(graph.initialisers, widen_tensor);
  for (auto* values : {&graph.inputs, &graph.outputs, &graph.value_infos}) {
    for (onnx::EditableValue& value : *values) {
      if (value.type == onnx::TypeCode::float16) value.type = onnx::TypeCode::float32;
    }
  }
  for (onnx::EditableNode& node : graph.nodes) {
    for (onnx::EditableAttribute& attribute : node.attributes) {
      std::ranges::for_each(attribute.tensors, widen_tensor);
      if (attribute.name == "to" || attribute.name == "dtype") {
        std::ranges::replace(attribute.integers, static_cast<int64_t>(onnx::TypeCode::float16),
                             static_cast<int64_t>(onnx::TypeCode::float32));
      }
    }
  }
}

onnx::EditableNode cast_node(const std::string& from, const std::string& to, onnx::TypeCode type) {
  const auto code = static_cast<int64_t>(type);
  return {"Cast", {from}, {to}, "", {onnx::EditableAttribute::of_integer("to", code)}};
}

}  // namespace

void widen_float16(onnx::EditableModel& form, bool keeps_ports) {
  onnx::EditableGraph& graph = form.graph;
  std::set<std::string> weights;
  for (const onnx::EditableTensor& tensor : graph.initialisers) weights.insert(tensor.name);
  std::vector<onnx::EditableValue*> inputs, outputs;
  const auto is_kept = [&](const onnx::EditableValue& port) {
    return keeps_ports && port.type == onnx::TypeCode::float16 && !weights.contains(port.name);
  };
  for (onnx::EditableValue& input : graph.inputs) {
    if (is_kept(input)) inputs.push_back(&input);
  }
  for (onnx::EditableValue& output : graph.outputs) {
    if (is_kept(output)) outputs.push_back(&output);
  }
  graph.for_each_graph(widen_graph);

  std::set<std::string> names = graph.names(), done;
  const auto widened_name = [&](const std::string& port) {
    std::string name = onnx::take_name(names, port + "_float32");
    rename_within(graph, port, name);
    return name;
  };
  for (onnx::EditableValue* input : inputs) {
    input->type = onnx::TypeCode::float16;
    done.insert(input->name);
    const std::string name = widened_name(input->name);
    graph.nodes.insert(graph.nodes.begin(), cast_node(input->name, name, onnx::TypeCode::float32));
  }
  for (onnx::EditableValue* output : outputs) {
    output->type = onnx::TypeCode::float16;
    if (!done.insert(output->name).second) continue;
    const std::string name = widened_name(output->name);
    graph.nodes.push_back(cast_node(name, output->name, onnx::TypeCode::float16));
  }
}

}  // namespace falconet::quantiser
