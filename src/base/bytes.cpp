#include "base/bytes.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "base/call_context.hpp"
#include "base/error.hpp"
#include "base/footprint.hpp"
#include "base/pacer.hpp"

namespace falconet {
namespace {

constexpr size_t cache_line = 64;

// Blocks of this size come straight from the kernel: they go back to it when freed, and huge pages
// save both the page faults of a first run and the TLB misses of later ones.
constexpr size_t large_block = size_t{2} << 20;

thread_local int64_t kept_by_this_thread = 0;

/// Memory that counts against the budget of the call that allocated it.
class Block {
 public:
  explicit Block(size_t size) : budget_(CallContext::current_budget()), size_(size) {
    budget_->take(size);
    kept_by_this_thread += static_cast<int64_t>(size);
    size >= large_block ? allocate_large() : allocate_small();
  }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() {
    if (mapping_ != MAP_FAILED) {
      munmap(mapping_, size_ + large_block);
    } else {
      std::free(data_);
    }
    budget_->give_back(size_);
    kept_by_this_thread -= static_cast<int64_t>(size_);
  }

  /// Null if the system had no memory.
  std::byte* data() const { return static_cast<std::byte*>(data_); }

 private:
  void allocate_large() {
    size_t room = size_ + large_block;
    if (room < size_) return;
    mapping_ = mmap(nullptr, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping_ == MAP_FAILED) return;
    data_ = mapping_;
    std::align(large_block, size_, data_, room);
    madvise(data_, size_ / large_block * large_block, MADV_HUGEPAGE);
  }

  void allocate_small() {
    if (posix_memalign(&data_, cache_line, std::max<size_t>(size_, 1)) != 0) return;
    // Mapping a block's pages in one call takes a third less time than a fault for each.
    void* pages = data_;
    size_t size = size_;
    if (size >= (64 << 10) && std::align(sysconf(_SC_PAGESIZE), 1, pages, size) != nullptr) {
      madvise(pages, size, MADV_POPULATE_WRITE);
    }
  }

  std::shared_ptr<Budget> budget_;
  size_t size_;
  void* mapping_ = MAP_FAILED;
  void* data_ = nullptr;
};

}  // namespace

int64_t bytes_kept_by_this_thread() { return kept_by_this_thread; }

Bytes Bytes::allocate(size_t size) {
  const auto block = std::make_shared<const Block>(size);
  if (block->data() == nullptr) {
    fail(Error::Kind::limit,
         "out of memory: {} MB more are needed; use smaller inputs or free some", size >> 20);
  }
  return {{block, block->data()}, size};
}

Bytes Bytes::zeros(size_t size) {
  Bytes bytes = allocate(size);
  if (size < large_block) std::memset(bytes.data(), 0, size);  // Fresh pages are zero already.
  return bytes;
}

Bytes Bytes::copy_of(const void* data, size_t size) {
  Bytes bytes = allocate(size);
  Pacer().copy_n(static_cast<const std::byte*>(data), static_cast<int64_t>(size), bytes.data());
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
