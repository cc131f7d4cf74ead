#include "quantise/onnx/writer.hpp"

#include <algorithm>
#include <utility>

#include "base/digest.hpp"
#include "formats/onnx/annotations.hpp"

namespace falconet::quantiser {
namespace {

using onnx::EditableAttribute;
using onnx::EditableNode;
using onnx::TypeCode;
using OnnxNodes = std::vector<EditableNode>;

constexpr const char* microsoft_domain = "com.microsoft";

TypeCode code_of_float(DType dtype) {
  return dtype == DType::float16 ? TypeCode::float16 : TypeCode::float32;
}

EditableAttribute cast_target(DType dtype) {
  return EditableAttribute::of_integer("to", static_cast<int64_t>(code_of_float(dtype)));
}

/// Two to a byte, with each row starting in a new one.
std::vector<uint8_t> packed_zero_points(const std::vector<uint8_t>& zero_points, int64_t rows) {
  const int64_t blocks = std::ssize(zero_points) / rows, row_bytes = (blocks + 1) / 2;
  std::vector<uint8_t> packed(rows * row_bytes);
  for (int64_t i = 0; i < rows * blocks; ++i) {
    const int64_t column = i % blocks;
    packed[i / blocks * row_bytes + column / 2] |= zero_points[i] << (column % 2 * 4);
  }
  return packed;
}

class OnnxWriter {
 public:
  OnnxWriter(onnx::EditableModel& form, const OnnxNetwork& described, const Parameters& parameters,
             std::optional<DType> ports)
      : form_(form),
        network_(described.network),
        sites_(described.sites),
        parameters_(parameters),
        // On x86, ONNX Runtime has 8-bit kernels only for uint8 activations, and can't always
        // convert int8 ones.
        activation_type_(ports == DType::int8 ? TypeCode::int8 : TypeCode::uint8),
        names_(form.graph.names()) {
    form.graph.for_each_graph([&](onnx::EditableGraph& graph) { graphs_.push_back(&graph); });
  }

  void write() {
    for (size_t i = 0; i < sites_.size(); ++i) {
      const Layer& layer = network_.layers[i];
      const bool computes = parameters_.selection.computes_in_8_bits[i];
      if (computes) quantise_activations(layer, sites_[i]);
      if (computes && layer.is_contraction()) {
        quantise_contraction(layer, sites_[i], parameters_.layers[i]);
      } else if (const std::optional<EncodedWeights>& encoded = parameters_.layers[i].weights) {
        store_weights(*layer.weights, *encoded, sites_[i]);
      }
    }
    insert_new_nodes();
    if (parameters_.has_8_bit_ports) quantise_ports();
    form_.graph.remove_unused();
  }

 private:
  /// The nodes that go before and after one of the file's.
  struct Neighbours {
    OnnxNodes before;
    OnnxNodes after;
  };
  /// The names of a tensor's scale and zero point.
  using ScaleNames = std::pair<std::string, std::string>;

  EditableNode& node_at(const OnnxSite& site) { return graphs_[site.graph]->nodes[site.node]; }
  OnnxNodes& before(const OnnxSite& site) { return new_nodes_[site.graph][site.node].before; }

  /// Adds an initialiser, and returns its name.
  std::string add_constant(const std::string& name, TypeCode type, Shape shape, Bytes data) {
    std::string taken = onnx::take_name(names_, name);
    form_.graph.initialisers.push_back({taken, type, std::move(shape), std::move(data)});
    return taken;
  }

  /// The same, but equal contents are stored once, which is how a tied embedding comes to share the
  /// weights of a decoder's last layer. It isn't for a DequantizeLinear: ONNX Runtime's option
  /// `x64quantprecision` fails if two of those read one initialiser.
  std::string add_shared(const std::string& name, TypeCode type, Shape shape, Bytes data) {
    Digest digest;
    digest.mix(static_cast<uint64_t>(type)).mix(std::as_bytes(std::span(shape))).mix(data.span());
    std::string& known = shared_constants_[digest];
    if (known.empty()) known = add_constant(name, type, std::move(shape), std::move(data));
    return known;
  }

