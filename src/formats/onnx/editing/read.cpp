// EditableModel::read. The field numbers are those of onnx.proto.

#include "base/call_context.hpp"
#include "formats/onnx/editable_model.hpp"
#include "formats/onnx/reader/tensor_reader.hpp"
#include "formats/onnx/reader/wire.hpp"

namespace falconet::onnx {
namespace {

using AttributeKind = EditableAttribute::Kind;

std::string plain_domain(std::string_view name) {
  return std::string(name == "ai.onnx" ? "" : name);
}

/// Reads a code that an enum of one byte is to hold.
template <class Enum>
Enum read_code(Fields& field) {
  const int64_t code = field.integer();
  require(code >= 0 && code <= UINT8_MAX, "the ONNX file has the unknown type {}", code);
  return static_cast<Enum>(code);
}

bool has_external_data(std::string_view tensor) {
  bool is_external = false;
  for (Fields field(tensor); field.next();) {
    if (field.number() == 14) is_external = field.integer() == 1;
  }
  return is_external;
}

/// A sparse tensor is kept as it is encoded, so it would lose data that lies in another file.
void check_sparse_tensor(std::string_view message) {
  for (Fields field(message); field.next();) {
    if (field.number() <= 2 && has_external_data(field.bytes()))
      unsupported("a sparse tensor with external data can't be written again");
  }
}

EditableValue::Dimension read_dimension(std::string_view message) {
  EditableValue::Dimension result;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: result.extent = field.integer(); break;
      case 2: result.name = field.bytes(); break;
      default: result.rest += field.encoded();
    }
  }
  return result;
}

void read_tensor_type(std::string_view message, EditableValue& value) {
  for (Fields field(message); field.next();) {
    if (field.number() == 1) value.type = read_code<TypeCode>(field);
    if (field.number() != 2) continue;
    value.shape = std::vector<EditableValue::Dimension>();
    for (Fields axis(field.bytes()); axis.next();) {
      if (axis.number() == 1) value.shape->push_back(read_dimension(axis.bytes()));
    }
  }
}

void read_type(std::string_view message, EditableValue& value) {
  for (Fields field(message); field.next();) {
    if (field.number() == 1) read_tensor_type(field.bytes(), value);
    // A tensor type that says nothing still says that the value is a tensor.
    if (field.number() != 1 || (value.type == TypeCode::undefined && !value.shape))
      value.rest_of_type += field.encoded();
  }
}

EditableValue read_value(std::string_view message) {
  EditableValue result;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: result.name = field.bytes(); break;
      case 2: {
        const std::string_view type = field.bytes();
        if (type.empty()) result.rest += field.encoded();
        read_type(type, result);
        break;
      }
      default: result.rest += field.encoded();
    }
  }
  return result;
}

class FormReader {
 public:
  explicit FormReader(const EditableModel::Files& files) : tensors_(files.at(""), {}, files) {}

  EditableModel model(std::string_view message) {
    EditableModel result;
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 1: result.ir_version = field.integer(); break;
        case 7: result.graph = graph(field.bytes(), 0); break;
        case 8: add_opset(field.bytes(), result); break;
        case 14: add_property(field.bytes(), result); break;
        case 25: result.functions.push_back(function(field.bytes())); break;
        default: result.rest += field.encoded();
      }
    }
    return result;
  }

 private:
  static void add_opset(std::string_view message, EditableModel& model) {
    std::string domain;
    int64_t version = 0;
    for (Fields field(message); field.next();) {
      if (field.number() == 1) domain = plain_domain(field.bytes());
      if (field.number() == 2) version = field.integer();
    }
    model.opsets[domain] = version;
  }

  static void add_property(std::string_view message, EditableModel& model) {
    const auto [key, value] = read_entry(message);
    model.metadata[std::string(key)] = value;
  }

  EditableTensor tensor(std::string_view message) {
    EditableTensor result;
    bool has_data = true;
    try {
      result.data = tensors_.raw_contents(message);
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::unsupported || has_external_data(message)) throw;
      has_data = false;
    }
    constexpr uint32_t data_fields[] = {4, 5, 7, 9, 10, 11, 13, 14};
    for (Fields field(message); field.next();) {
      if (has_data && std::ranges::count(data_fields, field.number()) > 0) continue;
      switch (field.number()) {
        case 1: field.append_to(result.shape); break;
        case 2: result.type = read_code<TypeCode>(field); break;
        case 8: result.name = field.bytes(); break;
        default: result.rest += field.encoded();
      }
    }
    return result;
  }

  EditableAttribute attribute(std::string_view message, int depth) {
    EditableAttribute result;
    for (Fields field(message); field.next();) {
      const uint32_t number = field.number();
      // The oldest files declare no kind. Fields 2 to 11 hold the values of kinds 1 to 10.
      if (number >= 2 && number <= 11 && result.kind == AttributeKind::undefined)
        result.kind = static_cast<AttributeKind>(number - 1);
      switch (number) {
        case 1: result.name = field.bytes(); break;
        case 2:
        case 7: field.append_to(result.reals); break;
        case 3:
        case 8: field.append_to(result.integers); break;
        case 4:
        case 9: result.strings.emplace_back(field.bytes()); break;
        case 5:
        case 10: result.tensors.push_back(tensor(field.bytes())); break;
        case 6:
        case 11: result.graphs.push_back(graph(field.bytes(), depth + 1)); break;
        case 20: result.kind = read_code<AttributeKind>(field); break;
        case 22: check_sparse_tensor(field.bytes()); [[fallthrough]];
        default: result.rest += field.encoded();
      }
    }
    return result;
  }

  EditableNode node(std::string_view message, int depth) {
    EditableNode result;
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 1: result.inputs.emplace_back(field.bytes()); break;
        case 2: result.outputs.emplace_back(field.bytes()); break;
        case 3: result.name = field.bytes(); break;
        case 4: result.type = field.bytes(); break;
        case 5: result.attributes.push_back(attribute(field.bytes(), depth)); break;
        case 7: result.domain = plain_domain(field.bytes()); break;
        default: result.rest += field.encoded();
      }
    }
    return result;
  }

  EditableGraph graph(std::string_view message, int depth) {
    check_nesting(depth);
    EditableGraph result;
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 1: result.nodes.push_back(node(field.bytes(), depth)); break;
        case 5: result.initialisers.push_back(tensor(field.bytes())); break;
        case 11: result.inputs.push_back(read_value(field.bytes())); break;
        case 12: result.outputs.push_back(read_value(field.bytes())); break;
        case 13: result.value_infos.push_back(read_value(field.bytes())); break;
        case 15: check_sparse_tensor(field.bytes()); [[fallthrough]];
        default: result.rest += field.encoded();
      }
    }
    return result;
  }

  EditableFunction function(std::string_view message) {
    EditableFunction result;
    for (Fields field(message); field.next();) {
      if (field.number() == 7) {
        result.nodes.push_back(node(field.bytes(), 0));
      } else {
        result.rest += field.encoded();
      }
    }
    return result;
  }

  TensorReader tensors_;
};

}  // namespace

EditableModel EditableModel::read(const Files& files) {
  const Bytes& file = files.at("");
  try {
    return FormReader(files).model({file.as<char>(), file.size()});
  } catch (const protozero::exception& error) {
    fail(Error::Kind::invalid_model, "the ONNX file is damaged or cut short ({})", error.what());
  }
}

}  // namespace falconet::onnx
