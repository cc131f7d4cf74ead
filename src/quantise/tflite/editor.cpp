// Writes quantised TFLite files, in the forms that LiteRT's own converter gives them.

#include <algorithm>
#include <set>
#include <utility>

#include "quantise/file_editor.hpp"
#include "quantise/tflite/layers.hpp"
#include "runtime/files/editing.hpp"

namespace falconet::quantiser {
namespace {

using tflite::EditableOperator;
using tflite::EditableSubgraph;
using tflite::EditableTensor;
using tflite::TypeCode;

/// The member of BuiltinOptions that MUL takes.
constexpr int multiply_options = 21;

tflite::EditableQuantisation quantisation_for(const Scale& scale, TypeCode type) {
  return {{scale.step}, {scale.zero_point - (type == TypeCode::int8 ? 128 : 0)}};
}

tflite::EditableQuantisation quantisation_for(const std::vector<float>& scales, int axis) {
  return {scales, std::vector<int64_t>(scales.size()), axis};
}

/// The operator's version for int8 weights and float activations, or 0 if it has no such kernel.
int dynamic_range_version(const Layer& layer) {
  if (layer.kind == "CONV_2D" && layer.weights->groups == 1) return 5;
  if (layer.kind == "DEPTHWISE_CONV_2D") return 6;
  return layer.kind == "FULLY_CONNECTED" ? 12 : 0;
}

/// Rewrites one subgraph. The file's float tensors stay, and each gets an int8 copy if it needs
/// one. Those that end up unused are removed later.
class SubgraphWriter {
 public:
  SubgraphWriter(tflite::EditableModel& form, int index, const TfliteNetwork& described,
                 const Parameters& parameters)
      : form_(form),
        index_(index),
        graph_(form.subgraphs[index]),
        described_(described),
        parameters_(parameters) {
    for (const EditableTensor& tensor : graph_.tensors) names_.insert(tensor.name);
  }

  void write(std::optional<DType> ports) {
    const bool has_ports = index_ == described_.main && parameters_.has_8_bit_ports;
    const TypeCode port_type = ports == DType::uint8 ? TypeCode::uint8 : TypeCode::int8;
    const std::vector<EditableOperator> old = std::exchange(graph_.operators, {});
    std::multimap<size_t, size_t> layers_by_operator;
    for (size_t i = 0; i < described_.sites.size(); ++i) {
      if (described_.sites[i].subgraph == index_)
        layers_by_operator.emplace(described_.sites[i].op, i);
    }

    if (has_ports) quantise_inputs(port_type);
    for (size_t i = 0; i < old.size(); ++i) {
      EditableOperator op = old[i];
      for (auto [entry, end] = layers_by_operator.equal_range(i); entry != end; ++entry)
        rewrite(entry->second, op);
      for (const int input : op.inputs) provide_float(input);
      graph_.operators.push_back(std::move(op));
    }
    if (has_ports) quantise_outputs(port_type);
    for (const int output : graph_.outputs) provide_float(output);
    // A layer goes by its result's name, so that stays with the tensor that is left.
    for (const auto& [tensor, copy] : only_in_8_bits_) {
      if (!replaced_ports_.contains(tensor)) swap_names(tensor, copy);
    }
  }

 private:
  void swap_names(int a, int b) { std::swap(graph_.tensors[a].name, graph_.tensors[b].name); }

  /// Adds a tensor with the shape of another, and with a name that is made from that one's.
  int add_like(int other, std::string_view suffix, TypeCode type,
               tflite::EditableQuantisation quantisation = {}, Bytes data = {}) {
    const EditableTensor& like = graph_.tensors[other];
    std::string name = like.name + std::string(suffix);
    while (!names_.insert(name).second) name += '_';
    return graph_.add({.name = std::move(name),
                       .type = type,
                       .shape = like.shape,
                       .shape_signature = like.shape_signature,
                       .data = std::move(data),
                       .quantisation = std::move(quantisation),
                       .rest = like.rest});
  }

  /// Adds a constant of another shape than the tensor that it is named after.
  int add_constant(int named_after, std::string_view suffix, TypeCode type, Shape shape, Bytes data,
                   tflite::EditableQuantisation quantisation = {}) {
    const int tensor =
        add_like(named_after, suffix, type, std::move(quantisation), std::move(data));
    graph_.tensors[tensor].shape = std::move(shape);
    graph_.tensors[tensor].shape_signature.clear();
    return tensor;
  }

  int add_8_bit(int like, const Scale& scale, TypeCode type = TypeCode::int8) {
    return add_like(like, type == TypeCode::int8 ? "_int8" : "_uint8", type,
                    quantisation_for(scale, type));
  }

  int add_conversion(int code, int version, int input, int output) {
    graph_.operators.push_back(
        {.code = code, .version = version, .inputs = {input}, .outputs = {output}});
    return output;
  }

