#include "quantise/onnx/layers.hpp"

#include <algorithm>

namespace falconet::quantiser {
namespace {

/// A table with fewer rows holds positions, types or codes rather than a vocabulary. Those are
/// small and sensitive, so they keep 8 bits.
constexpr int64_t least_rows_for_4_bits = 8192;

Weights weights_from(const onnx::EditableTensor& tensor, int output_axis) {
  return {.data = tensor.data,
          .dtype = float_type_of(tensor),
          .shape = tensor.shape,
          .output_axis = output_axis};
}

/// A constant as a bias, if it has one number for each channel and those are its last axis.
std::vector<float> bias_from(const onnx::EditableTensor* tensor, int64_t channels) {
  if (tensor == nullptr || tensor->shape.empty() || tensor->shape.back() != channels) return {};
  std::vector<float> values = floats_of(tensor->data, float_type_of(*tensor));
  const bool is_finite = std::ranges::all_of(values, [](float x) { return std::isfinite(x); });
  return std::ssize(values) == channels && is_finite ? values : std::vector<float>();
}

/// Larger blocks are faster, and 8 bits can afford them. A block that divides the row wastes none.
int64_t block_for(const Target& target, int64_t row_length) {
  if (target.block_size > 0) return target.block_size;
  constexpr int64_t usual = 32;
  for (int64_t block = target.weight_bits == 8 ? 128 : usual; block >= 16; block /= 2) {
    if (row_length % block == 0) return block;
  }
  return usual;
}

Encoding onnx_encoding_of(const onnx::EditableNode& node, const Weights& weights,
                          const Target& target) {
  if (target.weight_bits == 16) return {.bits = 16};
  if (target.quantises_activations()) return {};
  const int64_t block = block_for(target, weights.row_length());
  const bool is_vocabulary = node.type == "Gather" && weights.rows() >= least_rows_for_4_bits &&
                             weights.row_length() % block == 0;
  if (!is_any_of(node, {"MatMul", "Gemm"}) && !is_vocabulary) return {};
  return {.bits = target.weight_bits, .block = block, .has_zero_points = target.weight_bits == 4};
}

/// The role of a node without weights, and how many of its first inputs are data.
std::pair<Role, size_t> onnx_role_of(const onnx::EditableNode& node,
                                     const OnnxConstants& constants) {
  if (is_any_of(node, {"Shape", "Size"})) return {Role::reads_shape, 1};
  if (is_any_of(node, {"Add", "Mul"})) return {Role::rescales, 2};
  if (is_any_of(node, {"Concat"})) return {Role::keeps_scale, node.inputs.size()};
  if (is_any_of(node, {"AveragePool", "GlobalAveragePool", "HardSigmoid", "HardSwish", "LeakyRelu",
                       "Sigmoid"})) {
    return {Role::rescales, 1};
  }
  // Saturation can stand only for constant bounds on either side of 0.
  const auto is_bound = [&](size_t position, float sign) {
    const onnx::EditableTensor* bound = float_operand(constants, node, position);
    if (bound == nullptr || bound->data.size() == 0) return !has_input(node, position);
    return floats_of(bound->data, float_type_of(*bound))[0] * sign >= 0;
  };
  if (is_any_of(node, {"Relu", "Clip"}) && is_bound(1, -1) && is_bound(2, 1))
    return {Role::clamps, 1};
  const bool moves = is_any_of(
      node, {"DepthToSpace", "Dropout", "Flatten", "GlobalMaxPool", "Identity", "MaxPool", "Pad",
             "Reshape", "Resize", "Slice", "SpaceToDepth", "Squeeze", "Transpose", "Unsqueeze"});
  // A second output is a mask or indices.
  if ((moves && node.outputs.size() == 1) || is_any_of(node, {"Split"}))
    return {Role::keeps_scale, 1};
  return {Role::none, 0};
}

class OnnxDescriber {
 public:
  OnnxDescriber(onnx::EditableModel& form, const Target& target) : form_(form), target_(target) {
    form.graph.for_each_graph(
        [&](onnx::EditableGraph& graph) { graph_indices_.emplace(&graph, graph_indices_.size()); });
  }

