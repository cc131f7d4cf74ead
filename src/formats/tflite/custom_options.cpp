#include "formats/tflite/custom_options.hpp"

// No number is parsed from text here, and the locale for that would need FlatBuffers' library.
#define FLATBUFFERS_LOCALE_INDEPENDENT 0
#include <flatbuffers/flexbuffers.h>

#include <cmath>

#include "base/error.hpp"

namespace falconet::tflite {
namespace {

// Real options take a few hundred bytes. Many entries may point at one list, so the limit also
// bounds the work of copying them.
constexpr size_t max_size = 1 << 12;

void append_number(std::vector<double>& numbers, flexbuffers::Reference value) {
  if (value.IsNumeric() || value.IsBool()) numbers.push_back(value.AsDouble());
}

template <class List>
void append_numbers(std::vector<double>& numbers, const List& list) {
  for (size_t i = 0; i < list.size(); ++i) append_number(numbers, list[i]);
}

/// A copy of the bytes of a FlexBuffers map.
class VerifiedMap {
 public:
  // The copy is aligned, and ends in a zero, since the verifier doesn't check that keys do.
  explicit VerifiedMap(const Bytes& bytes)
      : copy_(bytes.as<const uint8_t>(), bytes.as<const uint8_t>() + bytes.size()) {
    copy_.push_back(0);
  }

  /// Nothing if the bytes are no map. The result lasts as long as this object does.
  std::optional<flexbuffers::Map> root() const {
    const size_t size = copy_.size() - 1;
    std::vector<uint8_t> visited;
    if (size >= FLATBUFFERS_MAX_BUFFER_SIZE ||
        !flexbuffers::VerifyBuffer(copy_.data(), size, &visited)) {
      return std::nullopt;
    }
    const flexbuffers::Reference value = flexbuffers::GetRoot(copy_.data(), size);
    return value.IsMap() ? std::optional(value.AsMap()) : std::nullopt;
  }

 private:
  std::vector<uint8_t> copy_;
};

/// Copies a verified map into an AttributeMap. Many entries may point at one value, and a map at
/// itself, so the work is counted against an allowance.
class AttributeCopier {
 public:
  explicit AttributeCopier(size_t size) : allowance_(max_size + 16 * size) {}

  void add_map(const flexbuffers::Map& map, const std::string& prefix, int depth) {
    constexpr int max_depth = 16;
    require(depth <= max_depth, "its custom options are nested more than {} deep", max_depth);
    for (size_t i = 0; i < map.size(); ++i) {
      const std::string name = prefix + map.Keys()[i].AsKey();
      const flexbuffers::Reference value = map.Values()[i];
      charge(1 + name.size());
      if (value.IsMap()) {
        add_map(value.AsMap(), name + ".", depth + 1);
      } else if (std::optional<AttributeValue> copy = value_of(value)) {
        attributes.emplace(name, std::move(*copy));
      }
    }
  }

  AttributeMap attributes;

 private:
  void charge(size_t work) {
    require(work <= allowance_, "its custom options are damaged: they repeat themselves");
    allowance_ -= work;
  }

  static bool is_whole(flexbuffers::Reference value) {
    return value.IsIntOrUint() || value.IsBool();
  }
  static bool is_text(flexbuffers::Reference value) { return value.IsString() || value.IsKey(); }

  std::string text_of(flexbuffers::Reference value) {
    std::string letters = value.IsKey() ? value.AsKey() : value.AsString().str();
    charge(letters.size());
    return letters;
  }

  std::optional<AttributeValue> value_of(flexbuffers::Reference value) {
    if (is_whole(value)) return value.AsInt64();
    if (value.IsFloat()) return value.AsDouble();
    if (is_text(value)) return text_of(value);
    if (value.IsUntypedVector()) return list_of(value.AsVector());
    if (value.IsTypedVector()) return list_of(value.AsTypedVector());
    if (value.IsFixedTypedVector()) return list_of(value.AsFixedTypedVector());
    if (!value.IsBlob()) return std::nullopt;
    const flexbuffers::Blob blob = value.AsBlob();
    charge(blob.size());
    return Tensor::view(blob.data(), {static_cast<int64_t>(blob.size())}).clone();
  }