  /// If the tensor has been written only in 8 bits, dequantises that.
  void provide_float(int tensor) {
    if (const auto copy = only_in_8_bits_.extract(tensor))
      add_conversion(dequantise_code, 2, copy.mapped(), tensor);
  }

  int smoothed(int tensor) {
    const auto found = parameters_.smoothing.find(tensor);
    if (found == parameters_.smoothing.end()) return tensor;
    const int factors = add_constant(tensor, "_smoothing", TypeCode::float32,
                                     {std::ssize(found->second)}, bytes_of(found->second));
    const int result = add_like(tensor, "_smoothed", TypeCode::float32);
    graph_.operators.push_back({.code = multiply_code,
                                .inputs = {tensor, factors},
                                .outputs = {result},
                                .options_type = multiply_options});
    return result;
  }

  /// The int8 copy of an activation, in its own scale or else in `wanted`.
  int in_8_bits(int tensor, std::optional<Scale> wanted = {}) {
    const Scale& scale = parameters_.scales.at(tensor);
    if (!copies_.contains(tensor)) {
      const int source = smoothed(tensor);
      copies_[tensor] = add_conversion(quantise_code, 1, source, add_8_bit(tensor, scale));
    }
    if (!wanted || *wanted == scale) return copies_[tensor];
    return add_conversion(quantise_code, 1, copies_[tensor], add_8_bit(tensor, *wanted));
  }

  int constant_in_8_bits(int tensor, std::optional<Scale> wanted) {
    const std::vector<float> values = floats_of(described_.constants.at(tensor), DType::float32);
    Range range;
    for (const float value : values) range.include({value, value});
    const Scale scale = wanted.value_or(Scale::spanning(range));
    std::vector<int8_t> codes;
    for (const float value : values)
      codes.push_back(static_cast<int8_t>(scale.code_of(value) - 128));
    return add_like(tensor, "_int8", TypeCode::int8, quantisation_for(scale, TypeCode::int8),
                    bytes_of(codes));
  }

  int add_int8_weights(int tensor, const Weights& weights, const EncodedWeights& encoded) {
    return add_like(tensor, "_int8", TypeCode::int8,
                    quantisation_for(encoded.scales, weights.output_axis), encoded.codes);
  }

  int add_int4_weights(int tensor, const Weights& weights, const EncodedWeights& encoded) {
    // Flipping each code's top bit makes it signed.
    const Bytes codes = Bytes::allocate(encoded.codes.size());
    std::ranges::transform(encoded.codes.span(), codes.data(),
                           [](std::byte pair) { return pair ^ std::byte{0x88}; });
    const int64_t block = weights.encoding.block;
    const int scales = add_constant(tensor, "_scales", TypeCode::float16,
                                    {weights.rows(), weights.row_length() / block},
                                    stored_as(DType::float16, encoded.scales));
    const tflite::EditableQuantisation::Blocks blocks{.scales = scales,
                                                      .block_size = static_cast<int>(block)};
    return add_like(tensor, "_int4", TypeCode::int4, {.blocks = blocks}, codes);
  }

  void store_weights(const Layer& layer, const EncodedWeights& encoded, const TfliteSite& site,
                     EditableOperator& op) {
    const Weights& weights = *layer.weights;
    const size_t position = site.weights;
    const int tensor = op.inputs[position], bits = weights.encoding.bits;
    const int stored = bits == 16
                           ? add_like(tensor, "_float16", TypeCode::float16, {}, encoded.codes)
                       : bits == 4 ? add_int4_weights(tensor, weights, encoded)
                                   : add_int8_weights(tensor, weights, encoded);
    if (const int version = bits == 16 ? 0 : dynamic_range_version(layer)) {
      op.inputs[position] = stored;
      op.version = std::max(op.version, version);
      // XNNPACK refuses a bias that is expanded from float16 here.
      if (*site.bias < op.inputs.size() && op.inputs[*site.bias] >= 0 && !weights.bias.empty()) {
        int& bias = op.inputs[*site.bias];
        if (graph_.tensors[bias].data.size() == 0)
          bias = add_like(bias, "_float32", TypeCode::float32, {}, bytes_of(weights.bias));
      }
      // FullyConnectedOptions.asymmetric_quantize_inputs, which suits the results of a ReLU.
      if (layer.kind == "FULLY_CONNECTED" && op.options_type != 0) op.options.set<uint8_t>(3, 1);
      return;
    }
    op.inputs[position] = add_conversion(dequantise_code, bits == 16 ? 3 : 5, stored,
                                         add_like(tensor, "_dequantized", TypeCode::float32));
  }

