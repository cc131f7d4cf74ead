#pragma once

// Helpers that throw Error with a message in the syntax of {fmt}.

#include "base/text.hpp"
#include "falconet/error.hpp"

namespace falconet {

[[noreturn]] void throw_error(Error::Kind kind, fmt::string_view pattern,
                              fmt::format_args arguments);

template <class... Args>
[[noreturn]] void fail(Error::Kind kind, fmt::string_view pattern, const Args&... arguments) {
  throw_error(kind, pattern, fmt::make_format_args(arguments...));
}

/// Unless `holds`, refuses a model that breaks its format's rules. The message should say what was
/// found and what is needed; the specialiser adds the layer's name and input types. It is formatted
/// only on failure.
template <class... Args>
void require(bool holds, fmt::string_view pattern, const Args&... arguments) {
  if (!holds) [[unlikely]] {
    fail(Error::Kind::invalid_model, pattern, arguments...);
  }
}

/// Refuses a model that is valid, but needs something that Falconet lacks.
template <class... Args>
[[noreturn]] void unsupported(fmt::string_view pattern, const Args&... arguments) {
  fail(Error::Kind::unsupported, pattern, arguments...);
}

}  // namespace falconet
