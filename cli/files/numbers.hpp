#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace falconet::cli {

/// Whether the bytes look like text: they aren't empty, and have no control characters but white
/// space.
bool is_text(std::string_view bytes);

/// Parses the numbers in a text. They may be separated by white space, commas, semicolons, colons,
/// bars, quotes or brackets, and "# " starts a comment. Anything else is an error that names
/// `source` and the line, and so is what may be a decimal comma or a missing value.
std::vector<double> parse_numbers(std::string_view text, const std::string& source);

}  // namespace falconet::cli
