#pragma once

#include <filesystem>
#include <string_view>

namespace falconet::train {

/// Calls `replace_file`, and throws Error if that fails or if `path` exists and isn't a regular
/// file.
void write_atomically(const std::filesystem::path& path, std::string_view contents);

}  // namespace falconet::train
