#include "platform/files.hpp"

#include <algorithm>

#include "platform/windows/win32.hpp"

namespace falconet::platform {

void* map_view(HANDLE file, size_t size, bool is_writable) {
  HANDLE section = CreateFileMappingW(file, nullptr, is_writable ? PAGE_READWRITE : PAGE_READONLY,
                                      0, 0, nullptr);
  if (section == nullptr) return nullptr;
  void* view = MapViewOfFile(section, is_writable ? FILE_MAP_WRITE : FILE_MAP_READ, 0, 0, size);
  const DWORD error = GetLastError();
  CloseHandle(section);  // The view keeps it alive.
  SetLastError(error);
  return view;
}

// The flag lets a folder be opened too, so that the error can say what it is.
InputFile::InputFile(const std::filesystem::path& path)
    : handle_(as_integer(CreateFileW(path.c_str(), GENERIC_READ, share_all, nullptr, OPEN_EXISTING,
                                     FILE_FLAG_BACKUP_SEMANTICS, nullptr))) {
  FILE_STANDARD_INFO status{};
  if (handle_ != -1 && GetFileType(as_handle(handle_)) != FILE_TYPE_DISK) {
    error_ = make_error_code(std::errc::not_supported);
  } else if (handle_ == -1 || !GetFileInformationByHandleEx(as_handle(handle_), FileStandardInfo,
                                                            &status, sizeof status)) {
    error_ = last_error_code();
  } else if (status.Directory) {
    error_ = make_error_code(std::errc::is_a_directory);
  } else {
    set_size(status.EndOfFile.QuadPart);
  }
}

InputFile::~InputFile() {
  if (handle_ != -1) CloseHandle(as_handle(handle_));
}

std::error_code InputFile::read(size_t offset, std::span<std::byte> target) const {
  while (!target.empty()) {
    OVERLAPPED position{};
    position.Offset = static_cast<DWORD>(offset);
    position.OffsetHigh = static_cast<DWORD>(uint64_t{offset} >> 32);
    DWORD count = 0;
    const auto wanted = static_cast<DWORD>(std::min(target.size(), largest_transfer));
    if (!ReadFile(as_handle(handle_), target.data(), wanted, &count, &position))
      return last_error_code();
    if (count == 0) return {ERROR_HANDLE_EOF, std::system_category()};
    target = target.subspan(count);
    offset += count;
  }
  return {};
}

std::shared_ptr<std::byte> InputFile::map() const {
  void* view = map_view(as_handle(handle_), size_, false);
  if (view == nullptr) return nullptr;
  return {static_cast<std::byte*>(view), [](std::byte* at) { UnmapViewOfFile(at); }};
}

bool fault_in(std::span<const std::byte> mapped) {
  WIN32_MEMORY_RANGE_ENTRY range{const_cast<std::byte*>(mapped.data()), mapped.size()};
  PrefetchVirtualMemory(GetCurrentProcess(), 1, &range, 0);
  return true;
}

}  // namespace falconet::platform
