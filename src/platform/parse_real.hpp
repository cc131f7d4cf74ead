#pragma once

// std::from_chars for floating-point numbers, which libc++ lacks before LLVM 20, and on macOS
// before version 26.

#include <charconv>

namespace falconet::platform {

/// Behaves as std::from_chars does, for float and double, by way of the C library. It ignores the
/// locale too.
template <class Real>
std::from_chars_result parse_real_with_strtod(const char* first, const char* last, Real& value);

/// Use this in place of std::from_chars for float and double.
template <class Real>
std::from_chars_result parse_real(const char* first, const char* last, Real& value) {
#if defined(__cpp_lib_to_chars)
  return std::from_chars(first, last, value);
#else
  return parse_real_with_strtod(first, last, value);
#endif
}

}  // namespace falconet::platform
