#include "platform/shared_memory.hpp"

#include <fcntl.h>
#include <sys/stat.h>

namespace falconet::platform {

SharedMemory::SharedMemory(int descriptor) : descriptor_(descriptor), kind_(Kind::other) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0) return;
  // An object from `shm_open` has no type of file. Its size can be set only once.
  const bool is_memory_object = (status.st_mode & S_IFMT) == 0;
  can_shrink_ = S_ISREG(status.st_mode);
  if (is_memory_object || can_shrink_) kind_ = Kind::file;
  is_writable_ = (fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_RDWR;
}

}  // namespace falconet::platform
