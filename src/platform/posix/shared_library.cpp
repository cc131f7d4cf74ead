#include "platform/shared_library.hpp"

#include <dlfcn.h>

#include "platform/posix/variant.hpp"

namespace falconet::platform {

void SharedLibrary::load(const std::filesystem::path& file) {
  if (is_static_program()) {
    error_ = "a statically linked program can't load libraries; use a dynamically linked build";
    is_missing_ = true;
    return;
  }
  handle_ = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle_ != nullptr) return;
  error_ = dlerror();
  is_missing_ = blames_file_itself(error_, file.native());
}

void* SharedLibrary::symbol(const char* name) const {
  void* interposed = allows_interposing_ ? interposed_symbol(name) : nullptr;
  return interposed != nullptr ? interposed : dlsym(handle_, name);
}

}  // namespace falconet::platform
