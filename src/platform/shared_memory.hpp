#pragma once

// Memory that another device or process shares through a file descriptor. Only Linux has
// dma-bufs. On Windows, a descriptor is one of the C runtime's.

#include <cstddef>
#include <cstdint>
#include <system_error>

#include "platform/descriptor.hpp"

namespace falconet::platform {

/// Holds a duplicate of a descriptor, and a mapping of the memory behind it.
class SharedMemory {
 public:
  /// A `file` may be in memory, as a memfd is. `other` is anything else, such as a pipe.
  enum class Kind : std::uint8_t { file, dma_buf, other };

  /// Throws as DuplicateDescriptor does.
  explicit SharedMemory(int descriptor);
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  int descriptor() const { return descriptor_.get(); }
  Kind kind() const { return kind_; }
  /// False if the descriptor was opened for reading only, or its file is sealed against writes.
  bool is_writable() const { return is_writable_; }

  /// The present size of a file or a dma-buf.
  std::size_t size() const;
  /// Whether it is a file that someone could truncate, after which using the mapping would kill the
  /// process.
  bool can_shrink() const { return can_shrink_; }

  /// `map` maps the first `size` bytes. `reserve` only sets addresses aside, which stand for memory
  /// that the CPU can't reach. One of them may succeed, once, and it sets `data`.
  std::error_code map(std::size_t size);
  std::error_code reserve(std::size_t size);
  std::byte* data() const { return data_; }

  /// These enclose each use of a dma-buf's mapping. They wait for the devices that use it, and keep
  /// the CPU's caches in step with those.
  std::error_code begin_access(bool writes) const;
  std::error_code end_access(bool writes) const;

  /// Waits for the work that drivers have queued on a dma-buf, and leaves the caches alone. A
  /// reader waits only for writers.
  std::error_code wait_for_devices(bool writes) const;

 private:
  std::error_code keep_mapping(void* mapping, std::size_t size);

  DuplicateDescriptor descriptor_;
  Kind kind_;
  bool is_writable_ = false;
  bool can_shrink_ = false;
  std::byte* data_ = nullptr;
  std::size_t mapped_size_ = 0;
};

}  // namespace falconet::platform
