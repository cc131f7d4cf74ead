#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace falconet::cli {

/// Whether there are bytes, and none is a control character other than white space.
bool is_text(std::string_view bytes);

/// The numbers in a text, in order. White space, commas, semicolons, colons, bars, quotes and
/// brackets part them, and "# " starts a comment. Throws, naming `source` and the line, for
/// anything else and for what may be a decimal comma or a missing value.
std::vector<double> parse_numbers(std::string_view text, const std::string& source);

}  // namespace falconet::cli
