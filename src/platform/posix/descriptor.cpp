#include "platform/descriptor.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "platform/internal/errno_code.hpp"

namespace falconet::platform {

DuplicateDescriptor::DuplicateDescriptor(int original)
    : descriptor_(fcntl(original, F_DUPFD_CLOEXEC, 0)) {
  if (descriptor_ < 0) throw std::system_error(errno_code());
}

DuplicateDescriptor::~DuplicateDescriptor() {
  if (descriptor_ >= 0) close(descriptor_);
}

}  // namespace falconet::platform
