#include "platform/files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace falconet::platform {

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
InputFile::InputFile(const std::filesystem::path& path)
    : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (descriptor_ < 0 || fstat(descriptor_, &status) != 0) {
    error_ = {errno, std::generic_category()};
  } else if (!S_ISREG(status.st_mode)) {
    error_ = make_error_code(S_ISDIR(status.st_mode) ? std::errc::is_a_directory
                                                     : std::errc::not_supported);
  } else {
    size_ = status.st_size;
  }
}

InputFile::~InputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::error_code InputFile::read(size_t offset, std::span<std::byte> target) const {
  while (!target.empty()) {
    const ssize_t count =
        pread(descriptor_, target.data(), target.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return {count < 0 ? errno : ENODATA, std::generic_category()};
    target = target.subspan(count);
    offset += count;
  }
  return {};
}

std::shared_ptr<std::byte> InputFile::map() const {
  void* mapping = mmap(nullptr, size_, PROT_READ, MAP_SHARED, descriptor_, 0);
  if (mapping == MAP_FAILED) return nullptr;
  return {static_cast<std::byte*>(mapping), [size = size_](std::byte* at) { munmap(at, size); }};
}

bool fault_in(std::span<const std::byte> mapped) {
  // Linux before 5.14 lacks this advice, and answers EINVAL. The pages are then faulted in as they
  // are read.
  return madvise(const_cast<std::byte*>(mapped.data()), mapped.size(), MADV_POPULATE_READ) == 0 ||
         (errno != EFAULT && errno != EHWPOISON);
}

}  // namespace falconet::platform
