#include "platform/shared_memory.hpp"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "platform/internal/errno_code.hpp"

namespace falconet::platform {

SharedMemory::~SharedMemory() {
  if (data_ != nullptr) munmap(data_, mapped_size_);
}

size_t SharedMemory::size() const {
  struct stat status{};
  if (kind_ == Kind::dma_buf) {
    // A dma-buf has no position for this to move, but a file's is shared with the application.
    status.st_size = lseek(descriptor(), 0, SEEK_END);
  } else if (fstat(descriptor(), &status) != 0) {
    return 0;
  }
  return static_cast<size_t>(std::clamp<int64_t>(status.st_size, 0, PTRDIFF_MAX));
}

std::error_code SharedMemory::map(size_t size) {
  const int protection = is_writable_ ? PROT_READ | PROT_WRITE : PROT_READ;
  return keep_mapping(mmap(nullptr, size, protection, MAP_SHARED, descriptor(), 0), size);
}

std::error_code SharedMemory::reserve(size_t size) {
  return keep_mapping(mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size);
}

std::error_code SharedMemory::keep_mapping(void* mapping, size_t size) {
  if (mapping == MAP_FAILED) return errno_code();
  data_ = static_cast<std::byte*>(mapping);
  mapped_size_ = size;
  return {};
}

}  // namespace falconet::platform
