// Only Linux has dma-bufs. Elsewhere no descriptor is of that kind, so any such call is a mistake.

#include "platform/shared_memory.hpp"

namespace falconet::platform {

#if !defined(__linux__)

std::error_code SharedMemory::begin_access(bool /*writes*/) const {
  return make_error_code(std::errc::not_supported);
}

std::error_code SharedMemory::end_access(bool writes) const { return begin_access(writes); }

std::error_code SharedMemory::wait_for_devices(bool writes) const { return begin_access(writes); }

#endif

}  // namespace falconet::platform
