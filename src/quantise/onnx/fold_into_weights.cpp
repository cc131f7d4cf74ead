#include <algorithm>
#include <cmath>
#include <utility>

#include "quantise/onnx/layers.hpp"
#include "quantise/onnx/prepare.hpp"

namespace falconet::quantiser {
namespace {

/// x * scale + shift, with a number for each channel.
struct ChannelAffine {
  std::vector<float> scale;
  std::vector<float> shift;
};

std::optional<ChannelAffine> affine_of_batch_norm(const onnx::EditableNode& node,
                                                  const OnnxConstants& constants,
                                                  int64_t channels) {
  if (node.outputs.size() != 1 || node.integer("training_mode", 0) != 0) return {};
  std::vector<std::vector<float>> operands;
  for (size_t position = 1; position <= 4; ++position) {
    const onnx::EditableTensor* operand = float_operand(constants, node, position);
    if (operand == nullptr || operand->shape != Shape{channels}) return {};
    operands.push_back(floats_of(operand->data, float_type_of(*operand)));
  }
  ChannelAffine affine{operands[0], operands[1]};
  const double epsilon = node.real("epsilon", 1e-5F);
  for (int64_t i = 0; i < channels; ++i) {
    const double scale = affine.scale[i] / std::sqrt(operands[3][i] + epsilon);
    affine.scale[i] = static_cast<float>(scale);
    affine.shift[i] -= static_cast<float>(operands[2][i] * scale);
  }
  return affine;
}

/// What the node does to `input`, the result of a layer with these weights, if that is affine.
std::optional<ChannelAffine> affine_of(const onnx::EditableNode& node, const std::string& input,
                                       const Weights& weights, const OnnxConstants& constants) {
  const int64_t channels = weights.rows();
  if (is_any_of(node, {"BatchNormalization"}) && node.inputs[0] == input)
    return affine_of_batch_norm(node, constants, channels);
  if (!is_any_of(node, {"Add", "Mul"})) return {};
  const onnx::EditableTensor* operand =
      float_operand(constants, node, node.inputs[0] == input ? 1 : 0);
  if (operand == nullptr || operand->shape.size() > weights.shape.size()) return {};

  // The result has the weights' rank, and its channels are the second axis.
  Shape shape(weights.shape.size() - operand->shape.size(), 1);
  shape.insert(shape.end(), operand->shape.begin(), operand->shape.end());
  if (shape[1] == channels) shape[1] = 1;
  if (std::ranges::count(shape, 1) != std::ssize(shape)) return {};
  std::vector<float> values = floats_of(operand->data, float_type_of(*operand));
  values.resize(channels, float{values.at(0)});
  if (node.type == "Mul") return ChannelAffine{values, std::vector(channels, 0.F)};
  return ChannelAffine{std::vector(channels, 1.F), values};
}

}  // namespace

void fold_into_weights(onnx::EditableModel& form, const std::vector<std::string>& fed) {
  onnx::EditableGraph& graph = form.graph;
  const OnnxConstants constants = constants_of(form, graph, {}, fed);
  std::map<std::string, std::vector<int>> readers = readers_in(graph);
  std::set<std::string> names = graph.names();
  for (onnx::EditableNode& node : graph.nodes) {
    if (!is_any_of(node, {"Conv", "ConvTranspose", "Gemm"})) continue;
    std::optional<Layer> layer = onnx_contraction_of(node, constants);
    if (!layer || !layer->obstacle.empty()) continue;
    Weights& weights = *layer->weights;
    const std::string first_output = node.outputs[0];
    while (readers[node.outputs[0]].size() == 1 && readers[node.outputs[0]][0] >= 0) {
      onnx::EditableNode& next = graph.nodes[readers[node.outputs[0]][0]];
      const std::optional<ChannelAffine> affine =
          affine_of(next, node.outputs[0], weights, constants);
      if (!affine) break;
      weights = times_output_factors(weights, affine->scale);
      for (size_t i = 0; i < weights.bias.size(); ++i)
        weights.bias[i] = weights.bias[i] * affine->scale[i] + affine->shift[i];
      node.outputs = std::exchange(next.outputs, {});
    }
    if (node.outputs[0] == first_output) continue;

    // Other nodes may share the old weights.
    if (node.name.empty()) node.name = first_output;
    node.inputs = {node.inputs[0], onnx::take_name(names, node.inputs[1] + "_folded"),
                   onnx::take_name(names, node.outputs[0] + "_bias")};
    graph.initialisers.push_back(
        {node.inputs[1], onnx::TypeCode::float32, weights.shape, weights.data});
    graph.initialisers.push_back(
        {node.inputs[2], onnx::TypeCode::float32, {weights.rows()}, bytes_of(weights.bias)});
  }
  std::erase_if(graph.nodes, [](const onnx::EditableNode& node) { return node.outputs.empty(); });
  graph.remove_unused();
}

}  // namespace falconet::quantiser
