#include <fcntl.h>
#include <unistd.h>

#include "platform/posix/variant.hpp"

namespace falconet::platform {

// macOS can't give a name to a file that has none.
int open_unnamed_file(const std::filesystem::path& /*folder*/) { return -1; }
bool link_unnamed_file(int /*descriptor*/, const std::filesystem::path& /*name*/) { return false; }

bool flush_to_disk(int descriptor) {
  // `fsync` leaves the data in the drive's cache, but is all that some file systems offer.
  return fcntl(descriptor, F_FULLFSYNC) == 0 || fsync(descriptor) == 0;
}

}  // namespace falconet::platform
