#include "platform/shared_memory.hpp"

#include <fcntl.h>
#include <linux/dma-buf.h>
#include <linux/magic.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace falconet::platform {
namespace {

std::error_code latest_error() { return {errno, std::generic_category()}; }

SharedMemory::Kind kind_of_descriptor(int descriptor) {
  // Older kernels' headers lack this number, which is DMA_BUF_MAGIC.
  constexpr long dma_buf_file_system = 0x444d4142;
  struct statfs system{};
  struct stat status{};
  if (fstatfs(descriptor, &system) != 0 || fstat(descriptor, &status) != 0) {
    return SharedMemory::Kind::other;
  }
  // Before Linux 5.3, a dma-buf is an anonymous inode, and the only sort that has a size.
  if (system.f_type == dma_buf_file_system ||
      (system.f_type == ANON_INODE_FS_MAGIC && lseek(descriptor, 0, SEEK_END) > 0)) {
    return SharedMemory::Kind::dma_buf;
  }
  return S_ISREG(status.st_mode) ? SharedMemory::Kind::file : SharedMemory::Kind::other;
}

std::error_code synchronise_dma_buf(int descriptor, std::uint64_t phase, bool writes) {
  const std::uint64_t access = writes ? DMA_BUF_SYNC_RW : DMA_BUF_SYNC_READ;
  dma_buf_sync request{phase | access};
  while (ioctl(descriptor, DMA_BUF_IOCTL_SYNC, &request) != 0) {
    if (errno != EINTR && errno != EAGAIN) return latest_error();
  }
  return {};
}

}  // namespace

SharedMemory::SharedMemory(int descriptor)
    : descriptor_(descriptor), kind_(kind_of_descriptor(descriptor)) {
  // A file system that has no seals answers with an error.
  const int seals = std::max(fcntl(descriptor, F_GET_SEALS), 0);
  // This is F_SEAL_FUTURE_WRITE, which came with Linux 5.1.
  constexpr int seal_of_future_writes = 0x10;
  is_writable_ = (fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_RDWR &&
                 (seals & (F_SEAL_WRITE | seal_of_future_writes)) == 0;
  can_shrink_ = kind_ == Kind::file && (seals & F_SEAL_SHRINK) == 0;
}

SharedMemory::~SharedMemory() {
  if (data_ != nullptr) munmap(data_, mapped_size_);
}

size_t SharedMemory::size() const {
  // A dma-buf has no position for this to move, but a file's is shared with the application.
  if (kind_ == Kind::dma_buf) return std::max<off_t>(lseek(descriptor(), 0, SEEK_END), 0);
  struct stat status{};
  return fstat(descriptor(), &status) == 0 ? status.st_size : 0;
}

std::error_code SharedMemory::map(size_t size) {
  const int protection = is_writable_ ? PROT_READ | PROT_WRITE : PROT_READ;
  return keep_mapping(mmap(nullptr, size, protection, MAP_SHARED, descriptor(), 0), size);
}

std::error_code SharedMemory::reserve(size_t size) {
  return keep_mapping(mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size);
}

std::error_code SharedMemory::keep_mapping(void* mapping, size_t size) {
  if (mapping == MAP_FAILED) return latest_error();
  data_ = static_cast<std::byte*>(mapping);
  mapped_size_ = size;
  return {};
}

std::error_code SharedMemory::begin_access(bool writes) const {
  return synchronise_dma_buf(descriptor(), DMA_BUF_SYNC_START, writes);
}

std::error_code SharedMemory::end_access(bool writes) const {
  return synchronise_dma_buf(descriptor(), DMA_BUF_SYNC_END, writes);
}

std::error_code SharedMemory::wait_for_devices(bool writes) const {
  pollfd request{descriptor(), static_cast<short>(writes ? POLLOUT : POLLIN), 0};
  while (poll(&request, 1, -1) < 0) {
    if (errno != EINTR) return latest_error();
  }
  return {};
}

}  // namespace falconet::platform
