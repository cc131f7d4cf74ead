#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

namespace falconet::cli {

/// Splits UTF-8 text into lines that end in LF, CR or CRLF, and drops a byte-order mark.
inline std::vector<std::string_view> lines_of(std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, text.find_first_of("\r\n")));
    text.remove_prefix(lines.back().size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(1, text.size()));
  }
  return lines;
}

}  // namespace falconet::cli
