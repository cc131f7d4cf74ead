#include "base/error.hpp"

namespace falconet {

void throw_error(Error::Kind kind, fmt::string_view pattern, fmt::format_args arguments) {
  throw Error(kind, format_text(pattern, arguments));
}

}  // namespace falconet
