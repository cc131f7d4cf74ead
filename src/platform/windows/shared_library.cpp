#include "platform/shared_library.hpp"

#include "platform/errors.hpp"
#include "platform/windows/win32.hpp"

namespace falconet::platform {

std::string SharedLibrary::file_name_of(std::string_view name) {
  return std::string(name) + ".dll";
}

void SharedLibrary::load(const std::filesystem::path& file) {
  // The search covers the program's folder and the system's, but neither the working folder nor
  // PATH. What a library needs is also looked for beside it.
  std::error_code error;
  const bool is_path = file.has_parent_path();
  const std::filesystem::path name =
      is_path ? std::filesystem::absolute(file, error).make_preferred() : file;
  const DWORD search =
      LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | (is_path ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0);
  DWORD usual_mode = 0;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &usual_mode);  // A bad file would open a dialogue.
  handle_ = LoadLibraryExW(name.c_str(), nullptr, search);
  error = last_error_code();
  SetThreadErrorMode(usual_mode, nullptr);
  if (handle_ != nullptr) return;

  // The error is the same whether this file or another is absent. Loading it as data needs no
  // other.
  HMODULE as_data = LoadLibraryExW(name.c_str(), nullptr, search | LOAD_LIBRARY_AS_DATAFILE);
  const bool is_image = as_data != nullptr && error.value() != ERROR_BAD_EXE_FORMAT;
  if (as_data != nullptr) FreeLibrary(as_data);
  is_missing_ = !is_image;
  std::string reason = message_of(error);
  if (is_image && error.value() == ERROR_MOD_NOT_FOUND) reason = "a DLL that it needs wasn't found";
  if (!is_image && is_path && std::filesystem::exists(name, error))
    reason = "it isn't a DLL for this processor";
  error_ = file_name_ + ": " + reason;
}

void* SharedLibrary::symbol(const char* name) const {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), name));
}

}  // namespace falconet::platform
