// EditableModel::write. The field numbers are those of onnx.proto.

#include <algorithm>
#include <protozero/pbf_writer.hpp>

#include "base/error.hpp"
#include "formats/onnx/editable_model.hpp"

namespace falconet::onnx {
namespace {

/// Smaller tensors stay in the model's file, where shape inference can read them.
constexpr size_t least_external_size = 1024;
/// External data starts on a page, so that it can be mapped.
constexpr size_t external_alignment = 4096;

/// A protobuf message that refers to its tensors' data. Nesting it therefore copies no weights.
class Message {
 public:
  explicit Message(std::string encoded = {}) : bytes_(std::move(encoded)) {}

  size_t size() const { return bytes_.size() + data_size_; }

  void add_encoded(std::string_view fields) { bytes_ += fields; }
  void add(uint32_t field, int64_t number) {
    protozero::pbf_writer(bytes_).add_int64(field, number);
  }
  void add(uint32_t field, float number) { protozero::pbf_writer(bytes_).add_float(field, number); }
  void add(uint32_t field, const std::string& text) {
    protozero::pbf_writer(bytes_).add_string(field, text);
  }
  void add(uint32_t field, const Bytes& data) {
    start(field, data.size());
    insert(bytes_.size(), data);
  }
  void add(uint32_t field, const Message& inner) {
    start(field, inner.size());
    for (const auto& [at, data] : inner.insertions_) insert(bytes_.size() + at, data);
    bytes_ += inner.bytes_;
  }
  template <class T>
  void add_each(uint32_t field, const std::vector<T>& items) {
    for (const T& item : items) add(field, item);
  }

  Bytes flattened() const {
    Bytes result = Bytes::allocate(size());
    char* next = result.as<char>();
    size_t done = 0;
    for (const auto& [at, data] : insertions_) {
      next = std::copy_n(bytes_.data() + done, at - done, next);
      next = std::copy_n(data.as<char>(), data.size(), next);
      done = at;
    }
    std::copy_n(bytes_.data() + done, bytes_.size() - done, next);
    return result;
  }

 private:
  void start(uint32_t field, size_t length) {
    constexpr auto delimited = static_cast<uint32_t>(protozero::pbf_wire_type::length_delimited);
    protozero::add_varint_to_buffer(&bytes_, field << 3 | delimited);
    protozero::add_varint_to_buffer(&bytes_, length);
  }
  void insert(size_t at, const Bytes& data) {
    insertions_.emplace_back(at, data);
    data_size_ += data.size();
  }

  std::string bytes_;
  /// The data that belongs before each position in `bytes_`, in order.
  std::vector<std::pair<size_t, Bytes>> insertions_;
  size_t data_size_ = 0;
};

Message string_pair(const std::string& key, const std::string& value) {
  Message entry;
  entry.add(1, key);
  entry.add(2, value);
  return entry;
}

Message shape_message(const std::vector<EditableValue::Dimension>& shape) {
  Message message;
  for (const EditableValue::Dimension& dimension : shape) {
    Message axis;
    if (dimension.extent) axis.add(1, *dimension.extent);
    if (!dimension.extent && !dimension.name.empty()) axis.add(2, dimension.name);
    axis.add_encoded(dimension.rest);
    message.add(1, axis);
  }
  return message;
}

Message value_message(const EditableValue& value) {
  Message tensor;
  if (value.type != TypeCode::undefined) tensor.add(1, static_cast<int64_t>(value.type));
  if (value.shape) tensor.add(2, shape_message(*value.shape));
  Message type(value.rest_of_type);
  if (tensor.size() > 0) type.add(1, tensor);
  Message message(value.rest);
  message.add(1, value.name);
  if (type.size() > 0) message.add(2, type);
  return message;
}

/// The graph's inputs, with one of the right type for each initialiser.
std::vector<EditableValue> inputs_with_initialisers(const EditableGraph& graph) {
  std::vector<EditableValue> inputs = graph.inputs;
  std::map<std::string, size_t> places;
  for (size_t i = 0; i < inputs.size(); ++i) places[inputs[i].name] = i;
  for (const EditableTensor& tensor : graph.initialisers) {
    const auto [place, is_new] = places.try_emplace(tensor.name, inputs.size());
    EditableValue& input = is_new ? inputs.emplace_back() : inputs[place->second];
    input.name = tensor.name;
    input.type = tensor.type;
    input.shape = std::vector<EditableValue::Dimension>();
    for (const int64_t extent : tensor.shape) input.shape->push_back({extent});
  }
  return inputs;
}

class FormWriter {
 public:
  /// With an empty `data_name`, all tensors are inline.
  explicit FormWriter(std::string data_name) : data_name_(std::move(data_name)) {}

