#pragma once

// Printing, errors, and the wording of shapes and counts.

#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "falconet/tensor.hpp"

namespace falconet::cli {

/// Concatenates the parts, each formatted as a stream would print it.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

/// Throws an error that ends the command with exit status 1. The message should say what was found
/// and what is needed.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw std::runtime_error(concat(parts...));
}

// All text that may hold a name from a file is printed by one of these four, which make its control
// characters visible; see visible_text.hpp.

/// Prints one line of the result, on standard output.
void print(std::string_view line);

/// Prints several lines. The caller must pass each name in them through `visible`, because a name
/// may itself contain a newline.
void print_lines(std::string_view lines);

void print_json(std::string_view json);

/// Prints a message on standard error, where it doesn't mix with the result. Any line after its
/// first must be indented by two spaces.
void notice(std::string_view message);

/// The same, unless this message has been given before. Several threads may call it at once.
void notice_once(std::string_view message);

/// "[1, 3, ?, ?]"
std::string describe(const Shape& shape);

/// "float32 [1, 10]"
std::string describe(const Tensor& tensor);

/// "uint8 [1, 10], scale 0.00390625, zero point 0"
std::string describe(const TensorInfo& info);

/// "1 input", "2 inputs"
std::string counted(std::size_t count, std::string_view noun);

/// Messages give a list of up to this many items in full.
constexpr std::size_t short_list_size = 8;

/// "a, b", or for a list that isn't short "a, b, c and 57 more".
std::string list_of(const std::vector<std::string>& items);

}  // namespace falconet::cli
