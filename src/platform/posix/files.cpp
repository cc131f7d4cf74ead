#include "platform/files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "platform/internal/errno_code.hpp"

namespace falconet::platform {

static_assert(sizeof(off_t) == 8, "define _FILE_OFFSET_BITS as 64");

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
InputFile::InputFile(const std::filesystem::path& path)
    : handle_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (handle_ < 0 || fstat(static_cast<int>(handle_), &status) != 0) {
    error_ = errno_code();
  } else if (!S_ISREG(status.st_mode)) {
    error_ = make_error_code(S_ISDIR(status.st_mode) ? std::errc::is_a_directory
                                                     : std::errc::not_supported);
  } else {
    set_size(status.st_size);
  }
}

InputFile::~InputFile() {
  if (handle_ >= 0) close(static_cast<int>(handle_));
}

std::error_code InputFile::read(size_t offset, std::span<std::byte> target) const {
  while (!target.empty()) {
    // macOS refuses a larger count.
    const ssize_t count =
        pread(static_cast<int>(handle_), target.data(), std::min<size_t>(target.size(), INT_MAX),
              static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return {count < 0 ? errno : ENODATA, std::generic_category()};
    target = target.subspan(count);
    offset += count;
  }
  return {};
}

std::shared_ptr<std::byte> InputFile::map() const {
  void* mapping = mmap(nullptr, size_, PROT_READ, MAP_SHARED, static_cast<int>(handle_), 0);
  if (mapping == MAP_FAILED) return nullptr;
  return {static_cast<std::byte*>(mapping), [size = size_](std::byte* at) { munmap(at, size); }};
}

}  // namespace falconet::platform
