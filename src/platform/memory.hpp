#pragma once

// Allocation of large buffers, and facts about the machine's memory.

#include <cstddef>
#include <cstdint>
#include <span>

namespace falconet::platform {

/// Owns memory for a tensor or for packed weights, aligned to at least a cache line. The operating
/// system is advised that all of it will be used, which makes the first access cheaper.
class AlignedMemory {
 public:
  static constexpr std::size_t alignment = 64;

  explicit AlignedMemory(std::size_t size);
  AlignedMemory(const AlignedMemory&) = delete;
  AlignedMemory& operator=(const AlignedMemory&) = delete;
  ~AlignedMemory();

  /// Null if the system had no memory.
  std::byte* data() const { return static_cast<std::byte*>(data_); }

  /// Whether an allocation of this size consists of fresh pages, which hold zeros already.
  static bool starts_as_zeros(std::size_t size);

  /// Prepares the whole of an allocation for `discard_pages`. The system would otherwise fill the
  /// gaps again in the background, to make huge pages.
  static void keep_pages_apart(std::span<const std::byte> allocation);

 private:
  void* data_ = nullptr;
  /// The mapping that contains `data_`, or null if the memory came from the heap.
  void* mapping_ = nullptr;
  std::size_t mapping_size_ = 0;
};

std::size_t page_size();

/// Gives the system back the pages that lie wholly within this range. The addresses stay valid.
/// Those of a mapped file still hold its contents, and any others may hold anything.
void discard_pages(std::span<const std::byte> range);

/// The bytes of physical memory, or the container's limit if that is lower. A 32-bit program can
/// count on 2 GB at most.
std::int64_t usable_memory();

/// The most physical memory, in bytes, that this process has held at once. 0 if it is unknown.
std::size_t peak_resident_bytes();

}  // namespace falconet::platform
