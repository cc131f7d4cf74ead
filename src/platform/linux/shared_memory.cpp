#include "platform/shared_memory.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>

#include "platform/internal/errno_code.hpp"

namespace falconet::platform {
namespace {

// The kernel's headers that define these are absent from some toolchains, and too old in others.
constexpr int dma_buf_file_system = 0x444d4142;             // DMA_BUF_MAGIC
constexpr int anonymous_inode_file_system = 0x09041934;     // ANON_INODE_FS_MAGIC
constexpr auto sync_request = _IOW('b', 0, std::uint64_t);  // DMA_BUF_IOCTL_SYNC
constexpr std::uint64_t sync_read = 1;                      // DMA_BUF_SYNC_READ, and so on
constexpr std::uint64_t sync_write = 2;
constexpr std::uint64_t sync_start = 0;
constexpr std::uint64_t sync_end = 4;

SharedMemory::Kind kind_of_descriptor(int descriptor) {
  struct statfs system{};
  struct stat status{};
  if (fstatfs(descriptor, &system) != 0 || fstat(descriptor, &status) != 0) {
    return SharedMemory::Kind::other;
  }
  // Before Linux 5.3, a dma-buf is an anonymous inode, and the only sort that has a size.
  if (system.f_type == dma_buf_file_system ||
      (system.f_type == anonymous_inode_file_system && lseek(descriptor, 0, SEEK_END) > 0)) {
    return SharedMemory::Kind::dma_buf;
  }
  return S_ISREG(status.st_mode) ? SharedMemory::Kind::file : SharedMemory::Kind::other;
}

std::error_code synchronise_dma_buf(int descriptor, std::uint64_t phase, bool writes) {
  std::uint64_t flags = phase | sync_read | (writes ? sync_write : 0);
  while (ioctl(descriptor, sync_request, &flags) != 0) {
    if (errno != EINTR && errno != EAGAIN) return errno_code();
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

std::error_code SharedMemory::begin_access(bool writes) const {
  return synchronise_dma_buf(descriptor(), sync_start, writes);
}

std::error_code SharedMemory::end_access(bool writes) const {
  return synchronise_dma_buf(descriptor(), sync_end, writes);
}

std::error_code SharedMemory::wait_for_devices(bool writes) const {
  pollfd request{descriptor(), static_cast<short>(writes ? POLLOUT : POLLIN), 0};
  while (poll(&request, 1, -1) < 0) {
    if (errno != EINTR) return errno_code();
  }
  return {};
}

}  // namespace falconet::platform
