#include "visible_text.hpp"

#include "utf8.hpp"

namespace falconet::cli {
namespace {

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
