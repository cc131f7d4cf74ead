#include "quantise/tflite/layers.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "formats/tflite/schema.hpp"
#include "quantise/file_editor.hpp"

namespace falconet::quantiser {
namespace {

using tflite::EditableOperator;
using tflite::EditableSubgraph;
using tflite::EditableTensor;
using tflite::TypeCode;

/// An operator without weights for which LiteRT has an int8 kernel.
struct Int8Operator {
  std::string_view kind;
  Role role;
  int version = 2;
  /// How many inputs are data, from the input `first` on. 0 means all.
  size_t data = 1;
  size_t first = 0;
  std::optional<Scale> fixed_scale;
};

constexpr Scale probability_scale{1.F / 256, 0};

constexpr auto int8_operators = std::to_array<Int8Operator>({
    {"ADD", Role::rescales, 2, 2},
    {"AVERAGE_POOL_2D", Role::keeps_scale},
    {"BATCH_MATMUL", Role::rescales, 2, 2},
    {"BATCH_TO_SPACE_ND", Role::keeps_scale},
    {"CONCATENATION", Role::keeps_scale, 2, 0},
    {"DEPTH_TO_SPACE", Role::keeps_scale},
    {"EXPAND_DIMS", Role::keeps_scale, 1},
    {"GELU", Role::rescales},
    {"HARD_SWISH", Role::rescales, 1},
    {"LEAKY_RELU", Role::rescales},
    {"LOGISTIC", Role::rescales, 2, 1, 0, probability_scale},
    {"MAX_POOL_2D", Role::keeps_scale},
    {"MEAN", Role::rescales},
    {"MIRROR_PAD", Role::keeps_scale},
    {"MUL", Role::rescales, 2, 2},
    {"PACK", Role::keeps_scale, 2, 0},
    {"PAD", Role::keeps_scale},
    {"PRELU", Role::rescales, 1, 2},
    {"REDUCE_MAX", Role::keeps_scale},
    {"RELU", Role::clamps},
    {"RELU6", Role::clamps},
    {"RELU_N1_TO_1", Role::clamps, 1},
    {"RESHAPE", Role::keeps_scale, 1},
    {"RESIZE_BILINEAR", Role::keeps_scale},
    {"RESIZE_NEAREST_NEIGHBOR", Role::keeps_scale},
    {"SHAPE", Role::reads_shape, 1},
    {"SLICE", Role::keeps_scale},
    {"SOFTMAX", Role::rescales, 2, 1, 0, probability_scale},
    {"SPACE_TO_BATCH_ND", Role::keeps_scale},
    {"SPACE_TO_DEPTH", Role::keeps_scale},
    {"SPLIT", Role::keeps_scale, 2, 1, 1},
    {"SPLIT_V", Role::keeps_scale},
    {"SQUEEZE", Role::keeps_scale, 1},
    {"STRIDED_SLICE", Role::keeps_scale},
    {"SUB", Role::rescales, 2, 2},
    {"TANH", Role::rescales, 2, 1, 0, Scale{1.F / 128, 128}},
    {"TRANSPOSE", Role::keeps_scale},
    {"UNPACK", Role::keeps_scale},
});

/// An operator whose second input is weights, and which has an int8 kernel.
struct Int8Contraction {
  std::string_view kind;
  size_t rank;
  int output_axis;
  std::optional<int> input_axis;
  size_t data;
  size_t bias;
  int version;
};

constexpr auto int8_contractions = std::to_array<Int8Contraction>({
    {"CONV_2D", 4, 0, 3, 0, 2, 3},
    {"DEPTHWISE_CONV_2D", 4, 3, 0, 0, 2, 3},
    {"FULLY_CONNECTED", 2, 0, 1, 0, 2, 4},
    {"TRANSPOSE_CONV", 4, 0, std::nullopt, 2, 3, 2},
});

int operand_of(const EditableOperator& op, size_t position) {
  return position < op.inputs.size() ? op.inputs[position] : tflite::no_tensor;
}

bool is_constant(const EditableTensor& tensor) {
  return tensor.data.size() > 0 && !tensor.is_variable;
}

/// The subgraph's float32 constants, by tensor. With `expands_int8`, they include the values of
/// int8 weights that float activations are multiplied by.
std::map<int, Bytes> float_constants_of(const EditableSubgraph& graph, bool expands_int8) {
  std::map<int, Bytes> constants;
  std::vector<bool> is_known;
  for (const EditableTensor& tensor : graph.tensors) {
    if (is_constant(tensor) && tensor.type == TypeCode::float32 && !tensor.sparsity)
      constants[static_cast<int>(is_known.size())] = tensor.data;
    is_known.push_back(is_constant(tensor));
  }

  // A model of just the operators that expand constants lets the importer do that work.
  tflite::EditableModel part{{{.tensors = graph.tensors}}};
  EditableSubgraph& expanding = part.subgraphs[0];
  std::vector<int> stands_for;
  for (const EditableOperator& op : graph.operators) {
    const std::string kind = kind_of(op);
    const int first = operand_of(op, 0), second = operand_of(op, 1);
    const auto contraction = std::ranges::find(int8_contractions, kind, &Int8Contraction::kind);
    if ((kind == "DEQUANTIZE" || kind == "DENSIFY") && first >= 0 && is_known[first] &&
        op.outputs.size() == 1) {
      const TypeCode stored = graph.tensors[first].type;
      if (stored != TypeCode::float32 && stored != TypeCode::float16 && !expands_int8) continue;
      is_known[op.outputs[0]] = true;
      expanding.operators.push_back(op);
      if (graph.tensors[op.outputs[0]].type != TypeCode::float32) continue;
      expanding.outputs.push_back(op.outputs[0]);
      stands_for.push_back(op.outputs[0]);
    } else if (contraction != int8_contractions.end() && second >= 0 && is_known[second] &&
               !constants.contains(second) && !op.outputs.empty() &&
               graph.tensors[op.outputs[0]].type == TypeCode::float32 &&
               is_constant(graph.tensors[second]) &&
               (expands_int8 || graph.tensors[second].sparsity)) {
      const int expanded = expanding.add({.shape = graph.tensors[second].shape});
      expanding.operators.push_back(
          {.code = dequantise_code, .inputs = {second}, .outputs = {expanded}});
      expanding.outputs.push_back(expanded);
      stands_for.push_back(second);
    }
  }
  if (stands_for.empty()) return constants;
  part.remove_unused_tensors();
  part.rest.set<uint32_t>(tflite::field::model::version, 3);
  const std::vector<Tensor> values = constant_outputs_of(part.write());
  for (size_t i = 0; i < values.size(); ++i) constants[stands_for[i]] = shared_bytes_of(values[i]);
  return constants;
}

/// LiteRT has blocks only for 4-bit matrices, and only in multiples of 32 that divide a row. It
/// also needs four rows.
Encoding tflite_encoding_of(const Layer& layer, const Target& target) {
  if (target.weight_bits == 16) return {.bits = 16};
  const int64_t block = std::max<int64_t>(target.block_size, 32);
  if (target.weight_bits != 4 || layer.kind != "FULLY_CONNECTED" ||
      layer.weights->row_length() % block != 0 || layer.weights->rows() < 4) {
    return {};
  }
  return {.bits = 4, .block = block, .has_narrow_scales = true};
}

class SubgraphDescriber {
 public:
  SubgraphDescriber(const EditableSubgraph& graph, int index, const Target& target,
                    TfliteNetwork& result)
      : graph_(graph),
        index_(index),
        is_main_(index == result.main),
        target_(target),
        result_(result),
        constants_(float_constants_of(graph, target.quantises_activations())) {}

