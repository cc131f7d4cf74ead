#include <fcntl.h>
#include <unistd.h>

#include <string>

#include "platform/posix/variant.hpp"

namespace falconet::platform {

int open_unnamed_file([[maybe_unused]] const std::filesystem::path& folder) {
#if defined(__ANDROID__)
  return -1;  // An app may not make hard links, so it could never name the file.
#else
  return open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
#endif
}

bool link_unnamed_file(int descriptor, const std::filesystem::path& name) {
  const std::string source = "/proc/self/fd/" + std::to_string(descriptor);
  return linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

bool flush_to_disk(int descriptor) { return fsync(descriptor) == 0; }

}  // namespace falconet::platform