  /// Appends a node with one output, and returns that output's name.
  std::string add_node(OnnxNodes& nodes, std::string type, std::vector<std::string> inputs,
                       const std::string& output, std::vector<EditableAttribute> attributes = {}) {
    std::string name = onnx::take_name(names_, output);
    nodes.push_back({std::move(type), std::move(inputs), {name}, "", std::move(attributes)});
    return name;
  }

  const ScaleNames& scale_of(int tensor) {
    ScaleNames& names = scale_names_[tensor];
    if (!names.first.empty()) return names;
    const Scale& scale = parameters_.scales.at(tensor);
    const std::string& name = network_.tensors[tensor];
    const int zero_point = scale.zero_point - (activation_type_ == TypeCode::int8 ? 128 : 0);
    names.first =
        add_constant(name + "_scale", TypeCode::float32, {}, bytes_of(std::vector{scale.step}));
    names.second = add_constant(name + "_zero_point", activation_type_, {},
                                bytes_of(std::vector{static_cast<uint8_t>(zero_point)}));
    return names;
  }

  EditableNode conversion(const char* type, int tensor, std::string input, std::string output) {
    const auto& [scale, zero_point] = scale_of(tensor);
    return {type, {std::move(input), scale, zero_point}, {std::move(output)}};
  }

  void add_pair(OnnxNodes& nodes, int tensor, const std::string& input, const std::string& output) {
    const std::string codes = onnx::take_name(names_, network_.tensors[tensor] + "_quantized");
    nodes.push_back(conversion("QuantizeLinear", tensor, input, codes));
    nodes.push_back(conversion("DequantizeLinear", tensor, codes, output));
  }

  /// The rounded copy of a tensor that is written in float. Float layers go on reading the
  /// original.
  const std::string& rounded_copy_of(int tensor, const OnnxSite& reader) {
    std::string& copy = rounded_copies_[tensor];
    if (!copy.empty()) return copy;
    const std::string& name = network_.tensors[tensor];
    std::string source = name;
    if (const auto found = parameters_.smoothing.find(tensor);
        found != parameters_.smoothing.end()) {
      const std::string factors =
          add_constant(name + "_smoothing", TypeCode::float32, {std::ssize(found->second)},
                       bytes_of(found->second));
      source = add_node(before(reader), "Mul", {name, factors}, name + "_smoothed");
    }
    copy = onnx::take_name(names_, name + "_dequantized");
    add_pair(before(reader), tensor, source, copy);
    return copy;
  }

  void quantise_activations(const Layer& layer, const OnnxSite& site) {
    const Selection& selection = parameters_.selection;
    for (const int input : layer.inputs) {
      if (selection.is_written_in_8_bits[input]) continue;
      const std::string& copy = rounded_copy_of(input, site);
      std::ranges::replace(node_at(site).inputs, network_.tensors[input], copy);
    }
    // Runtimes fuse a clamp into the layer before it only if no pair stands between them.
    const size_t last = site.bias_node.value_or(site.node);
    for (const int output : layer.outputs) {
      if (!selection.is_written_in_8_bits[output] || selection.is_clamped[output]) continue;
      EditableNode& node = form_.graph.nodes[last];
      const std::string& name = network_.tensors[output];
      const std::string exact = onnx::take_name(names_, name + "_float");
      if (node.name.empty()) node.name = node.outputs[0];
      std::ranges::replace(node.outputs, name, exact);
      add_pair(new_nodes_[0][last].after, output, exact, name);
    }
  }

  /// Adds a DequantizeLinear of integers that have a scale for each index along `axis`.
  std::string add_dequantised(const OnnxSite& site, const std::string& name, TypeCode type,
                              const Shape& shape, const Bytes& codes,
                              const std::vector<float>& scales, int axis) {
    const Shape channels{std::ssize(scales)};
    const size_t width = type == TypeCode::int32 ? sizeof(int32_t) : 1;
    return add_node(
        before(site), "DequantizeLinear",
        {add_constant(name + "_quantized", type, shape, codes),
         add_constant(name + "_scale", TypeCode::float32, channels, bytes_of(scales)),
         add_constant(name + "_zero_point", type, channels, Bytes::zeros(scales.size() * width))},
        name + "_dequantized", {EditableAttribute::of_integer("axis", axis)});
  }

