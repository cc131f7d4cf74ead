#include "base/bytes.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "base/error.hpp"

namespace falconet {
namespace {

constexpr size_t cache_line = 64;

// Blocks of this size come straight from the kernel: they go back to it when freed, and huge pages
// save both the page faults of a first run and the TLB misses of later ones.
constexpr size_t large_block = size_t{2} << 20;

size_t physical_memory() {
  static const size_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return bytes;
}

std::shared_ptr<std::byte> allocate_large(size_t size) {
  // The kernel may grant more than it has, and kill the process when the pages are touched.
  if (size > physical_memory()) return nullptr;
  const size_t reserved = size + large_block;
  void* block = mmap(nullptr, reserved, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) return nullptr;
  void* aligned = block;
  size_t room = reserved;
  std::align(large_block, size, aligned, room);
  madvise(aligned, size / large_block * large_block, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(aligned), [=](std::byte*) { munmap(block, reserved); }};
}

std::shared_ptr<std::byte> allocate_small(size_t size) {
  void* block = nullptr;
  if (posix_memalign(&block, cache_line, std::max<size_t>(size, 1)) != 0) return nullptr;
  // Mapping a block's pages in one call takes a third less time than a fault for each.
  void* pages = block;
  if (size >= (64 << 10) && std::align(sysconf(_SC_PAGESIZE), 1, pages, size) != nullptr) {
    madvise(pages, size, MADV_POPULATE_WRITE);
  }
  return {static_cast<std::byte*>(block), std::free};
}

}  // namespace

Bytes Bytes::allocate(size_t size) {
  auto data = size >= large_block ? allocate_large(size) : allocate_small(size);
  if (!data) {
    fail(Error::Kind::limit,
         "out of memory: {} MB more are needed; use smaller inputs or free some", size >> 20);
  }
  return {std::move(data), size};
}

Bytes Bytes::zeros(size_t size) {
  Bytes bytes = allocate(size);
  if (size < large_block) std::memset(bytes.data(), 0, size);  // Fresh pages are zero already.
  return bytes;
}

Bytes Bytes::copy_of(const void* data, size_t size) {
  Bytes bytes = allocate(size);
  if (size > 0) std::memcpy(bytes.data(), data, size);
  return bytes;
}

Bytes Bytes::read_file(const std::filesystem::path& path) {
  std::error_code error;
  const size_t size = std::filesystem::file_size(path, error);
  if (error) fail(Error::Kind::io, "can't read '{}': {}", path.string(), error.message());
  Bytes bytes = allocate(size);
  std::ifstream file(path, std::ios::binary);
  if (!file.read(bytes.as<char>(), static_cast<std::streamsize>(size))) {
    fail(Error::Kind::io, "can't read '{}': {}", path.string(),
         std::generic_category().message(errno));
  }
  return bytes;
}

Bytes Bytes::slice(size_t offset, size_t size) const {
  require(offset <= size_ && size <= size_ - offset,
          "{} bytes at offset {} lie beyond the {} that there are; the file may be cut short", size,
          offset, size_);
  return {std::shared_ptr<std::byte>(data_, data() + offset), size};
}

}  // namespace falconet
