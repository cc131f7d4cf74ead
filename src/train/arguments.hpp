#pragma once

// Checks of the caller's options, tensors and checkpoints.

#include <initializer_list>
#include <string_view>

#include "base/error.hpp"

namespace falconet::train {

/// Unless `holds`, throws an Error of the kind `invalid_argument`.
template <class... Args>
void expect(bool holds, fmt::string_view pattern, const Args&... arguments) {
  if (!holds) fail(Error::Kind::invalid_argument, pattern, arguments...);
}

/// The index of `name` among the choices. Letter case is ignored, and "-" counts as "_". If there
/// is no such choice, it throws an Error that lists them.
inline size_t choose(std::string_view what, std::string_view name,
                     std::initializer_list<std::string_view> choices) {
  std::string plain(name);
  for (char& letter : plain) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter + 32);
    if (letter == '-') letter = '_';
  }
  std::string listed;
  for (const std::string_view& choice : choices) {
    if (choice == plain) return &choice - choices.begin();
    listed += text("{}{}", listed.empty() ? "" : ", ", choice);
  }
  fail(Error::Kind::invalid_argument, "there is no {} named '{}': choose one of {}", what, name,
       listed);
}

}  // namespace falconet::train
