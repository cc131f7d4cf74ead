// Serialises an OnnxGraph as a ModelProto. The field numbers are those of onnx.proto.

#include <protozero/pbf_writer.hpp>
#include <set>

#include "formats/onnx/export/phases.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::onnx::writer {
namespace {

using Message = protozero::pbf_writer;

/// Raise it when the meaning of the metadata changes.
constexpr const char* format_version = "1";

/// Protobuf's limit of 2 GiB, less 64 MiB for the nodes.
constexpr size_t most_weight_bytes = (size_t{1} << 31) - (size_t{1} << 26);

/// `write_graph` ends each graph output with an Identity. This removes it where the node before it
/// can take the output's name instead.
void drop_identities(OnnxGraph& graph) {
  std::set<std::string> computed;
  std::map<std::string, std::string> renamed;
  std::erase_if(graph.nodes, [&](const OnnxNode& node) {
    if (node.type != "Identity") {
      computed.insert(node.outputs.begin(), node.outputs.end());
      return false;
    }
    const OnnxValue& source = node.inputs.front();
    return !source.constant && computed.contains(source.name) &&
           renamed.emplace(source.name, node.outputs.front()).second;
  });
  const auto rename = [&](std::string& name) {
    if (const auto found = renamed.find(name); found != renamed.end()) name = found->second;
  };
  for (OnnxNode& node : graph.nodes) {
    for (std::string& output : node.outputs) rename(output);
    for (OnnxValue& input : node.inputs) {
      if (!input.constant) rename(input.name);
    }
  }
}

/// Whether a constant must not be merged with others that happen to have the same contents. Two
/// weights may later be trained to different values, and ONNX Runtime fails on a shared zero point
/// when it is set to avoid saturating int8 arithmetic.
bool stays_apart(const OnnxValue& value) {
  const bool may_be_weight = is_float(value.type.dtype) && value.type.rank() > 0;
  return value.name == "zero_point" ||
         (may_be_weight && value.constant->size() <= Constant::small_size);
}

/// Gives each constant its final name, and lists it once however many nodes read it.
OnnxValues name_constants(OnnxGraph& graph) {
  OnnxValues constants;
  std::map<std::string, std::string> names;
  size_t bytes = 0;
  for (OnnxNode& node : graph.nodes) {
    for (OnnxValue& input : node.inputs) {
      if (!input.constant) continue;
      const void* identity = stays_apart(input) ? input.constant.get() : nullptr;
      const std::string key =
          text("{} {} {}", input.type, ops::to_text(input.constant->digest()), identity);
      const auto [entry, is_new] = names.try_emplace(key);
      if (is_new) entry->second = graph.names.take(input.name);
      input.name = entry->second;
      if (!is_new) continue;
      constants.push_back(input);
      bytes += input.constant->size();
    }
  }
  if (bytes > most_weight_bytes) {
    fail(Error::Kind::limit, "the weights take {} bytes, but an ONNX file holds under 2 GiB",
         bytes);
  }
  return constants;
}

void put_attribute(Message message, const OnnxAttributes::value_type& attribute) {
  enum Kind : uint8_t { integer = 2, string = 3, integer_list = 7 };
  const auto& [name, value] = attribute;
  message.add_string(1, name);
  if (const auto* number = std::get_if<int64_t>(&value)) {
    message.add_int64(3, *number);
    message.add_enum(20, integer);
  } else if (const auto* word = std::get_if<std::string>(&value)) {
    message.add_bytes(4, *word);
    message.add_enum(20, string);
  } else {
    for (const int64_t item : std::get<Shape>(value)) message.add_int64(8, item);
    message.add_enum(20, integer_list);
  }
}

void put_node(Message message, const OnnxNode& node) {
  for (const OnnxValue& input : node.inputs) message.add_string(1, input.name);
  for (const std::string& output : node.outputs) message.add_string(2, output);
  message.add_string(3, node.name);
  message.add_string(4, node.type);
  for (const auto& attribute : node.attributes) put_attribute({message, 5}, attribute);
}

void put_tensor(Message message, const OnnxValue& value) {
  for (const int64_t extent : value.type.shape) message.add_int64(1, extent);
  message.add_int64(2, code_of(value.type.dtype));
  message.add_string(8, value.name);
  const Bytes bytes = value.constant->bytes();
  message.add_bytes(9, bytes.as<char>(), bytes.size());
}

/// Encodes a TensorShapeProto. protozero omits a nested message that is empty, but an empty shape
/// means a scalar and an empty dimension an unknown extent. So these are encoded separately, and
/// added as bytes.
std::string shape_message(const SymShape& shape, std::span<const std::string> symbol_names) {
  std::string bytes;
  Message message(bytes);
  for (const SymInt extent : shape) {
    std::string dimension;
    const std::string name = passes::formula_name(extent, symbol_names);
    if (!extent.is_symbolic()) Message(dimension).add_int64(1, extent);
    if (!name.empty()) Message(dimension).add_string(2, name);
    message.add_message(1, dimension);
  }
  return bytes;
}

void put_port(Message message, const OnnxValue& port, std::span<const std::string> symbol_names) {
  message.add_string(1, port.name);
  Message type(message, 2);
  Message tensor(type, 1);
  tensor.add_int64(1, code_of(port.type.dtype));
  tensor.add_message(2, shape_message(port.type.shape, symbol_names));
}

void put_graph(Message message, OnnxGraph& graph, std::span<const std::string> symbol_names) {
  drop_identities(graph);
  const OnnxValues constants = name_constants(graph);
  for (const OnnxNode& node : graph.nodes) put_node({message, 1}, node);
  message.add_string(2, "main");
  for (const OnnxValue& constant : constants) put_tensor({message, 5}, constant);
  for (const OnnxValue& input : graph.inputs) put_port({message, 11}, input, symbol_names);
  for (const OnnxValue& output : graph.outputs) put_port({message, 12}, output, symbol_names);
}

}  // namespace

std::string serialise(OnnxGraph graph, const Interface& interface,
                      std::span<const std::string> symbol_names) {
  std::string bytes;
  Message model(bytes);
  model.add_int64(1, graph.opset <= 18 ? 8 : graph.opset <= 20 ? 9 : 10);  // Its IR version.
  model.add_string(2, "falconet");
  put_graph({model, 7}, graph, symbol_names);
  Message(model, 8).add_int64(2, graph.opset);
  std::map<std::string, std::string> metadata = interface.metadata;
  metadata["falconet.format"] = format_version;
  for (const auto& [key, value] : metadata) {
    Message entry(model, 14);
    entry.add_string(1, key);
    entry.add_string(2, value);
  }
  return bytes;
}

}  // namespace falconet::onnx::writer
