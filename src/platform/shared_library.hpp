#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace falconet::platform {

/// A shared library that is loaded at run time, and stays loaded until the process ends.
class SharedLibrary {
 public:
  /// Looks for `file_name_of(name)` beside the binary that holds this code, and then on the
  /// system's search path.
  explicit SharedLibrary(std::string_view name);

  /// Loads a file of exactly this name, such as libvulkan.so.1, from the system's search path. On
  /// Linux, `symbol` then prefers a definition that is already global in the process, as linking
  /// would, so that tools that work through LD_PRELOAD see the calls.
  static SharedLibrary of_system(std::string file_name);

  /// Loads exactly that file. A relative path starts at the working folder.
  static SharedLibrary at_path(const std::filesystem::path& path);

  /// For "x", this is libx.so, libx.dylib or x.dll.
  static std::string file_name_of(std::string_view name);

  bool is_loaded() const { return handle_ != nullptr; }
  const std::string& file_name() const { return file_name_; }

  /// The loader's message, if loading failed.
  const std::string& error() const { return error_; }
  /// Whether the loader objected to this file itself, rather than to a library that it needs.
  bool is_missing() const { return is_missing_; }

  /// The address of an exported symbol, or null. The library must be loaded.
  void* symbol(const char* name) const;

 private:
  SharedLibrary() = default;
  /// `file` is a path, or a bare name to search for.
  void load(const std::filesystem::path& file);

  std::string file_name_;
  void* handle_ = nullptr;
  std::string error_;
  bool is_missing_ = false;
  bool allows_interposing_ = false;
};

}  // namespace falconet::platform
