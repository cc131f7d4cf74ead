#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace falconet::train {

/// Calls `replace_file`, and throws Error if that fails or if `path` exists and isn't a regular
/// file.
void write_atomically(const std::filesystem::path& path, std::string_view contents);

/// In lower case, with its dot.
std::string extension_of(const std::filesystem::path& path);

}  // namespace falconet::train
