// A draft as protobuf. The field numbers are those of onnx.proto.

#include <protozero/pbf_writer.hpp>
#include <set>

#include "formats/onnx/export/steps.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::onnx::writer {
namespace {

using Message = protozero::pbf_writer;

/// Raise it when the meaning of the metadata changes.
constexpr const char* format_version = "1";

/// Protobuf reads no more, less room for the nodes.
constexpr size_t most_weight_bytes = (size_t{1} << 31) - (size_t{1} << 26);

/// Has the node that computes an output give it, in place of the Identity that follows.
void drop_identities(Draft& draft) {
  std::set<std::string> computed;
  std::map<std::string, std::string> renamed;
  std::erase_if(draft.nodes, [&](const DraftNode& node) {
    if (node.type != "Identity") {
      computed.insert(node.outputs.begin(), node.outputs.end());
      return false;
    }
    const Term& source = node.inputs.front();
    return !source.constant && computed.contains(source.name) &&
           renamed.emplace(source.name, node.outputs.front()).second;
  });
  const auto rename = [&](std::string& name) {
    if (const auto found = renamed.find(name); found != renamed.end()) name = found->second;
  };
  for (DraftNode& node : draft.nodes) {
    for (std::string& output : node.outputs) rename(output);
    for (Term& input : node.inputs) {
      if (!input.constant) rename(input.name);
    }
  }
}

/// Whether a constant isn't merged with those that only happen to be equal. Weights may be trained
/// apart, and ONNX Runtime fails on a shared zero point when it is kept from saturating.
bool stays_apart(const Term& term) {
  const bool may_be_weight = is_float(term.type.dtype) && term.type.rank() > 0;
  return term.name == "zero_point" ||
         (may_be_weight && term.constant->size() <= Constant::small_size);
}

/// Gives each constant its final name, and lists it once however many nodes read it.
Terms name_constants(Draft& draft) {
  Terms constants;
  std::map<std::string, std::string> names;
  size_t bytes = 0;
  for (DraftNode& node : draft.nodes) {
    for (Term& input : node.inputs) {
      if (!input.constant) continue;
      const void* identity = stays_apart(input) ? input.constant.get() : nullptr;
      const std::string key =
          text("{} {} {}", input.type, ops::to_text(input.constant->digest()), identity);
      const auto [entry, is_new] = names.try_emplace(key);
      if (is_new) entry->second = draft.names.take(input.name);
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

void put_attribute(Message message, const Attributes::value_type& attribute) {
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

void put_node(Message message, const DraftNode& node) {
  for (const Term& input : node.inputs) message.add_string(1, input.name);
  for (const std::string& output : node.outputs) message.add_string(2, output);
  message.add_string(3, node.name);
  message.add_string(4, node.type);
  for (const auto& attribute : node.attributes) put_attribute({message, 5}, attribute);
}

void put_tensor(Message message, const Term& term) {
  for (const int64_t extent : term.type.shape) message.add_int64(1, extent);
  message.add_int64(2, code_of(term.type.dtype));
  message.add_string(8, term.name);
  const Bytes bytes = term.constant->bytes();
  message.add_bytes(9, bytes.as<char>(), bytes.size());
}

/// protozero leaves out a nested message that is empty, but an empty shape or dimension has a
/// meaning. So these are made apart, and added as bytes.
std::string shape_message(const Shape& shape) {
  std::string bytes;
  Message message(bytes);
  for (const int64_t extent : shape) {
    std::string dimension;
    if (extent >= 0) Message(dimension).add_int64(1, extent);
    if (extent == batch_extent) Message(dimension).add_string(2, "batch");
    message.add_message(1, dimension);
  }
  return bytes;
}

void put_port(Message message, const Term& port) {
  message.add_string(1, port.name);
  Message type(message, 2);
  Message tensor(type, 1);
  tensor.add_int64(1, code_of(port.type.dtype));
  tensor.add_message(2, shape_message(port.type.shape));
}

void put_graph(Message message, Draft& draft) {
  drop_identities(draft);
  const Terms constants = name_constants(draft);
  for (const DraftNode& node : draft.nodes) put_node({message, 1}, node);
  message.add_string(2, "main");
  for (const Term& constant : constants) put_tensor({message, 5}, constant);
  for (const Term& input : draft.inputs) put_port({message, 11}, input);
  for (const Term& output : draft.outputs) put_port({message, 12}, output);
}

}  // namespace

std::string serialise(Draft draft, const Interface& interface) {
  std::string bytes;
  Message model(bytes);
  model.add_int64(1, draft.opset <= 18 ? 8 : draft.opset <= 20 ? 9 : 10);  // Its IR version.
  model.add_string(2, "falconet");
  put_graph({model, 7}, draft);
  Message(model, 8).add_int64(2, draft.opset);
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
