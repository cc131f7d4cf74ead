#pragma once

// ONNX's data types, and the attributes of a node.

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ir/constant.hpp"
#include "ir/type.hpp"

namespace falconet::onnx {

/// How Falconet holds one of TensorProto's data types.
struct DataType {
  DType dtype = DType::float32;
  /// 4 or 2 for int4, uint4, int2 and uint2, which are widened to 8 bits. Otherwise 0.
  int sub_byte_bits = 0;
};

/// These convert a TensorProto.DataType code, and refuse strings, 8-bit floats and the like by
/// name. `dtype_from` also refuses 4-bit and 2-bit integers.
DataType data_type_from(int64_t code);
DType dtype_from(int64_t code);

/// "float32", "string" and so on, whether or not the type is supported.
std::string data_type_name(int64_t code);

/// A constant tensor in the file: an initialiser, or the value of an attribute.
struct Literal {
  Type type;
  SharedConstant contents;
  int sub_byte_bits = 0;
};

struct GraphProto;

/// An AttributeProto. A single number or string is held as a list of one.
struct Attribute {
  std::string name;
  std::vector<int64_t> integers;
  std::vector<float> reals;
  std::vector<std::string> strings;
  std::optional<Literal> tensor;
  std::shared_ptr<const GraphProto> graph;
  /// `ref_attr_name`: within a function, the function's attribute whose value this one takes.
  std::string reference;
  /// Whether the file declares it as a list, which may yet have one item.
  bool is_list = false;
  /// Whether `integers` may be read as reals. Code that calls the Builder writes 2 for 2.0.
  bool integers_are_reals = false;
};

/// Looks a node's attributes up by name. An accessor throws if the attribute is of another kind, or
/// is missing and has no fallback. The object records which attributes were read, so that the user
/// can be warned of the rest, and it is therefore not thread-safe.
class Attributes {
 public:
  explicit Attributes(const std::vector<Attribute>& list) : list_(list), is_read_(list.size()) {}

  /// Returns null if the attribute is missing. This counts as reading it.
  const Attribute* find(std::string_view name) const;
  /// Whether the attribute is present. This doesn't count as reading it.
  bool has(std::string_view name) const;

  /// Declares that these attributes can't change the result, so that they cause no notice.
  void ignore(std::initializer_list<std::string_view> names) const;
  /// The attributes that have been neither read nor ignored.
  std::vector<std::string_view> unread() const;

  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const {
    return integer(name, fallback ? 1 : 0) != 0;
  }
  float real(std::string_view name, std::optional<float> fallback = {}) const;
  std::string_view string(std::string_view name,
                          std::optional<std::string_view> fallback = {}) const;
  const Literal& tensor(std::string_view name) const;

  /// A list that is missing or empty gives the fallback.
  std::vector<int64_t> integers(std::string_view name, std::vector<int64_t> fallback = {}) const;
  std::vector<float> reals(std::string_view name, std::vector<float> fallback = {}) const;
  std::vector<std::string> strings(std::string_view name,
                                   std::vector<std::string> fallback = {}) const;

  /// Maps a string attribute to the value that `options` pairs it with. The first option is the
  /// default, and an unlisted string is an error.
  template <class T>
  T choice(std::string_view name,
           std::initializer_list<std::pair<std::string_view, T>> options) const {
    const std::string_view given = string(name, options.begin()->first);
    std::string known;
    for (const auto& [word, meaning] : options) {
      if (word == given) return meaning;
      known.append(known.empty() ? "" : ", ").append(word);
    }
    unsupported("the attribute '{}' is '{}', but must be one of: {}", name, given, known);
  }

 private:
  const Attribute& needed(std::string_view name) const;

  const std::vector<Attribute>& list_;
  mutable std::vector<bool> is_read_;
};

}  // namespace falconet::onnx
