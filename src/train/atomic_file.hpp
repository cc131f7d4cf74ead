#pragma once

#include <filesystem>
#include <string_view>

namespace falconet::train {

/// Writes a file beside `path` and then renames it, so that whatever happens, even a loss of power,
/// `path` holds either what it did or all of `contents`.
void write_atomically(const std::filesystem::path& path, std::string_view contents);

}  // namespace falconet::train
