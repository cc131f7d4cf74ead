#include "c_api/reporter.hpp"

#include <cstdio>

namespace falconet::interop {
namespace {

/// Only a variadic function can make the va_list that the callback takes.
void call_with_arguments(const Reporter& reporter, const char* format, ...) {
  std::va_list arguments;
  va_start(arguments, format);
  reporter.callback(reporter.user_data, format, arguments);
  va_end(arguments);
}

}  // namespace

void Reporter::error(std::string_view message) const {
  const int size = static_cast<int>(message.size());
  if (callback == nullptr) {
    std::fprintf(stderr, "ERROR: Falconet: %.*s\n", size, message.data());
  } else {
    call_with_arguments(*this, "Falconet: %.*s", size, message.data());
  }
}

void Reporter::notice(std::string_view message) {
  std::fprintf(stderr, "WARNING: Falconet: %.*s\n", static_cast<int>(message.size()),
               message.data());
}

}  // namespace falconet::interop
