#include "platform/shared_library.hpp"

#include "platform/internal/own_binary.hpp"
#include "platform/paths.hpp"

namespace falconet::platform {

SharedLibrary::SharedLibrary(std::string_view name) : file_name_(file_name_of(name)) {
  const std::filesystem::path file = path_from_utf8(file_name_);
  const std::filesystem::path beside = own_binary_path().replace_filename(file);
  std::error_code absent;
  const bool is_beside = beside.is_absolute() && std::filesystem::exists(beside, absent);
  load(is_beside ? beside : file);
  if (is_beside) is_missing_ = false;
}

SharedLibrary SharedLibrary::of_system(std::string file_name) {
  SharedLibrary library;
  library.file_name_ = std::move(file_name);
  library.allows_interposing_ = true;
  library.load(path_from_utf8(library.file_name_));
  return library;
}

SharedLibrary SharedLibrary::at_path(const std::filesystem::path& path) {
  // The loader searches for a name that has no folder.
  const std::filesystem::path file = path.has_parent_path() ? path : "." / path;
  SharedLibrary library;
  library.file_name_ = to_utf8(file);
  library.load(file);
  return library;
}

}  // namespace falconet::platform
