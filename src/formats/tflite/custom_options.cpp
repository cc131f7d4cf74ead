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

}  // namespace

NamedOptions::NamedOptions(const Bytes& bytes) {
  // The copy is aligned, and ends in a zero, since the verifier doesn't check that keys do.
  std::vector<uint8_t> copy(bytes.as<const uint8_t>(), bytes.as<const uint8_t>() + bytes.size());
  copy.push_back(0);
  std::vector<uint8_t> visited;
  require(bytes.size() <= max_size &&
              flexbuffers::VerifyBuffer(copy.data(), bytes.size(), &visited) &&
              flexbuffers::GetRoot(copy.data(), bytes.size()).IsMap(),
          "its custom options are missing or damaged: their {} bytes aren't a FlexBuffers map",
          bytes.size());
  const flexbuffers::Map map = flexbuffers::GetRoot(copy.data(), bytes.size()).AsMap();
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
