#pragma once

// String formatting with {fmt}.

#include <fmt/core.h>

#include <string>

#include "falconet/tensor.hpp"

namespace falconet {

/// {fmt}'s engine is compiled once, behind this call, which keeps every other file quick to build.
std::string format_text(fmt::string_view pattern, fmt::format_args arguments);

/// Use this in place of fmt::format. It also prints DType, Shape and std::vector<int>.
template <class... Args>
std::string text(fmt::string_view pattern, const Args&... arguments) {
  return format_text(pattern, fmt::make_format_args(arguments...));
}

/// A list is printed as "[1, 224, 224, 3]".
std::string to_text(const Shape& shape);
std::string to_text(const std::vector<int>& list);
inline std::string to_text(DType dtype) { return std::string(name_of(dtype)); }

/// A base for fmt::formatter, for any type that has a `to_text`.
template <class T>
struct TextFormatter {
  constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  auto format(const T& value, fmt::format_context& context) const {
    auto out = context.out();
    for (const char letter : to_text(value)) *out++ = letter;
    return out;
  }
};

}  // namespace falconet

template <>
struct fmt::formatter<falconet::Shape> : falconet::TextFormatter<falconet::Shape> {};
template <>
struct fmt::formatter<std::vector<int>> : falconet::TextFormatter<std::vector<int>> {};
template <>
struct fmt::formatter<falconet::DType> : falconet::TextFormatter<falconet::DType> {};
