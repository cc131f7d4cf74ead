#include "platform/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "platform/internal/pages.hpp"
#include "platform/posix/variant.hpp"

namespace falconet::platform {
namespace {

// Allocations of at least this size are mapped directly, so they go back to the system when freed.
// They use huge pages, which save the page faults of a first run and the TLB misses of later ones.
constexpr size_t huge_page = size_t{2} << 20;

// Heap allocations of at least this size have their pages mapped in one call, which takes a third
// less time than a fault for each page.
constexpr size_t least_prefaulted = 64 << 10;

void* allocate_from_heap(size_t size) {
  void* data = nullptr;
  if (posix_memalign(&data, AlignedMemory::alignment, std::max<size_t>(size, 1)) != 0)
    return nullptr;
  void* pages = data;
  if (size >= least_prefaulted && std::align(page_size(), 1, pages, size) != nullptr) {
    advise_pages(pages, size, PageAdvice::populate);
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
  advise_pages(data_, size / huge_page * huge_page, PageAdvice::use_huge_pages);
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
  advise_pages(allocation.data(), allocation.size(), PageAdvice::avoid_huge_pages);
}

size_t page_size() { return sysconf(_SC_PAGESIZE); }

void discard_pages(std::span<const std::byte> range) {
  const std::span<std::byte> pages = whole_pages_within(range);
  if (!pages.empty()) advise_pages(pages.data(), pages.size(), PageAdvice::discard);
}

}  // namespace falconet::platform
