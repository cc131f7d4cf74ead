#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace falconet::cli {

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using OpenFile = std::unique_ptr<std::FILE, FileCloser>;

/// Opens a file or a pipe for reading, or throws.
OpenFile open_file(const std::string& path);

/// Throws if reading `file` has failed, which is otherwise just like reaching its end.
void check_reading(std::FILE* file, const std::string& name);

/// All the bytes of a file or a pipe.
std::string read_file(const std::string& path);

/// In lower case, with its dot.
std::string extension_of(const std::filesystem::path& path);

/// Replaces a file in one step: after a failure, the old one is still whole.
void write_file(const std::string& path, std::string_view bytes);

}  // namespace falconet::cli
