#include "base/bytes.hpp"

#include <cstring>

#include "base/call_context.hpp"
#include "base/error.hpp"
#include "base/footprint.hpp"
#include "base/pacer.hpp"
#include "base/sizes.hpp"
#include "platform/errors.hpp"
#include "platform/files.hpp"
#include "platform/memory.hpp"
#include "platform/paths.hpp"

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

std::byte* checked_data(const platform::AlignedMemory& memory, size_t size) {
  if (memory.data() == nullptr) {
    fail(Error::Kind::limit,
         "out of memory: {} MB more are needed; use smaller inputs or free some", size >> 20);
  }
  return memory.data();
}

}  // namespace

int64_t bytes_kept_by_this_thread() { return kept_by_this_thread; }

Bytes Bytes::allocate(uint64_t bytes) {
  const size_t size = addressable(bytes);
  const auto allocation = std::make_shared<const Allocation>(size);
  return {{allocation, checked_data(allocation->memory, size)}, size};
}

Bytes Bytes::allocate_uncounted(size_t size) {
  const auto memory = std::make_shared<const platform::AlignedMemory>(size);
  return {{memory, checked_data(*memory, size)}, size};
}

Bytes Bytes::counted() const {
  const auto both = std::make_shared<const std::pair<Reservation, Bytes>>(size_, *this);
  return {{both, data()}, size_};
}

Bytes Bytes::zeros(uint64_t size) {
  Bytes bytes = allocate(size);
  if (!platform::AlignedMemory::starts_as_zeros(bytes.size()))
    std::memset(bytes.data(), 0, bytes.size());
  return bytes;
}

Bytes Bytes::copy_of(const void* data, size_t size) {
  Bytes bytes = allocate(size);
  Pacer().copy_n(static_cast<const std::byte*>(data), static_cast<int64_t>(size), bytes.data());
  return bytes;
}

Bytes Bytes::read_file(const std::filesystem::path& path) {
  const platform::InputFile file(path);
  Bytes bytes = allocate(file.size());
  const std::error_code error =
      file.error() ? file.error() : file.read(0, {bytes.data(), bytes.size()});
  if (error)
    fail(Error::Kind::io, "can't read '{}': {}", to_utf8(path), platform::message_of(error));
  return bytes;
}

Bytes Bytes::slice(uint64_t offset, uint64_t size) const {
  require(offset <= size_ && size <= size_ - offset,
          "{} bytes at offset {} lie beyond the {} that there are; the file may be cut short", size,
          offset, size_);
  return {std::shared_ptr<std::byte>(data_, data() + offset), static_cast<size_t>(size)};
}

}  // namespace falconet