  OnnxNetwork describe(const std::vector<std::string>& fed) {
    Network& network = result_.network;
    network.allows_float_results = true;
    add_graph(form_.graph, {}, fed);
    for (const onnx::EditableValue& input : form_.graph.inputs) {
      if (input.type == onnx::TypeCode::float32 && std::ranges::count(fed, input.name) > 0)
        network.float_inputs.push_back(tensor_named(input.name));
    }
    for (const onnx::EditableValue& output : form_.graph.outputs) {
      if (output.type == onnx::TypeCode::float32)
        network.float_outputs.push_back(tensor_named(output.name));
    }
    return std::move(result_);
  }

 private:
  /// A graph that is being described.
  struct Scope {
    const onnx::EditableGraph& graph;
    size_t index;
    OnnxConstants constants;
    std::map<std::string, std::vector<int>> readers;
    std::set<size_t> bias_nodes;
  };

  int tensor_named(const std::string& name) {
    std::vector<std::string>& tensors = result_.network.tensors;
    const auto [entry, is_new] = tensor_indices_.emplace(name, static_cast<int>(tensors.size()));
    if (is_new) tensors.push_back(name);
    return entry->second;
  }

  std::vector<int> tensors_among(std::span<const std::string> names, const Scope& scope) {
    std::vector<int> tensors;
    for (const std::string& name : names) {
      if (scope.index == 0 && !name.empty() && !scope.constants.contains(name))
        tensors.push_back(tensor_named(name));
    }
    return tensors;
  }

  void add_graph(const onnx::EditableGraph& graph, const OnnxConstants& outer,
                 const std::vector<std::string>& fed) {
    Scope scope{graph, graph_indices_.at(&graph), constants_of(form_, graph, outer, fed),
                readers_in(graph)};
    for (size_t i = 0; i < graph.nodes.size(); ++i) {
      const onnx::EditableNode& node = graph.nodes[i];
      result_.network.has_quantised_tensors |=
          node.type.find("uantize") != std::string::npos || node.type.starts_with("QLinear") ||
          node.type.ends_with("Integer") || node.type == "MatMulNBits";
      if (!scope.bias_nodes.contains(i) && !node.outputs.empty() &&
          !scope.constants.contains(node.outputs[0])) {
        add_node(scope, i);
      }
      for (const onnx::EditableAttribute& attribute : node.attributes) {
        for (const onnx::EditableGraph& inner : attribute.graphs) {
          std::vector<std::string> inputs;
          for (const onnx::EditableValue& input : inner.inputs) inputs.push_back(input.name);
          add_graph(inner, scope.constants, inputs);
        }
      }
    }
  }

  void add_node(Scope& scope, size_t index) {
    const onnx::EditableNode& node = scope.graph.nodes[index];
    if (std::optional<Layer> layer = onnx_contraction_of(node, scope.constants)) {
      OnnxSite site{scope.index, index};
      if (target_.quantises_activations() && node.type == "MatMul") take_bias(scope, *layer, site);
      if (target_.weight_bits == 16) layer->obstacle.clear();
      return add_layer(scope, std::move(*layer), site, 1);
    }
    // Each of these has its operand, and the axis of that operand's output channels.
    std::vector<std::pair<size_t, int>> stored;
    if (is_any_of(node, {"Gather"}) && node.integer("axis", 0) == 0) stored = {{0, 0}};
    if (is_any_of(node, {"LSTM", "GRU", "RNN"}) && !target_.quantises_activations())
      stored = {{1, 1}, {2, 1}};
    const size_t before = result_.sites.size();
    for (const auto& [operand, axis] : stored) {
      const onnx::EditableTensor* tensor = float_operand(scope.constants, node, operand);
      if (tensor == nullptr || std::ssize(tensor->shape) != axis + 2) continue;
      add_layer(scope, {.role = Role::stores_weights, .weights = weights_from(*tensor, axis)},
                {scope.index, index, operand}, 0);
    }
    if (result_.sites.size() > before) return;
    const auto [role, data_inputs] = onnx_role_of(node, scope.constants);
    add_layer(scope, {.role = role}, {scope.index, index}, data_inputs);
  }