  void describe() {
    for (size_t i = 0; i < graph_.operators.size(); ++i) {
      const EditableOperator& op = graph_.operators[i];
      if (op.outputs.size() == 1 && constants_.contains(op.outputs[0])) continue;
      const std::string kind = kind_of(op);
      const TfliteSite site{index_, i};
      if (!add_contraction(kind, site) && !add_stored_weights(kind, site) &&
          !add_border(kind, site))
        add_other(kind, site);
    }
    for (const EditableTensor& tensor : graph_.tensors) {
      result_.network.has_quantised_tensors |=
          tensor.type != TypeCode::float32 &&
          (!tensor.quantisation.scales.empty() || tensor.quantisation.blocks);
    }
    if (!is_main_) return;
    Network& network = result_.network;
    for (const EditableTensor& tensor : graph_.tensors) network.tensors.push_back(tensor.name);
    const auto is_float = [&](int tensor) { return is_float_activation(tensor); };
    std::ranges::copy_if(graph_.inputs, std::back_inserter(network.float_inputs), is_float);
    std::ranges::copy_if(graph_.outputs, std::back_inserter(network.float_outputs), is_float);
    result_.constants = std::move(constants_);
  }

 private:
  bool is_float_activation(int tensor) const {
    return tensor >= 0 && graph_.tensors[tensor].type == TypeCode::float32 &&
           !graph_.tensors[tensor].is_variable && !constants_.contains(tensor);
  }

