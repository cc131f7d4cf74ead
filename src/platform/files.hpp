#pragma once

// Reading and mapping large files.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <system_error>

namespace falconet::platform {

/// A regular file that is open for reading. It stays the same file if its name is given to another.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  /// Why it couldn't be opened, if it couldn't. A 32-bit program can't open 2 GB or more.
  const std::error_code& error() const { return error_; }
  std::size_t size() const { return size_; }

  /// Fills `target` from `offset` on. Several threads may read at once. It is an error if the file
  /// ends first.
  std::error_code read(std::size_t offset, std::span<std::byte> target) const;

  /// Maps the whole file read-only, for as long as the result lasts. Returns null on failure.
  std::shared_ptr<std::byte> map() const;

 private:
  /// Sets the size, or an error if no object can be that large.
  void set_size(std::uint64_t size);

  /// A descriptor, or a handle on Windows. -1 if the file isn't open.
  std::intptr_t handle_;
  std::size_t size_ = 0;
  std::error_code error_;
};

/// Makes a part of a mapped file resident. Returns false if the disk can't supply it, where
/// reading it would have killed the process. Only Linux can tell that in advance.
bool fault_in(std::span<const std::byte> mapped);

}  // namespace falconet::platform
