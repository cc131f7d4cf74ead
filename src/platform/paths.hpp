#pragma once

// Conversions between paths and text, which in Falconet is always UTF-8. On Windows, the standard
// library's own conversions, `path::string` and the constructor from `char`, use the program's code
// page instead. Elsewhere a path is bytes, and these leave it as it is.

#include <filesystem>
#include <string>
#include <string_view>

namespace falconet {

/// Neither of these refuses ill-formed text: on Windows, its faults become U+FFFD.
std::filesystem::path path_from_utf8(std::string_view text);
std::string to_utf8(const std::filesystem::path& path);

}  // namespace falconet