  bool is_finite_constant(int tensor) const {
    return constants_.contains(tensor) &&
           std::ranges::all_of(floats_of(constants_.at(tensor), DType::float32),
                               [](float value) { return std::isfinite(value); });
  }

  /// Empty unless the tensor is a float constant with that axis.
  std::optional<Weights> weights_in(int tensor, int output_axis) const {
    if (!constants_.contains(tensor)) return {};
    Weights weights{.data = constants_.at(tensor), .shape = graph_.tensors[tensor].shape};
    const int rank = static_cast<int>(weights.shape.size());
    weights.output_axis = output_axis < 0 ? output_axis + rank : output_axis;
    if (rank < 2 || weights.output_axis >= rank || weights.size() <= 0 ||
        weights.data.size() < weights.size() * sizeof(float)) {
      return {};
    }
    return weights;
  }

  bool add_contraction(const std::string& kind, TfliteSite site) {
    const EditableOperator& op = graph_.operators[site.op];
    const auto found = std::ranges::find(int8_contractions, kind, &Int8Contraction::kind);
    if (found == int8_contractions.end()) return false;
    Layer layer{.role = kind == "FULLY_CONNECTED" ? Role::matmul : Role::convolution,
                .weights = weights_in(operand_of(op, 1), found->output_axis)};
    const int input = operand_of(op, found->data), bias = operand_of(op, found->bias);
    if (!layer.weights || layer.weights->shape.size() != found->rank || op.outputs.size() != 1 ||
        !is_float_activation(input) || !is_float_activation(op.outputs[0])) {
      return false;
    }
    Weights& weights = *layer.weights;
    weights.input_axis = found->input_axis;
    if (layer.role == Role::convolution && weights.input_axis) {
      // Without a declared count of channels, the groups are unknown and the bias goes uncorrected.
      const Shape& shape = graph_.tensors[input].shape;
      weights.groups = shape.size() == 4 ? shape[3] / weights.shape[*weights.input_axis] : 0;
      if (weights.groups < 1 || weights.rows() % weights.groups != 0) weights.input_axis.reset();
    }
    if (is_finite_constant(bias)) weights.bias = floats_of(constants_.at(bias), DType::float32);
    if (bias < 0 && weights.input_axis) weights.bias.resize(weights.rows());
    if (target_.quantises_activations() && bias >= 0 && std::ssize(weights.bias) != weights.rows())
      layer.obstacle = "its bias isn't a finite constant with a number for each channel";
    site.data = {found->data};
    site.bias = found->bias;
    site.version = found->version;
    add_layer(kind, std::move(layer), site);
    return true;
  }

  bool add_stored_weights(const std::string& kind, TfliteSite site) {
    const EditableOperator& op = graph_.operators[site.op];
    // Each of these has its operand, and the axis of that operand's output channels.
    std::vector<std::pair<size_t, int>> stored;
    if (kind == "GATHER") stored = {{0, 0}};
    if (kind == "EMBEDDING_LOOKUP") stored = {{1, 0}};
    if (kind == "BATCH_MATMUL") stored = {{1, op.options.scalar<uint8_t>(1) != 0 ? -2 : -1}};
    if (!target_.quantises_activations()) {
      if (kind == "CONV_3D") stored = {{1, -1}};
      // Of a recurrent layer's operands, only the weights are constant matrices.
      const bool is_recurrent = kind.ends_with("LSTM") || kind.ends_with("RNN");
      for (size_t i = 1; is_recurrent && i < op.inputs.size(); ++i) stored.emplace_back(i, 0);
    }
    const size_t before = result_.sites.size();
    for (const auto& [operand, axis] : stored) {
      site.weights = operand;
      if (std::optional<Weights> weights = weights_in(operand_of(op, operand), axis))
        add_layer(kind, {.role = Role::stores_weights, .weights = std::move(weights)}, site);
    }
    return result_.sites.size() > before;
  }

