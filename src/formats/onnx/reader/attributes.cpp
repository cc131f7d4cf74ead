#include "formats/onnx/reader/attributes.hpp"

#include <algorithm>

namespace falconet::onnx {
namespace {

struct DataTypeRow {
  std::string_view name;
  std::optional<DataType> held_as;
};

/// In the order of TensorProto.DataType.
const DataTypeRow data_types[] = {
    {"undefined"},
    {"float32", DataType{DType::float32}},
    {"uint8", DataType{DType::uint8}},
    {"int8", DataType{DType::int8}},
    {"uint16", DataType{DType::uint16}},
    {"int16", DataType{DType::int16}},
    {"int32", DataType{DType::int32}},
    {"int64", DataType{DType::int64}},
    {"string"},
    {"bool", DataType{DType::boolean}},
    {"float16", DataType{DType::float16}},
    {"float64", DataType{DType::float64}},
    {"uint32", DataType{DType::uint32}},
    {"uint64", DataType{DType::uint64}},
    {"complex64", DataType{DType::complex64}},
    {"complex128"},
    {"bfloat16", DataType{DType::bfloat16}},
    {"float8e4m3fn"},
    {"float8e4m3fnuz"},
    {"float8e5m2"},
    {"float8e5m2fnuz"},
    {"uint4", DataType{DType::uint8, 4}},
    {"int4", DataType{DType::int8, 4}},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2", DataType{DType::uint8, 2}},
    {"int2", DataType{DType::int8, 2}},
    {"float6e2m3"},
    {"float6e3m2"},
};

/// The one item of a scalar attribute's list.
template <class T>
const T& only(const std::vector<T>& list, std::string_view name, std::string_view kind) {
  require(list.size() == 1, "the attribute '{}' must be one {}", name, kind);
  return list.front();
}

/// The list in `field`. The attribute is of another kind if any of its other fields holds
/// something.
template <class T>
std::vector<T> list_or(const Attribute* attribute, std::vector<T> Attribute::* field,
                       std::vector<T> fallback, std::string_view kind) {
  if (attribute == nullptr) return fallback;
  const std::vector<T>& list = attribute->*field;
  const size_t all = attribute->integers.size() + attribute->reals.size() +
                     attribute->strings.size() + (attribute->tensor || attribute->graph ? 1 : 0);
  require(list.size() == all, "the attribute '{}' must be a list of {}", attribute->name, kind);
  return list.empty() ? fallback : list;
}

}  // namespace

DataType data_type_from(int64_t code) {
  require(code > 0, "a tensor's element type is missing");
  if (code >= std::ssize(data_types)) unsupported("ONNX's data type {} isn't supported", code);
  const DataTypeRow& row = data_types[code];
  if (!row.held_as) {
    unsupported(
        "{} tensors aren't supported: only booleans, integers and floats of 16 bits or more are",
        row.name);
  }
  return *row.held_as;
}

DType dtype_from(int64_t code) {
  const DataType type = data_type_from(code);
  if (type.sub_byte_bits != 0) {
    unsupported("{} is supported only for quantised values within a model", data_types[code].name);
  }
  return type.dtype;
}

std::string data_type_name(int64_t code) {
  const bool is_known = code >= 0 && code < std::ssize(data_types);
  return is_known ? std::string(data_types[code].name) : text("data type {}", code);
}

const Attribute* Attributes::find(std::string_view name) const {
  const auto found = std::ranges::find(list_, name, &Attribute::name);
  if (found == list_.end()) return nullptr;
  is_read_[found - list_.begin()] = true;
  return &*found;
}

bool Attributes::has(std::string_view name) const {
  return std::ranges::find(list_, name, &Attribute::name) != list_.end();
}

void Attributes::ignore(std::initializer_list<std::string_view> names) const {
  for (const std::string_view name : names) find(name);
}

std::vector<std::string_view> Attributes::unread() const {
  std::vector<std::string_view> names;
  for (size_t i = 0; i < list_.size(); ++i) {
    if (!is_read_[i]) names.push_back(list_[i].name);
  }
  return names;
}

const Attribute& Attributes::needed(std::string_view name) const {
  const Attribute* attribute = find(name);
  if (attribute == nullptr) fail(Error::Kind::invalid_model, "the attribute '{}' is missing", name);
  return *attribute;
}

int64_t Attributes::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return fallback && !has(name) ? *fallback : only(needed(name).integers, name, "integer");
}

float Attributes::real(std::string_view name, std::optional<float> fallback) const {
  if (fallback && !has(name)) return *fallback;
  const Attribute& attribute = needed(name);
  return only(attribute.integers_are_reals ? reals(name) : attribute.reals, name, "float");
}

std::string_view Attributes::string(std::string_view name,
                                    std::optional<std::string_view> fallback) const {
  if (fallback && !has(name)) return *fallback;
  return only(needed(name).strings, name, "string");
}

const Literal& Attributes::tensor(std::string_view name) const {
  const std::optional<Literal>& tensor = needed(name).tensor;
  if (!tensor) fail(Error::Kind::invalid_model, "the attribute '{}' must be a tensor", name);
  return *tensor;
}

std::vector<int64_t> Attributes::integers(std::string_view name,
                                          std::vector<int64_t> fallback) const {
  return list_or(find(name), &Attribute::integers, std::move(fallback), "integers");
}

std::vector<float> Attributes::reals(std::string_view name, std::vector<float> fallback) const {
  const Attribute* attribute = find(name);
  if (attribute != nullptr && attribute->integers_are_reals && !attribute->integers.empty()) {
    return {attribute->integers.begin(), attribute->integers.end()};
  }
  return list_or(attribute, &Attribute::reals, std::move(fallback), "floats");
}

std::vector<std::string> Attributes::strings(std::string_view name,
                                             std::vector<std::string> fallback) const {
  return list_or(find(name), &Attribute::strings, std::move(fallback), "strings");
}

}  // namespace falconet::onnx