  template <class List>
  std::optional<AttributeValue> list_of(List list) {
    const size_t size = list.size();
    charge(size);
    std::vector<int64_t> integers;
    std::vector<double> reals;
    std::vector<std::string> strings;
    for (size_t i = 0; i < size; ++i) {
      if (is_whole(list[i])) integers.push_back(list[i].AsInt64());
      if (is_text(list[i])) strings.push_back(text_of(list[i]));
      append_number(reals, list[i]);
    }
    if (integers.size() == size) return integers;
    if (reals.size() == size) return reals;
    if (strings.size() == size) return strings;
    return std::nullopt;
  }

  size_t allowance_;
};

}  // namespace

AttributeMap options_as_attributes(const Bytes& bytes) {
  const VerifiedMap verified(bytes);
  AttributeCopier copier(bytes.size());
  if (const auto map = verified.root()) copier.add_map(*map, "", 0);
  return std::move(copier.attributes);
}

NamedOptions::NamedOptions(const Bytes& bytes) {
  const VerifiedMap verified(bytes);
  const auto root = bytes.size() <= max_size ? verified.root() : std::nullopt;
  require(root.has_value(),
          "its custom options are missing or damaged: their {} bytes aren't a FlexBuffers map",
          bytes.size());
  const flexbuffers::Map& map = *root;
  for (size_t i = 0; i < map.size(); ++i) {
    const flexbuffers::Reference value = map.Values()[i];
    Item item;
    append_number(item.numbers, value);
    if (value.IsUntypedVector()) append_numbers(item.numbers, value.AsVector());
    if (value.IsTypedVector()) append_numbers(item.numbers, value.AsTypedVector());
    if (value.IsString()) item.letters = value.AsString().str();
    items_.emplace(map.Keys()[i].AsKey(), std::move(item));
  }
}

const NamedOptions::Item& NamedOptions::item(const std::string& name) const {
  require(has(name), "its option '{}' is missing", name);
  const Item& found = items_.at(name);
  found.is_read = true;
  return found;
}

void NamedOptions::ignore(std::initializer_list<const char*> names) const {
  for (const char* name : names) {
    if (has(name)) item(name);
  }
}

std::vector<std::string> NamedOptions::unread() const {
  std::vector<std::string> names;
  for (const auto& [name, entry] : items_) {
    // TensorFlow keeps names such as "_output_shapes" for notes to its own tools.
    if (!entry.is_read && !name.starts_with('_')) names.push_back(name);
  }
  return names;
}

const std::vector<double>& NamedOptions::numbers(const std::string& name, size_t count) const {
  const std::vector<double>& found = item(name).numbers;
  require(found.size() == count, "its option '{}' has {} numbers, but needs {}", name, found.size(),
          count);
  return found;
}

float NamedOptions::real(const std::string& name) const {
  return has(name) ? static_cast<float>(numbers(name, 1).front()) : 0;
}

Shape NamedOptions::integers(const std::string& name, size_t count) const {
  Shape whole;
  for (const double number : numbers(name, count)) {
    require(std::abs(number) <= INT32_MAX, "its option '{}' is out of range: {}", name, number);
    whole.push_back(static_cast<int64_t>(number));
  }
  return whole;
}

Shape struct_options(const Bytes& bytes, size_t count) {
  std::vector<int32_t> members(count);
  const size_t size = count * sizeof(int32_t);
  require(bytes.size() >= size, "its custom options have {} bytes, but need {}", bytes.size(),
          size);
  std::memcpy(members.data(), bytes.data(), size);
  return {members.begin(), members.end()};
}

}  // namespace falconet::tflite