  Message model(const EditableModel& given) {
    Message message;
    message.add(1, given.ir_version);
    message.add_encoded(given.rest);
    message.add(7, graph(given.graph, given.ir_version < 4 ? inputs_with_initialisers(given.graph)
                                                           : given.graph.inputs));
    for (const auto& [domain, version] : given.opsets) {
      Message opset;
      opset.add(1, domain);
      opset.add(2, version);
      message.add(8, opset);
    }
    for (const auto& [key, value] : given.metadata) message.add(14, string_pair(key, value));
    for (const EditableFunction& function : given.functions) {
      Message body(function.rest);
      for (const EditableNode& it : function.nodes) body.add(7, node(it));
      message.add(25, body);
    }
    return message;
  }

  /// The file of the tensors that `model` left out.
  Bytes external_data() const {
    Bytes file = Bytes::zeros(external_size_);
    for (const auto& [offset, data] : external_)
      std::ranges::copy(data.span(), file.data() + offset);
    return file;
  }

 private:
  Message tensor(const EditableTensor& given) {
    Message message;
    message.add_each(1, given.shape);
    message.add(2, static_cast<int64_t>(given.type));
    if (!given.name.empty()) message.add(8, given.name);
    if (!data_name_.empty() && given.data.size() >= least_external_size) {
      const uint64_t offset =
          (external_size_ + external_alignment - 1) / external_alignment * external_alignment;
      external_.emplace_back(offset, given.data);
      external_size_ = offset + given.data.size();
      message.add(13, string_pair("location", data_name_));
      message.add(13, string_pair("offset", std::to_string(offset)));
      message.add(13, string_pair("length", std::to_string(given.data.size())));
      message.add(14, int64_t{1});
    } else if (given.data.size() > 0) {
      message.add(9, given.data);
    }
    message.add_encoded(given.rest);
    return message;
  }

  Message attribute(const EditableAttribute& given) {
    const uint32_t list = given.kind >= EditableAttribute::Kind::reals ? 5 : 0;
    Message message;
    message.add(1, given.name);
    message.add_each(2 + list, given.reals);
    message.add_each(3 + list, given.integers);
    message.add_each(4 + list, given.strings);
    for (const EditableTensor& it : given.tensors) message.add(5 + list, tensor(it));
    for (const EditableGraph& it : given.graphs) message.add(6 + list, graph(it, it.inputs));
    message.add(20, static_cast<int64_t>(given.kind));
    message.add_encoded(given.rest);
    return message;
  }

  Message node(const EditableNode& given) {
    Message message;
    message.add_each(1, given.inputs);
    message.add_each(2, given.outputs);
    if (!given.name.empty()) message.add(3, given.name);
    message.add(4, given.type);
    for (const EditableAttribute& it : given.attributes) message.add(5, attribute(it));
    if (!given.domain.empty()) message.add(7, given.domain);
    message.add_encoded(given.rest);
    return message;
  }

  Message graph(const EditableGraph& given, const std::vector<EditableValue>& inputs) {
    Message message(given.rest);
    for (const EditableNode& it : given.nodes) message.add(1, node(it));
    for (const EditableTensor& it : given.initialisers) message.add(5, tensor(it));
    for (const EditableValue& it : inputs) message.add(11, value_message(it));
    for (const EditableValue& it : given.outputs) message.add(12, value_message(it));
    for (const EditableValue& it : given.value_infos) message.add(13, value_message(it));
    return message;
  }

  std::string data_name_;
  /// By offset.
  std::vector<std::pair<size_t, Bytes>> external_;
  uint64_t external_size_ = 0;
};

}  // namespace

EditableModel::Files EditableModel::write(const std::string& data_name, size_t inline_limit) const {
  const Message whole = FormWriter("").model(*this);
  if (whole.size() <= inline_limit) return {{"", whole.flattened()}};
  FormWriter writer(data_name);
  const Message structure = writer.model(*this);
  if (structure.size() > INT32_MAX) {
    fail(Error::Kind::limit, "the model's graph exceeds the 2 GB that an ONNX file can hold");
  }
  return {{"", structure.flattened()}, {data_name, writer.external_data()}};
}

}  // namespace falconet::onnx
