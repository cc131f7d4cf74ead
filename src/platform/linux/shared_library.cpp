#include "platform/shared_library.hpp"

#include <dlfcn.h>

namespace falconet::platform {

SharedLibrary::SharedLibrary(std::string_view name)
    : file_name_(std::string("lib").append(name).append(".so")),
      handle_(dlopen(file_name_.c_str(), RTLD_NOW | RTLD_LOCAL)),
      error_(handle_ == nullptr ? dlerror() : "") {}

bool SharedLibrary::is_missing() const { return error_.starts_with(file_name_); }

void* SharedLibrary::symbol(const char* name) const { return dlsym(handle_, name); }

}  // namespace falconet::platform
