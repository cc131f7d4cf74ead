#include "platform/memory.hpp"

#include <malloc.h>

#include <algorithm>

#include "platform/internal/pages.hpp"
#include "platform/windows/win32.hpp"
// This needs <windows.h> before it.
#include <psapi.h>

namespace falconet::platform {
namespace {

// Allocations of at least this size are pages of their own, which go back to the system when freed.
constexpr size_t least_mapped = 1 << 20;

}  // namespace

AlignedMemory::AlignedMemory(size_t size) {
  if (size < least_mapped) {
    data_ = _aligned_malloc(std::max<size_t>(size, 1), alignment);
  } else {
    data_ = mapping_ = VirtualAlloc(nullptr, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
    mapping_size_ = size;
  }
}

AlignedMemory::~AlignedMemory() {
  if (mapping_ != nullptr) {
    VirtualFree(mapping_, 0, MEM_RELEASE);
  } else {
    _aligned_free(data_);
  }
}

bool AlignedMemory::starts_as_zeros(size_t size) { return size >= least_mapped; }

// Windows makes huge pages only on request.
void AlignedMemory::keep_pages_apart(std::span<const std::byte> /*allocation*/) {}

size_t page_size() {
  SYSTEM_INFO system{};
  GetSystemInfo(&system);
  return system.dwPageSize;
}

void discard_pages(std::span<const std::byte> range) {
  const std::span<std::byte> pages = whole_pages_within(range);
  MEMORY_BASIC_INFORMATION region{};
  if (pages.empty() || VirtualQuery(pages.data(), &region, sizeof region) == 0) return;
  // This spares the pages from being written to the paging file.
  if (region.Type == MEM_PRIVATE)
    VirtualAlloc(pages.data(), pages.size(), MEM_RESET, PAGE_READWRITE);
  // For pages that aren't locked, this takes them out of the working set.
  VirtualUnlock(pages.data(), pages.size());
}

int64_t usable_memory() {
  MEMORYSTATUSEX machine{.dwLength = sizeof machine};
  GlobalMemoryStatusEx(&machine);
  auto bytes = std::min<uint64_t>(machine.ullTotalPhys, PTRDIFF_MAX);
  // A container is a job.
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION job{};
  if (QueryInformationJobObject(nullptr, JobObjectExtendedLimitInformation, &job, sizeof job,
                                nullptr)) {
    const DWORD limits = job.BasicLimitInformation.LimitFlags;
    if (limits & JOB_OBJECT_LIMIT_JOB_MEMORY) bytes = std::min<uint64_t>(bytes, job.JobMemoryLimit);
    if (limits & JOB_OBJECT_LIMIT_PROCESS_MEMORY)
      bytes = std::min<uint64_t>(bytes, job.ProcessMemoryLimit);
  }
  return static_cast<int64_t>(bytes);
}

size_t peak_resident_bytes() {
  PROCESS_MEMORY_COUNTERS counters{};
  return GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters)
             ? counters.PeakWorkingSetSize
             : 0;
}

}  // namespace falconet::platform
