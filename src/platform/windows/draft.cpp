#include "platform/internal/draft.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "platform/windows/win32.hpp"

namespace falconet::platform {
namespace {

/// Renames an open file as POSIX would, even while others have the target open. Only NTFS can.
bool rename_over_open_file(HANDLE file, const std::filesystem::path& target) {
  // FileRenameInfoEx, with FILE_RENAME_FLAG_REPLACE_IF_EXISTS and FILE_RENAME_FLAG_POSIX_SEMANTICS,
  // which older headers lack. The flags take the place of the request's first field.
  constexpr auto extended_rename = static_cast<FILE_INFO_BY_HANDLE_CLASS>(22);
  constexpr DWORD flags = 3;
  std::error_code error;
  const std::wstring name = std::filesystem::absolute(target, error).native();
  const size_t name_size = name.size() * sizeof(wchar_t);
  std::vector<std::byte> request(sizeof(FILE_RENAME_INFO) + name_size);
  std::memcpy(request.data(), &flags, sizeof flags);
  std::memcpy(&request[offsetof(FILE_RENAME_INFO, FileName)], name.data(), name_size);
  reinterpret_cast<FILE_RENAME_INFO*>(request.data())->FileNameLength =
      static_cast<DWORD>(name_size);
  return !error && SetFileInformationByHandle(file, extended_rename, request.data(),
                                              static_cast<DWORD>(request.size()));
}

}  // namespace

Draft::~Draft() {
  if (handle_ != -1) CloseHandle(as_handle(handle_));
}

// Being open is what marks a draft as live.
std::error_code Draft::create(const std::filesystem::path& name) {
  handle_ = as_integer(CreateFileW(name.c_str(), GENERIC_WRITE | DELETE, share_all, nullptr,
                                   CREATE_NEW, FILE_ATTRIBUTE_NORMAL, nullptr));
  return handle_ != -1 ? std::error_code() : last_error_code();
}

// Every file has a name on Windows.
bool Draft::create_unnamed(const std::filesystem::path& /*folder*/) { return false; }
bool Draft::link(const std::filesystem::path& /*name*/) const { return false; }

void Draft::copy_permissions(const std::filesystem::path& original) const {
  DWORD size = 0;
  GetFileSecurityW(original.c_str(), DACL_SECURITY_INFORMATION, nullptr, 0, &size);
  std::vector<std::byte> permissions(size);
  if (!GetFileSecurityW(original.c_str(), DACL_SECURITY_INFORMATION, permissions.data(), size,
                        &size))
    return;
  // Asking for this right in `create` would have made that fail where the user lacks it.
  HANDLE file = ReOpenFile(as_handle(handle_), READ_CONTROL | WRITE_DAC, share_all, 0);
  if (file == INVALID_HANDLE_VALUE) return;
  SetKernelObjectSecurity(file, DACL_SECURITY_INFORMATION, permissions.data());
  CloseHandle(file);
}

std::error_code Draft::write(std::string_view contents) const {
  for (DWORD count = 0; !contents.empty(); contents.remove_prefix(count)) {
    const auto wanted = static_cast<DWORD>(std::min(contents.size(), largest_transfer));
    if (!WriteFile(as_handle(handle_), contents.data(), wanted, &count, nullptr))
      return last_error_code();
  }
  return {};
}

std::error_code Draft::flush() const {
  return FlushFileBuffers(as_handle(handle_)) ? std::error_code() : last_error_code();
}

std::error_code Draft::replace(const std::filesystem::path& name,
                               const std::filesystem::path& target) const {
  // Virus scanners and indexers hold a file for a moment, so this tries for half a second.
  for (DWORD milliseconds = 1;; milliseconds *= 2) {
    if (rename_over_open_file(as_handle(handle_), target) ||
        MoveFileExW(name.c_str(), target.c_str(), MOVEFILE_REPLACE_EXISTING)) {
      return {};
    }
    const std::error_code error = last_error_code();
    const bool may_pass =
        error.value() == ERROR_ACCESS_DENIED || error.value() == ERROR_SHARING_VIOLATION;
    if (!may_pass || milliseconds > 256) return error;
    Sleep(milliseconds);
  }
}

void Draft::remove_if_abandoned(const std::filesystem::path& name) {
  // Since this shares nothing, it fails while anyone else has the file open.
  HANDLE file = CreateFileW(name.c_str(), DELETE, 0, nullptr, OPEN_EXISTING,
                            FILE_FLAG_DELETE_ON_CLOSE | FILE_FLAG_OPEN_REPARSE_POINT, nullptr);
  if (file != INVALID_HANDLE_VALUE) CloseHandle(file);
}

}  // namespace falconet::platform
