#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

namespace falconet {

/// A reference-counted buffer. Copies and slices share the storage and keep it alive. The storage
/// counts against the memory budget of the call that allocated it.
class Bytes {
 public:
  Bytes() = default;

  /// Shares storage that something else allocated or mapped, and counts nothing against a budget.
  Bytes(std::shared_ptr<std::byte> data, size_t size) : data_(std::move(data)), size_(size) {}

  /// The result is uninitialised, never null, and aligned to a cache line. Throws Error if memory
  /// runs out. Sizes are passed in 64 bits, so that a 32-bit program doesn't truncate them first.
  static Bytes allocate(std::uint64_t size);
  /// For a caller that does its own accounting with the budget.
  static Bytes allocate_uncounted(size_t size);
  static Bytes zeros(std::uint64_t size);
  static Bytes copy_of(const void* data, size_t size);

  /// The file is read rather than mapped, so that overwriting it later harms nothing.
  static Bytes read_file(const std::filesystem::path& path);

  /// Throws Error unless the range lies within these bytes.
  Bytes slice(std::uint64_t offset, std::uint64_t size) const;

  /// Returns bytes that count for nothing yet as ones that count against the current budget.
  Bytes counted() const;

  const std::shared_ptr<std::byte>& owner() const { return data_; }
  std::byte* data() const { return data_.get(); }
  size_t size() const { return size_; }
  std::span<const std::byte> span() const { return {data(), size_}; }

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data());
  }

 private:
  std::shared_ptr<std::byte> data_;
  size_t size_ = 0;
};

}  // namespace falconet
