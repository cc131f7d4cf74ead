// Parses an ONNX file's protobuf into the structs of proto.hpp.

#include "formats/onnx/reader/proto.hpp"

#include <algorithm>

#include "base/call_context.hpp"
#include "formats/onnx/annotations.hpp"
#include "formats/onnx/reader/wire.hpp"

namespace falconet::onnx {
namespace {

std::string_view domain_from(std::string_view name) { return name == "ai.onnx" ? "" : name; }

void read_opset(std::string_view message, Opsets& opsets) {
  std::string_view domain;
  int64_t version = 0;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) domain = domain_from(field.bytes());
    if (field.number() == 2) version = field.integer();
  }
  opsets[domain] = static_cast<int>(std::clamp<int64_t>(version, 0, INT32_MAX));
}

/// The last occurrence of a field that holds a message.
std::optional<std::string_view> child(std::string_view message, uint32_t number) {
  std::optional<std::string_view> found;
  for (Fields field(message); field.next();) {
    if (field.number() == number) found = field.bytes();
  }
  return found;
}

void read_shape(std::string_view message, ValueInfo& info) {
  Shape& shape = info.shape.emplace();
  info.dimension_names.clear();
  for (Fields field(message); field.next();) {
    if (field.number() != 1) continue;
    int64_t& extent = shape.emplace_back(-1);
    std::string_view& name = info.dimension_names.emplace_back();
    for (Fields dimension(field.bytes()); dimension.next();) {
      if (dimension.number() == 1) extent = std::max<int64_t>(dimension.integer(), -1);
      if (dimension.number() == 2) name = dimension.bytes();
    }
  }
}

ValueInfo read_value_info(std::string_view message) {
  constexpr std::pair<uint32_t, std::string_view> other_kinds[] = {
      {4, "sequence"}, {5, "map"}, {7, "custom type"}, {8, "sparse tensor"}, {9, "optional"}};
  ValueInfo info{child(message, 1).value_or("")};
  const std::string_view type = child(message, 2).value_or("");
  for (const auto& [number, kind] : other_kinds) {
    if (child(type, number)) info.kind = kind;
  }
  for (Fields field(child(type, 1).value_or("")); field.next();) {
    if (field.number() == 1) info.data_type = field.integer();
    if (field.number() == 2) read_shape(field.bytes(), info);
  }
  return info;
}

class Reader {
 public:
  explicit Reader(TensorReader tensors) : tensors_(std::move(tensors)) {}

  ModelProto model(std::string_view message) {
    bool has_graph = false;
    for (Fields field(message); field.next();) {
      has_graph |= field.number() == 7;
      if (field.number() == 1) model_.ir_version = field.integer();
      if (field.number() == 7) model_.graph = graph(field.bytes(), 0);
      if (field.number() == 8) read_opset(field.bytes(), model_.opsets);
      if (field.number() == 25) add_function(field.bytes());
    }
    require(has_graph, "the ONNX file holds no graph; it may be cut short");
    model_.external_files = tensors_.locations();
    return std::move(model_);
  }

 private:
  NamedLiteral tensor(std::string_view message, bool is_sparse) {
    try {
      NamedLiteral named = is_sparse ? tensors_.sparse(message) : tensors_.dense(message);
      model_.parameters = checked_add(model_.parameters, named.literal.type.size());
      return named;
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::unsupported) throw;
      if (!model_.refusal) model_.refusal = error;
      return {};
    }
  }

  Attribute attribute(std::string_view message, int depth) {
    Attribute result;
    int64_t kind = 0;
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 1: result.name = field.bytes(); break;
        case 2:
        case 7: field.append_to(result.reals); break;
        case 3:
        case 8: field.append_to(result.integers); break;
        case 4:
        case 9: result.strings.emplace_back(field.bytes()); break;
        case 5: result.tensor = tensor(field.bytes(), false).literal; break;
        case 6: result.graph = std::make_shared<GraphProto>(graph(field.bytes(), depth + 1)); break;
        case 20: kind = field.integer(); break;
        case 21: result.reference = field.bytes(); break;
        case 22: result.tensor = tensor(field.bytes(), true).literal; break;
        default: break;
      }
    }
    // A writer that follows proto3 leaves out a number that is zero and a string that is empty.
    if (kind == 1) result.reals.resize(1);
    if (kind == 2) result.integers.resize(1);
    if (kind == 3) result.strings.resize(1);
    result.is_list = kind >= 6 && kind <= 8;  // FLOATS, INTS and STRINGS.
    return result;
  }

  NodeProto node(std::string_view message, int depth) {
    NodeProto result;
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 1: result.inputs.push_back(field.bytes()); break;
        case 2: result.outputs.push_back(field.bytes()); break;
        case 3: result.name = field.bytes(); break;
        case 4: result.type = field.bytes(); break;
        case 5: result.attributes.push_back(attribute(field.bytes(), depth)); break;
        case 7: result.domain = domain_from(field.bytes()); break;
        case 8: result.overload = field.bytes(); break;
        default: break;
      }
    }
    return result;
  }

  GraphProto graph(std::string_view message, int depth) {
    check_nesting(depth);
    GraphProto result;
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 1: result.nodes.push_back(node(field.bytes(), depth)); break;
        case 5: result.initialisers.push_back(tensor(field.bytes(), false)); break;
        case 11: result.inputs.push_back(read_value_info(field.bytes())); break;
        case 12: result.outputs.push_back(read_value_info(field.bytes())); break;
        case annotation_field: read_annotation(field.bytes(), result); break;
        case 15: result.initialisers.push_back(tensor(field.bytes(), true)); break;
        default: break;
      }
    }
    sort_and_find_captures(result);
    return result;
  }

  void add_function(std::string_view message) {
    FunctionProto function;
    std::string_view domain;
    std::string_view name;
    std::string_view overload;
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 1: name = field.bytes(); break;
        case 4: function.body.inputs.push_back({field.bytes()}); break;
        case 5: function.body.outputs.push_back({field.bytes()}); break;
        case 7: function.body.nodes.push_back(node(field.bytes(), 0)); break;
        case 9: read_opset(field.bytes(), function.opsets); break;
        case 10: domain = domain_from(field.bytes()); break;
        case 11: function.defaults.push_back(attribute(field.bytes(), 0)); break;
        case 13: overload = field.bytes(); break;
        default: break;
      }
    }
    sort_and_find_captures(function.body);
    model_.functions[{domain, name, overload}] = std::move(function);
  }

  TensorReader tensors_;
  ModelProto model_;
};

}  // namespace

ModelProto read_model(const Bytes& file, const std::filesystem::path& path,
                      const std::map<std::string, Bytes>& external) {
  try {
    return Reader({file, path, external}).model({file.as<char>(), file.size()});
  } catch (const protozero::exception& error) {
    fail(Error::Kind::invalid_model, "the ONNX file is damaged or cut short ({})", error.what());
  }
}

std::string_view label_of(const NodeProto& node) {
  if (!node.name.empty()) return node.name;
  const auto named = std::ranges::find_if(node.outputs, [](auto name) { return !name.empty(); });
  return named == node.outputs.end() ? node.type : *named;
}

}  // namespace falconet::onnx
