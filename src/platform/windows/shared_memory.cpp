#include "platform/shared_memory.hpp"

#include <io.h>

#include <algorithm>

#include "platform/windows/win32.hpp"

namespace falconet::platform {

// A file can't shrink while it is mapped.
SharedMemory::SharedMemory(int descriptor) : descriptor_(descriptor), kind_(Kind::other) {
  HANDLE file = as_handle(_get_osfhandle(descriptor));
  if (GetFileType(file) != FILE_TYPE_DISK) return;
  kind_ = Kind::file;
  // Trying is the one documented way to learn a handle's access.
  void* trial = map_view(file, 1, true);
  is_writable_ = trial != nullptr;
  if (is_writable_) UnmapViewOfFile(trial);
}

SharedMemory::~SharedMemory() {
  // What isn't a view came from `reserve`.
  if (data_ != nullptr && !UnmapViewOfFile(data_)) VirtualFree(data_, 0, MEM_RELEASE);
}

size_t SharedMemory::size() const {
  return static_cast<size_t>(std::clamp<int64_t>(_filelengthi64(descriptor()), 0, PTRDIFF_MAX));
}

std::error_code SharedMemory::map(size_t size) {
  return keep_mapping(map_view(as_handle(_get_osfhandle(descriptor())), size, is_writable_), size);
}

std::error_code SharedMemory::reserve(size_t size) {
  return keep_mapping(VirtualAlloc(nullptr, size, MEM_RESERVE, PAGE_NOACCESS), size);
}

std::error_code SharedMemory::keep_mapping(void* mapping, size_t size) {
  data_ = static_cast<std::byte*>(mapping);
  mapped_size_ = size;
  return mapping != nullptr ? std::error_code() : last_error_code();
}

}  // namespace falconet::platform
