#pragma once

#include <cstddef>
#include <span>

namespace falconet {

/// A block of a device's memory that lasts from run to run, such as a state's. It keeps its device
/// open, and any thread may fetch from it. Each call returns when its work is done.
class DeviceMemory {
 public:
  /// Bytes of the host, and the offset in this memory at which they belong.
  struct Piece {
    size_t offset = 0;
    std::span<const std::byte> bytes;
  };

  /// A layout in which each `length` consecutive bytes start `pitch` bytes after the last ones did.
  struct Layout {
    size_t length = 0;
    size_t pitch = 0;
  };

  virtual ~DeviceMemory() = default;

  virtual size_t size() const = 0;

  /// No piece may be empty, and pieces that overlap must agree.
  virtual void send(std::span<const Piece> pieces) = 0;

  /// Copies the first `target.size()` bytes to the host.
  virtual void fetch(std::span<std::byte> target) const = 0;

  /// Copies `size` bytes from other memory of the same device, without involving the host.
  virtual void copy_from(const DeviceMemory& source, Layout from, Layout to, size_t size) = 0;
};

}  // namespace falconet
