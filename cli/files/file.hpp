#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace falconet::cli {

/// All the bytes of a file or a pipe.
std::string read_file(const std::string& path);

/// In lower case, with its dot.
std::string extension_of(const std::filesystem::path& path);

/// Replaces a file in one step: after a failure, the old one is still whole.
void write_file(const std::string& path, std::string_view bytes);

}  // namespace falconet::cli