  bool add_border(const std::string& kind, const TfliteSite& site) {
    const EditableOperator& op = graph_.operators[site.op];
    const bool dequantises = kind == "DEQUANTIZE";
    if ((!dequantises && kind != "QUANTIZE") || !is_main_ || !target_.quantises_activations() ||
        op.inputs.size() != 1 || op.outputs.size() != 1 ||
        !is_float_activation(dequantises ? op.outputs[0] : op.inputs[0])) {
      return false;
    }
    const std::optional<Scale> scale = scale_in(dequantises ? op.inputs[0] : op.outputs[0]);
    if (!scale) return false;
    add_layer(kind,
              {.role = dequantises ? Role::dequantises : Role::quantises, .fixed_scale = scale},
              site);
    return true;
  }

  /// Empty unless the tensor is 8-bit with one scale.
  std::optional<Scale> scale_in(int index) const {
    if (index < 0) return {};
    const EditableTensor& tensor = graph_.tensors[index];
    const tflite::EditableQuantisation& given = tensor.quantisation;
    if ((tensor.type != TypeCode::int8 && tensor.type != TypeCode::uint8) ||
        given.scales.size() != 1 || given.zero_points.size() != 1 || !(given.scales[0] > 0)) {
      return {};
    }
    const int offset = tensor.type == TypeCode::int8 ? 128 : 0;
    return Scale{given.scales[0], static_cast<int>(given.zero_points[0]) + offset};
  }

  void add_other(const std::string& kind, TfliteSite site) {
    const EditableOperator& op = graph_.operators[site.op];
    const auto found = std::ranges::find(int8_operators, kind, &Int8Operator::kind);
    const auto is_8_bit = [&](int tensor) { return scale_in(tensor).has_value(); };
    // Attention loses much in 8 bits, so it is quantised only for a model without any float.
    const bool is_avoided = (kind == "SOFTMAX" || kind == "BATCH_MATMUL") &&
                            !target_.has_8_bit_ports() &&
                            std::ranges::none_of(graph_.outputs, is_8_bit);
    if (found == int8_operators.end() || is_avoided) return add_layer(kind, {}, site);
    std::vector<size_t> data(found->data > 0 ? found->data : op.inputs.size());
    std::iota(data.begin(), data.end(), found->first);
    const auto is_usable = [&](size_t position) {
      const int tensor = operand_of(op, position);
      return is_float_activation(tensor) || is_finite_constant(tensor);
    };
    const auto is_float = [&](int tensor) { return is_float_activation(tensor); };
    const bool has_float_outputs = !op.outputs.empty() && std::ranges::all_of(op.outputs, is_float);
    if (!std::ranges::all_of(data, is_usable) ||
        (found->role != Role::reads_shape && !has_float_outputs)) {
      return add_layer(kind, {}, site);
    }
    site.data = std::move(data);
    site.version = found->version;
    add_layer(
        kind,
        {.role = found->role, .joins_inputs = found->data == 0, .fixed_scale = found->fixed_scale},
        site);
  }

  void add_layer(const std::string& kind, Layer layer, const TfliteSite& site) {
    const EditableOperator& op = graph_.operators[site.op];
    layer.kind = kind;
    layer.name = op.outputs.empty() ? kind : graph_.tensors[op.outputs[0]].name;
    for (size_t i = 0; is_main_ && i < op.inputs.size(); ++i) {
      const bool is_data = site.data.empty() || std::ranges::count(site.data, i) > 0;
      if (is_data && is_float_activation(op.inputs[i])) layer.inputs.push_back(op.inputs[i]);
    }
    if (is_main_) layer.outputs = op.outputs;
    if (layer.weights) {
      layer.weights->encoding = tflite_encoding_of(layer, target_);
      settle_role(layer, target_, is_main_);
      const int weights = op.inputs[site.weights];
      if (target_.weight_bits == 16 && !is_constant(graph_.tensors[weights])) {
        layer.role = Role::none;
        layer.obstacle = "its weights are fp16 or sparse already";
      }
    }
    result_.network.layers.push_back(std::move(layer));
    result_.sites.push_back(site);
  }

  const EditableSubgraph& graph_;
  int index_;
  bool is_main_;
  const Target& target_;
  TfliteNetwork& result_;
  std::map<int, Bytes> constants_;
};

}  // namespace

TfliteNetwork describe_tflite(const tflite::EditableModel& form, int main, const Target& target) {
  TfliteNetwork result{.main = main};
  for (int i = 0; i < std::ssize(form.subgraphs); ++i)
    SubgraphDescriber(form.subgraphs[i], i, target, result).describe();
  return result;
}

}  // namespace falconet::quantiser