  void take_bias(Scope& scope, Layer& layer, OnnxSite& site) {
    const std::string& output = scope.graph.nodes[site.node].outputs[0];
    const std::vector<int>& readers = scope.readers[output];
    if (readers.size() != 1 || readers[0] < 0 || !layer.obstacle.empty()) return;
    const onnx::EditableNode& add = scope.graph.nodes[readers[0]];
    if (!is_any_of(add, {"Add"})) return;
    const onnx::EditableTensor* bias =
        float_operand(scope.constants, add, add.inputs[0] == output ? 1 : 0);
    if (bias == nullptr || bias->shape.size() != 1) return;
    layer.weights->bias = bias_from(bias, layer.weights->rows());
    if (layer.weights->bias.empty()) return;
    site.bias_node = readers[0];
    scope.bias_nodes.insert(readers[0]);
  }

  /// If `data_inputs` is 0, all that the node reads counts.
  void add_layer(const Scope& scope, Layer layer, const OnnxSite& site, size_t data_inputs) {
    const onnx::EditableNode& node = scope.graph.nodes[site.node];
    layer.name = node.name.empty() ? node.outputs[0] : node.name;
    layer.kind = node.type;
    layer.joins_inputs = node.type == "Concat";
    std::vector<std::string> inputs = names_read_by(node);
    if (data_inputs > 0) inputs.resize(std::min(inputs.size(), data_inputs));
    layer.inputs = tensors_among(inputs, scope);
    layer.outputs =
        tensors_among(scope.graph.nodes[site.bias_node.value_or(site.node)].outputs, scope);
    if (layer.weights) {
      if (layer.is_contraction() && scope.constants.contains(node.inputs[0]))
        layer.obstacle = "both its operands are constant";
      layer.weights->encoding = onnx_encoding_of(node, *layer.weights, target_);
      settle_role(layer, target_, scope.index == 0);
    }
    result_.network.layers.push_back(std::move(layer));
    result_.sites.push_back(site);
  }

  const onnx::EditableModel& form_;
  const Target& target_;
  std::map<const onnx::EditableGraph*, size_t> graph_indices_;
  std::map<std::string, int> tensor_indices_;
  OnnxNetwork result_;
};

}  // namespace

std::optional<Layer> onnx_contraction_of(const onnx::EditableNode& node,
                                         const OnnxConstants& constants) {
  const bool is_convolution = is_any_of(node, {"Conv", "ConvTranspose"});
  const onnx::EditableTensor* tensor = float_operand(constants, node, 1);
  if ((!is_convolution && !is_any_of(node, {"Gemm", "MatMul"})) || tensor == nullptr ||
      tensor->shape.size() < 2 || tensor->data.size() == 0 || node.outputs.size() != 1) {
    return {};
  }
  const bool starts_with_outputs = node.type == "Conv" || node.integer("transB", 0) != 0;
  Layer layer{.role = is_convolution ? Role::convolution : Role::matmul,
              .weights = weights_from(*tensor, starts_with_outputs ? 0 : 1)};
  Weights& weights = *layer.weights;
  if (node.type != "ConvTranspose") weights.input_axis = 1 - weights.output_axis;
  weights.groups = node.integer("group", 1);
  weights.has_channels_first = is_convolution;
  if (has_input(node, 2)) {
    weights.bias = bias_from(float_operand(constants, node, 2), weights.rows());
  } else if (node.type != "MatMul") {
    weights.bias.resize(weights.rows());
  }

  if (weights.groups < 1 ||
      (node.type == "Conv" ? weights.rows() % weights.groups != 0 : weights.groups != 1)) {
    layer.obstacle = "its groups leave no axis with a scale for each output channel";
  } else if (!is_convolution && weights.shape.size() != 2) {
    layer.obstacle = "its weights aren't a matrix";
  } else if (has_input(node, 2) && weights.bias.empty()) {
    layer.obstacle = "its bias isn't a finite constant with a number for each channel";
  } else if (node.integer("transA", 0) != 0 || node.real("alpha", 1) != 1 ||
             (has_input(node, 2) && node.real("beta", 1) != 1)) {
    layer.obstacle = "it has transA, alpha or beta";
  }
  return layer;
}

OnnxNetwork describe_onnx(onnx::EditableModel& form, const Target& target,
                          const std::vector<std::string>& fed) {
  return OnnxDescriber(form, target).describe(fed);
}

}  // namespace falconet::quantiser
