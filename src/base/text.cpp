#define FMT_HEADER_ONLY
// Clang 22 rejects the compile-time checks of format strings within the engine of {fmt} 10.
#if defined(__clang__)
#define FMT_CONSTEVAL
#endif
#include "base/text.hpp"

#include <fmt/ranges.h>

namespace falconet {

std::string format_text(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string to_text(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string to_text(const std::vector<int>& list) {
  return to_text(Shape(list.begin(), list.end()));
}

}  // namespace falconet
