#pragma once

// Checks of what the caller gives.

#include <initializer_list>
#include <string_view>

#include "base/error.hpp"

namespace falconet::train {

/// Refuses an option or a tensor of the caller's.
template <class... Args>
void expect(bool holds, fmt::string_view pattern, const Args&... arguments) {
  if (!holds) fail(Error::Kind::invalid_argument, pattern, arguments...);
}

/// The tensor, or a copy if it isn't aligned to its elements, which a caller's view needn't be.
inline Tensor aligned(const Tensor& tensor) {
  const auto address = reinterpret_cast<std::uintptr_t>(tensor.data());
  return address % size_of(tensor.dtype()) == 0 ? tensor : tensor.clone();
}

/// The position of `name` among the choices, whatever its letter case and with "-" for "_". Throws
/// an Error that lists them.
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
