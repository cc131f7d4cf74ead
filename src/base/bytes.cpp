#include "base/bytes.hpp"

#include <cerrno>
#include <cstring>
#include <fstream>

#include "base/call_context.hpp"
#include "base/error.hpp"
#include "base/footprint.hpp"
#include "base/pacer.hpp"
#include "platform/memory.hpp"

namespace falconet {
namespace {

thread_local int64_t kept_by_this_thread = 0;

/// Counts some bytes against the memory budget of the current call, for as long as it exists.
class Reservation {
 public:
  explicit Reservation(size_t size) : budget_(CallContext::current_budget()), size_(size) {
    budget_->reserve(size);
    kept_by_this_thread += static_cast<int64_t>(size);
  }
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() {
    budget_->release(size_);
    kept_by_this_thread -= static_cast<int64_t>(size_);
  }

 private:
  std::shared_ptr<Budget> budget_;
  size_t size_;
};

/// The storage behind a Bytes. The reservation comes first, so that a request beyond the budget is
/// refused before it reaches the system.
struct Allocation {
  explicit Allocation(size_t size) : reservation(size), memory(size) {}

  Reservation reservation;
  platform::AlignedMemory memory;
};

}  // namespace

int64_t bytes_kept_by_this_thread() { return kept_by_this_thread; }

Bytes Bytes::allocate(size_t size) {
  const auto allocation = std::make_shared<const Allocation>(size);
  if (allocation->memory.data() == nullptr) {
    fail(Error::Kind::limit,
         "out of memory: {} MB more are needed; use smaller inputs or free some", size >> 20);
  }
  return {{allocation, allocation->memory.data()}, size};
}

Bytes Bytes::zeros(size_t size) {
  Bytes bytes = allocate(size);
  if (!platform::AlignedMemory::starts_as_zeros(size)) std::memset(bytes.data(), 0, size);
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
