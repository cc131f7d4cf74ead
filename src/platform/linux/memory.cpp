#include "platform/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <string>

#include "platform/files.hpp"
#include "platform/linux/cgroup.hpp"
#include "platform/posix/variant.hpp"

namespace falconet::platform {
namespace {

// MADV_POPULATE_READ and MADV_POPULATE_WRITE, which older C libraries don't name. Linux before 5.14
// answers them with EINVAL, and the pages are then faulted in as they are used.
constexpr int populate_for_reading = 22;
constexpr int populate_for_writing = 23;

}  // namespace

void advise_pages(const void* first, size_t size, PageAdvice advice) {
  constexpr int numbers[] = {populate_for_writing, MADV_HUGEPAGE, MADV_NOHUGEPAGE, MADV_DONTNEED};
  madvise(const_cast<void*>(first), size, numbers[static_cast<int>(advice)]);
}

bool fault_in(std::span<const std::byte> mapped) {
  return madvise(const_cast<std::byte*>(mapped.data()), mapped.size(), populate_for_reading) == 0 ||
         (errno != EFAULT && errno != EHWPOISON);
}

int64_t usable_memory() {
  return std::min<int64_t>({int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE),
                            cgroup_memory().value_or(INT64_MAX), PTRDIFF_MAX});
}

size_t peak_resident_bytes() {
  // Unlike the figure from getrusage, this one leaves out what the process held before its exec.
  std::ifstream status("/proc/self/status");
  size_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kibibytes;
  }
  return kibibytes * 1024;
}

}  // namespace falconet::platform
