#pragma once

#include <optional>
#include <string_view>

namespace falconet::cli {

struct Character {
  char32_t code;
  size_t size;
};

/// Decodes the first character. Returns nothing if it isn't valid UTF-8, as overlong forms and
/// surrogates aren't.
std::optional<Character> first_character(std::string_view text);

}  // namespace falconet::cli