  void dequantise_weights(const Weights& weights, const EncodedWeights& encoded,
                          const OnnxSite& site) {
    std::string& name = node_at(site).inputs[site.operand];
    name = add_dequantised(site, name, TypeCode::int8, weights.shape, encoded.codes, encoded.scales,
                           weights.output_axis);
    if (weights.dtype == DType::float16)
      name =
          add_node(before(site), "Cast", {name}, name + "_float16", {cast_target(weights.dtype)});
  }

  void quantise_contraction(const Layer& layer, const OnnxSite& site,
                            const QuantisedLayer& quantised) {
    dequantise_weights(*layer.weights, *quantised.weights, site);
    EditableNode& node = node_at(site);
    const Shape channels{layer.weights->rows()};
    if (site.bias_node) {
      std::vector<std::string>& inputs = form_.graph.nodes[*site.bias_node].inputs;
      std::string& bias = inputs[inputs[0] == node.outputs[0] ? 1 : 0];
      bias =
          add_constant(bias + "_corrected", TypeCode::float32, channels, bytes_of(quantised.bias));
    } else if (!quantised.bias.empty()) {
      if (!has_input(node, 2)) {
        std::erase_if(node.attributes, [](const auto& given) { return given.name == "beta"; });
        node.inputs = {node.inputs[0], node.inputs[1], layer.name + "_bias"};
      }
      node.inputs[2] = add_dequantised(site, node.inputs[2], TypeCode::int32, channels,
                                       bytes_of(quantised.bias_codes), quantised.bias_scales, 0);
    }
  }

  void store_weights(const Weights& weights, const EncodedWeights& encoded, const OnnxSite& site) {
    EditableNode& node = node_at(site);
    std::string& name = node.inputs[site.operand];
    if (weights.encoding.bits == 16) {
      const std::string stored =
          add_shared(name + "_float16", TypeCode::float16, weights.shape, encoded.codes);
      name = add_node(before(site), "Cast", {stored}, name + "_widened",
                      {cast_target(DType::float32)});
    } else if (weights.encoding.block > 0) {
      store_blocks(weights, encoded, site);
    } else if (node.type == "Gather") {
      gather_rows(weights, encoded, site);
    } else {
      dequantise_weights(weights, encoded, site);
    }
  }

  /// Gathers the codes and their scales. A DequantizeLinear before the Gather would make ONNX
  /// Runtime expand the whole table in every run.
  void gather_rows(const Weights& weights, const EncodedWeights& encoded, const OnnxSite& site) {
    EditableNode& node = node_at(site);
    const std::string table = node.inputs[0], output = node.outputs[0];
    const std::string scales =
        add_shared(table + "_scale", code_of_float(weights.dtype), {weights.rows(), 1},
                   stored_as(weights.dtype, encoded.scales));
    node.inputs[0] = add_shared(table + "_quantized", TypeCode::int8, weights.shape, encoded.codes);
    if (node.name.empty()) node.name = output;
    node.outputs[0] = onnx::take_name(names_, output + "_quantized");
    OnnxNodes& after = new_nodes_[site.graph][site.node].after;
    const std::string units =
        add_node(after, "Cast", node.outputs, output + "_units", {cast_target(weights.dtype)});
    const std::string picked =
        add_node(after, "Gather", {scales, node.inputs[1]}, output + "_scale");
    after.push_back({"Mul", {units, picked}, {output}});
  }

