#pragma once

// Finds the values in an ONNX graph that are known before it runs.

#include "formats/onnx/editable_model.hpp"

namespace falconet::quantiser {

using OnnxConstants = std::map<std::string, onnx::EditableTensor>;

/// The constants that `graph` can see: those of `outer`, its initialisers and its Constant nodes,
/// and the weights that it computes from those, such as the transpose of an embedding. `fed` names
/// the graph's inputs that are given when it runs, even if they have a default.
OnnxConstants constants_of(const onnx::EditableModel& form, const onnx::EditableGraph& graph,
                           OnnxConstants outer, const std::vector<std::string>& fed);

/// A node's input if it is a float32 or float16 constant, and otherwise null.
const onnx::EditableTensor* float_operand(const OnnxConstants& constants,
                                          const onnx::EditableNode& node, size_t position);

/// It must be float32 or float16.
DType float_type_of(const onnx::EditableTensor& tensor);

inline bool has_input(const onnx::EditableNode& node, size_t position) {
  return position < node.inputs.size() && !node.inputs[position].empty();
}

/// Whether the node is one of ONNX's own operators, and of one of these types.
bool is_any_of(const onnx::EditableNode& node, std::initializer_list<std::string_view> types);

/// The nodes that read each value, and -1 for each time that it is an output of the graph.
std::map<std::string, std::vector<int>> readers_in(const onnx::EditableGraph& graph);

/// Renames a value wherever a node of the graph or of its subgraphs writes or reads it. The graph's
/// own inputs and outputs keep their names.
void rename_within(onnx::EditableGraph& graph, const std::string& from, const std::string& to);

}  // namespace falconet::quantiser
