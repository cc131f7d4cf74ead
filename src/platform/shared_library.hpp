#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace falconet::platform {

/// A shared library that is loaded at run time, and stays loaded until the process ends.
class SharedLibrary {
 public:
  /// `name` has no prefix or suffix: on Linux, "x" stands for libx.so. The file is looked for on
  /// the search path of the binary that holds this code, which for Falconet is its own folder.
  explicit SharedLibrary(std::string_view name);

  /// Loads exactly that file. A relative path starts at the working folder.
  static SharedLibrary at_path(const std::filesystem::path& path);

  bool is_loaded() const { return handle_ != nullptr; }
  const std::string& file_name() const { return file_name_; }

  /// The loader's message, if loading failed.
  const std::string& error() const { return error_; }
  /// Whether the loader objected to this file itself, rather than to a library that it needs.
  bool is_missing() const;

  /// The address of an exported symbol, or null. The library must be loaded.
  void* symbol(const char* name) const;

 private:
  SharedLibrary() = default;
  void load(std::string file_name);

  std::string file_name_;
  void* handle_ = nullptr;
  std::string error_;
};

}  // namespace falconet::platform
