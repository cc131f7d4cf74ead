#pragma once

// What the JSON reports share. nlohmann/json is slow to compile, so every file that uses it lies in
// this folder, which is built as one translation unit.

#include <initializer_list>
#include <nlohmann/json.hpp>
#include <string>

namespace falconet::cli {

using Json = nlohmann::ordered_json;

struct JsonMember {
  const char* key;
  /// Mutable, so that `object_of` can move it out of an initializer list.
  mutable Json value;
};

/// An object with these members, in this order. Json's own braces would do the same, but they
/// instantiate templates for each length of key, and expand to far more code.
Json object_of(std::initializer_list<JsonMember> members);

/// An array of what `convert` gives for each item.
template <class Items, class Convert>
Json array_of(const Items& items, const Convert& convert) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(convert(item));
  return array;
}

/// JSON text, indented or on one line. Bytes that aren't UTF-8, as paths and names may hold, become
/// U+FFFD, and a number that isn't finite becomes null.
std::string indented(const Json& json);
std::string one_line(const Json& json);

}  // namespace falconet::cli