  void quantise_contraction(const Layer& layer, const QuantisedLayer& quantised,
                            const TfliteSite& site, EditableOperator& op) {
    const int weights = op.inputs[site.weights];
    op.inputs[site.weights] = add_int8_weights(weights, *layer.weights, *quantised.weights);
    if (quantised.bias.empty()) return;
    op.inputs.resize(std::max(op.inputs.size(), *site.bias + 1));
    int& bias = op.inputs[*site.bias];
    bias = add_constant(bias >= 0 ? bias : weights, bias >= 0 ? "_int32" : "_bias", TypeCode::int32,
                        {layer.weights->rows()}, bytes_of(quantised.bias_codes),
                        quantisation_for(quantised.bias_scales, 0));
    // The version of TRANSPOSE_CONV that has a bias.
    op.version = std::max(op.version, 3);
  }

  void rewrite(size_t index, EditableOperator& op) {
    const Layer& layer = described_.network.layers[index];
    const TfliteSite& site = described_.sites[index];
    const QuantisedLayer& quantised = parameters_.layers[index];
    const bool takes_any_type = layer.role == Role::reads_shape || layer.role == Role::quantises;
    if (takes_any_type && only_in_8_bits_.contains(op.inputs[0]))
      op.inputs[0] = copies_[op.inputs[0]];
    if (layer.role == Role::dequantises) {
      const int source = op.inputs[0], output = op.outputs[0];
      copies_[output] =
          graph_.tensors[source].type == TypeCode::int8
              ? source
              : add_conversion(quantise_code, 1, source, add_8_bit(output, *layer.fixed_scale));
    }
    if (!parameters_.selection.computes_in_8_bits[index]) {
      if (quantised.weights) store_weights(layer, *quantised.weights, site, op);
      return;
    }

    std::optional<Scale> shared;
    if (layer.role == Role::keeps_scale) shared = parameters_.scales.at(layer.outputs[0]);
    for (const size_t position : site.data) {
      int& input = op.inputs[position];
      input = described_.constants.contains(input) ? constant_in_8_bits(input, shared)
                                                   : in_8_bits(input, shared);
    }
    if (layer.is_contraction()) quantise_contraction(layer, quantised, site, op);
    for (int& output : op.outputs) {
      const int copy = add_8_bit(output, parameters_.scales.at(output));
      output = only_in_8_bits_[output] = copies_[output] = copy;
    }
    op.version = std::max(op.version, site.version);
  }

  void replace_port(int tensor, int port) {
    form_.replace_port(index_, tensor, port);
    swap_names(tensor, port);
    replaced_ports_.insert(tensor);
  }

  void quantise_inputs(TypeCode type) {
    for (const int input : described_.network.float_inputs) {
      const Scale& scale = parameters_.scales.at(input);
      const int port = add_8_bit(input, scale, type);
      only_in_8_bits_[input] = copies_[input] =
          type == TypeCode::int8 ? port
                                 : add_conversion(quantise_code, 1, port, add_8_bit(input, scale));
      replace_port(input, port);
    }
  }

  void quantise_outputs(TypeCode type) {
    for (const int output : described_.network.float_outputs) {
      if (replaced_ports_.contains(output)) continue;
      int port = in_8_bits(output);
      if (type != TypeCode::int8) {
        port = add_conversion(quantise_code, 1, port,
                              add_8_bit(output, parameters_.scales.at(output), type));
      }
      replace_port(output, port);
    }
  }

  tflite::EditableModel& form_;
  int index_;
  EditableSubgraph& graph_;
  const TfliteNetwork& described_;
  const Parameters& parameters_;
  std::set<std::string> names_;
  /// From a float tensor to its int8 copy: all of them, and those whose float isn't written yet.
  std::map<int, int> copies_;
  std::map<int, int> only_in_8_bits_;
  std::set<int> replaced_ports_;
};

class TfliteEditor final : public FileEditor {
 public:
  TfliteEditor(const Model& model, const Target& target)
      : original_(model),
        ports_(target.ports),
        form_(editable_tflite(model)),
        described_(describe_tflite(form_, form_.subgraph_of(model.signature()), target)) {}

  const Network& network() const override { return described_.network; }

  Model exposing(const std::vector<int>& tensors) const override {
    tflite::EditableModel form = form_;
    form.subgraphs[described_.main].outputs = tensors;
    for (tflite::EditableSignature& signature : form.signatures) {
      if (signature.subgraph == described_.main) signature.outputs.clear();
    }
    return model_from(form, original_);
  }

  Model quantised(const Parameters& parameters) const override {
    tflite::EditableModel form = form_;
    for (int i = 0; i < std::ssize(form.subgraphs); ++i) {
      SubgraphWriter(form, i, described_, parameters).write(ports_);
      form.remove_unused_operators(i);
    }
    form.remove_unused_tensors();
    return model_from(form, original_);
  }

 private:
  Model original_;
  std::optional<DType> ports_;
  tflite::EditableModel form_;
  TfliteNetwork described_;
};

}  // namespace

std::unique_ptr<FileEditor> make_tflite_editor(const Model& model, const Target& target) {
  return std::make_unique<TfliteEditor>(model, target);
}

}  // namespace falconet::quantiser
