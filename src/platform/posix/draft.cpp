#include "platform/internal/draft.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>

#include "platform/internal/errno_code.hpp"
#include "platform/posix/variant.hpp"

namespace falconet::platform {
namespace {

/// Marks a draft as belonging to a live writer, and returns its descriptor. On a file system
/// without locks this fails, which is harmless: `remove_if_abandoned` can't lock the draft either,
/// and so leaves it alone.
int locked(int descriptor) {
  while (descriptor >= 0 && flock(descriptor, LOCK_EX) != 0 && errno == EINTR) {
  }
  return descriptor;
}

}  // namespace

Draft::~Draft() {
  if (handle_ >= 0) close(static_cast<int>(handle_));
}

std::error_code Draft::create(const std::filesystem::path& name) {
  handle_ = locked(open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  return handle_ >= 0 ? std::error_code() : errno_code();
}

bool Draft::create_unnamed(const std::filesystem::path& folder) {
  handle_ = locked(open_unnamed_file(folder));
  return handle_ >= 0;
}

bool Draft::link(const std::filesystem::path& name) const {
  return link_unnamed_file(static_cast<int>(handle_), name);
}

void Draft::copy_permissions(const std::filesystem::path& original) const {
  struct stat old{};
  if (stat(original.c_str(), &old) == 0) fchmod(static_cast<int>(handle_), old.st_mode & ~S_IFMT);
}

std::error_code Draft::write(std::string_view contents) const {
  while (!contents.empty()) {
    // macOS refuses a larger count.
    const ssize_t written = ::write(static_cast<int>(handle_), contents.data(),
                                    std::min<size_t>(contents.size(), INT_MAX));
    if (written >= 0) {
      contents.remove_prefix(written);
    } else if (errno != EINTR) {
      return errno_code();
    }
  }
  return {};
}

std::error_code Draft::flush() const {
  return flush_to_disk(static_cast<int>(handle_)) ? std::error_code() : errno_code();
}

std::error_code Draft::replace(const std::filesystem::path& name,
                               const std::filesystem::path& target) const {
  return std::rename(name.c_str(), target.c_str()) == 0 ? std::error_code() : errno_code();
}

void Draft::remove_if_abandoned(const std::filesystem::path& name) {
  const int descriptor = open(name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return;
  if (flock(descriptor, LOCK_SH | LOCK_NB) == 0) unlink(name.c_str());
  close(descriptor);
}

}  // namespace falconet::platform
