#include "platform/shared_library.hpp"

#include <dlfcn.h>

namespace falconet::platform {

SharedLibrary::SharedLibrary(std::string_view name) {
  load(std::string("lib").append(name).append(".so"));
}

SharedLibrary SharedLibrary::at_path(const std::filesystem::path& path) {
  SharedLibrary library;
  // The loader searches for a name that has no slash.
  library.load(path.has_parent_path() ? path : "." / path);
  return library;
}

void SharedLibrary::load(std::string file_name) {
  file_name_ = std::move(file_name);
  handle_ = dlopen(file_name_.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle_ == nullptr) error_ = dlerror();
}

bool SharedLibrary::is_missing() const { return error_.starts_with(file_name_); }

void* SharedLibrary::symbol(const char* name) const { return dlsym(handle_, name); }

}  // namespace falconet::platform
