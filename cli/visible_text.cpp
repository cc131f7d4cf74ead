#include "visible_text.hpp"

#include <array>
#include <bit>
#include <optional>

namespace falconet::cli {
namespace {

struct Character {
  char32_t code;
  size_t size;
};

/// Decodes the first character. Returns nothing if it isn't valid UTF-8, as overlong forms and
/// surrogates aren't.
std::optional<Character> first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const size_t size = std::countl_one(lead);
  if (size == 0) return Character{lead, 1};
  if (size == 1 || size > 4 || size > text.size()) return std::nullopt;
  char32_t code = lead & (0x7F >> size);
  for (const char next : text.substr(1, size - 1)) {
    if ((next & 0xC0) != 0x80) return std::nullopt;
    code = code << 6 | (next & 0x3F);
  }
  constexpr std::array<char32_t, 3> least{0x80, 0x800, 0x10000};
  if (code < least.at(size - 2) || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
    return std::nullopt;
  }
  return Character{code, size};
}

bool is_control(char32_t code) {
  const auto within = [code](char32_t first, char32_t last) {
    return code >= first && code <= last;
  };
  // After C0, DEL and C1 come the directional marks, the line and paragraph separators with the
  // embeddings and overrides, and the isolates.
  return code < 0x20 || within(0x7F, 0x9F) || code == 0x061C || within(0x200E, 0x200F) ||
         within(0x2028, 0x202E) || within(0x2066, 0x2069);
}

std::string escape(std::string prefix, char32_t code, int digits) {
  constexpr std::string_view hexadecimal = "0123456789abcdef";
  while (digits-- > 0) prefix += hexadecimal[code >> 4 * digits & 15];
  return prefix;
}

std::string escape_controls(std::string_view text, bool is_json) {
  std::string result;
  while (!text.empty()) {
    const std::optional<Character> character = first_character(text);
    const auto [code, size] = character.value_or(Character{static_cast<unsigned char>(text[0]), 1});
    // A raw newline in JSON can only be white space between values, so it is kept.
    if (character && (!is_control(code) || (is_json && code == '\n'))) {
      result += text.substr(0, size);
    } else {
      result += size == 1 && !is_json ? escape("\\x", code, 2) : escape("\\u", code, 4);
    }
    text.remove_prefix(size);
  }
  return result;
}

}  // namespace

std::string visible(std::string_view text) { return escape_controls(text, false); }

std::string visible_json(std::string_view json) { return escape_controls(json, true); }

}  // namespace falconet::cli
