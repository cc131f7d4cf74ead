#include "base/error.hpp"

namespace falconet {

// With this defined here, the library holds the only copy of Error's type information. libc++, as
// on Android, matches a handler by that copy's address, so a binary with its own would catch
// nothing.
Error::~Error() = default;

void throw_error(Error::Kind kind, fmt::string_view pattern, fmt::format_args arguments) {
  throw Error(kind, format_text(pattern, arguments));
}

}  // namespace falconet
