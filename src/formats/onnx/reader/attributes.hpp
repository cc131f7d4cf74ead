#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ir/constant.hpp"
#include "ir/type.hpp"

namespace falconet::onnx {

/// What one of TensorProto's data types is held as.
struct DataType {
  DType dtype = DType::float32;
  /// 4 or 2 for integers of so few bits, which are widened to 8. Otherwise 0.
  int narrow_bits = 0;
};

/// Both refuse strings, 8-bit floats and the like by name. `dtype_from` refuses narrow integers
/// too.
DataType data_type_from(int64_t code);
DType dtype_from(int64_t code);

/// "float32", "string" and so on, whether or not the type is supported.
std::string data_type_name(int64_t code);

/// A tensor in the file.
struct Literal {
  Type type;
  SharedConstant contents;
  int narrow_bits = 0;
};

struct GraphProto;

/// A single number or string is a list of one.
struct Attribute {
  std::string name;
  std::vector<int64_t> integers;
  std::vector<float> reals;
  std::vector<std::string> strings;
  std::optional<Literal> tensor;
  std::shared_ptr<const GraphProto> graph;
  /// Within a function, the name of the function's attribute that this one stands for.
  std::string reference;
};

/// Looks a node's attributes up by name. Each call throws if the attribute is of another kind, or
/// is missing and has no fallback. It remembers which ones were read, so that the user can be told
/// of the rest; it is therefore for one thread.
class Attributes {
 public:
  explicit Attributes(const std::vector<Attribute>& list) : list_(list), is_read_(list.size()) {}

  const Attribute* find(std::string_view name) const;
  /// This alone doesn't count as reading it.
  bool has(std::string_view name) const;

  /// Declares that these have no bearing on the node's result, so that they give no notice.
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

  /// What a string attribute stands for. The first option is the default.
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