  void store_blocks(const Weights& weights, const EncodedWeights& encoded, const OnnxSite& site) {
    EditableNode& node = node_at(site);
    const std::string name = node.inputs[site.operand];
    const Encoding& encoding = weights.encoding;
    const int64_t rows = weights.rows(), blocks = std::ssize(encoded.scales) / rows;
    const std::string codes =
        add_shared(name + "_quantized", TypeCode::uint8,
                   {rows, blocks, encoding.block * encoding.bits / 8}, encoded.codes);
    const std::string scales = add_shared(name + "_scales", code_of_float(weights.dtype),
                                          {rows, blocks}, stored_as(weights.dtype, encoded.scales));
    const std::string zero_points =
        encoding.has_zero_points
            ? add_shared(name + "_zero_points", TypeCode::uint8, {rows, (blocks + 1) / 2},
                         bytes_of(packed_zero_points(encoded.zero_points, rows)))
            : "";

    node.attributes = {EditableAttribute::of_integer("bits", encoding.bits),
                       EditableAttribute::of_integer("block_size", encoding.block)};
    if (node.type == "Gather") {
      const std::string shape =
          add_shared(name + "_shape", TypeCode::int64, {2}, bytes_of(Shape{rows, -1}));
      const std::string table = add_node(before(site), "Reshape", {codes, shape}, name + "_rows");
      node.type = "GatherBlockQuantized";
      node.inputs = {table, node.inputs[1], scales, zero_points};
    } else {
      const std::string bias =
          has_input(node, 2) ? add_shared(node.inputs[2] + "_vector", code_of_float(weights.dtype),
                                          {rows}, stored_as(weights.dtype, weights.bias))
                             : "";
      node.type = "MatMulNBits";
      node.inputs = {node.inputs[0], codes, scales, zero_points, "", bias};
      node.set(EditableAttribute::of_integer("K", weights.row_length()));
      node.set(EditableAttribute::of_integer("N", rows));
      // This level lets a runtime round the activations to 8 bits, and so multiply integers.
      node.set(EditableAttribute::of_integer("accuracy_level", 4));
    }
    while (node.inputs.back().empty()) node.inputs.pop_back();
    node.domain = microsoft_domain;
    form_.opsets.emplace(microsoft_domain, 1);
  }

  /// A graph lies within a node of an earlier one, so the last is rebuilt first.
  void insert_new_nodes() {
    for (size_t index = graphs_.size(); index-- > 0;) {
      OnnxNodes old = std::exchange(graphs_[index]->nodes, {});
      const auto append = std::back_inserter(graphs_[index]->nodes);
      for (size_t i = 0; i < old.size(); ++i) {
        Neighbours& neighbours = new_nodes_[index][i];
        std::ranges::move(neighbours.before, append);
        graphs_[index]->nodes.push_back(std::move(old[i]));
        std::ranges::move(neighbours.after, append);
      }
    }
  }

  /// A port keeps its name, and an annotation says how it is quantised.
  void quantise_ports() {
    onnx::EditableGraph& graph = form_.graph;
    std::set<int> done;
    for (const bool is_input : {true, false}) {
      for (const int tensor : is_input ? network_.float_inputs : network_.float_outputs) {
        const std::string& name = network_.tensors[tensor];
        for (onnx::EditableValue& port : is_input ? graph.inputs : graph.outputs) {
          if (port.name == name) port.type = activation_type_;
        }
        if (!done.insert(tensor).second) continue;
        const std::string real = onnx::take_name(names_, name + "_real");
        rename_within(graph, name, real);
        if (is_input) {
          graph.nodes.insert(graph.nodes.begin(),
                             conversion("DequantizeLinear", tensor, name, real));
        } else {
          graph.nodes.push_back(conversion("QuantizeLinear", tensor, real, name));
        }
        const auto& [scale, zero_point] = scale_of(tensor);
        graph.rest += onnx::quantisation_annotation(name, scale, zero_point);
      }
    }
  }

  onnx::EditableModel& form_;
  const Network& network_;
  const std::vector<OnnxSite>& sites_;
  const Parameters& parameters_;
  TypeCode activation_type_;
  std::set<std::string> names_;
  std::vector<onnx::EditableGraph*> graphs_;
  /// By graph and node. They are inserted last, so that the sites stay valid.
  std::map<size_t, std::map<size_t, Neighbours>> new_nodes_;
  std::map<Digest, std::string> shared_constants_;
  std::map<int, ScaleNames> scale_names_;
  std::map<int, std::string> rounded_copies_;
};

}  // namespace

onnx::EditableModel with_parameters(onnx::EditableModel form, const OnnxNetwork& described,
                                    const Parameters& parameters, std::optional<DType> ports) {
  OnnxWriter(form, described, parameters, ports).write();
  return form;
}

}  // namespace falconet::quantiser
