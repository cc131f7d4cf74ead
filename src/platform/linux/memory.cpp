#include "platform/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <string>

#include "platform/linux/cgroup.hpp"

namespace falconet::platform {
namespace {

constexpr size_t cache_line = 64;

// Allocations of at least this size are mapped directly, so they go back to the system when freed.
// They use huge pages, which save the page faults of a first run and the TLB misses of later ones.
constexpr size_t huge_page = size_t{2} << 20;

// Heap allocations of at least this size have their pages mapped in one call, which takes a third
// less time than a fault for each page.
constexpr size_t least_prefaulted = 64 << 10;

void* allocate_from_heap(size_t size) {
  void* data = nullptr;
  if (posix_memalign(&data, cache_line, std::max<size_t>(size, 1)) != 0) return nullptr;
  void* pages = data;
  if (size >= least_prefaulted && std::align(page_size(), 1, pages, size) != nullptr) {
    madvise(pages, size, MADV_POPULATE_WRITE);
  }
  return data;
}

}  // namespace

AlignedMemory::AlignedMemory(size_t size) {
  if (size < huge_page) {
    data_ = allocate_from_heap(size);
    return;
  }
  // The extra huge page leaves room to align the start.
  size_t room = size + huge_page;
  if (room < size) return;
  void* mapping = mmap(nullptr, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return;
  data_ = mapping_ = mapping;
  mapping_size_ = room;
  std::align(huge_page, size, data_, room);
  madvise(data_, size / huge_page * huge_page, MADV_HUGEPAGE);
}

AlignedMemory::~AlignedMemory() {
  if (mapping_ != nullptr) {
    munmap(mapping_, mapping_size_);
  } else {
    std::free(data_);
  }
}

bool AlignedMemory::starts_as_zeros(size_t size) { return size >= huge_page; }

void AlignedMemory::keep_pages_apart(std::span<const std::byte> allocation) {
  if (allocation.size() < huge_page) return;
  madvise(const_cast<std::byte*>(allocation.data()), allocation.size(), MADV_NOHUGEPAGE);
}

size_t page_size() { return sysconf(_SC_PAGESIZE); }

void discard_pages(std::span<const std::byte> range) {
  const size_t page = page_size();
  void* first = const_cast<std::byte*>(range.data());
  size_t size = range.size();
  if (std::align(page, page, first, size) != nullptr) {
    madvise(first, size / page * page, MADV_DONTNEED);
  }
}

int64_t usable_memory() {
  return std::min<int64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                           cgroup_memory().value_or(INT64_MAX));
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
