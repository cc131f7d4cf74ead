#include "platform/memory.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include "platform/files.hpp"
#include "platform/macos/sysctl.hpp"
#include "platform/posix/variant.hpp"

namespace falconet::platform {

void advise_pages(const void* first, size_t size, PageAdvice advice) {
  // There are no huge pages, and no way to populate fresh ones.
  if (advice == PageAdvice::discard) madvise(const_cast<void*>(first), size, MADV_FREE);
}

bool fault_in(std::span<const std::byte> mapped) {
  madvise(const_cast<std::byte*>(mapped.data()), mapped.size(), MADV_WILLNEED);
  return true;
}

int64_t usable_memory() { return sysctl_number("hw.memsize"); }

size_t peak_resident_bytes() {
  // macOS counts this in bytes, where other systems count kibibytes.
  rusage usage{};
  return getrusage(RUSAGE_SELF, &usage) == 0 ? usage.ru_maxrss : 0;
}

}  // namespace falconet::platform
