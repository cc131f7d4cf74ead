#pragma once

// Memory that the application has registered, and the interface of a device that can use it.

#include <memory>
#include <optional>
#include <string>

#include "backends/device_memory.hpp"
#include "platform/shared_memory.hpp"

namespace falconet {

/// A block of memory that Falconet doesn't own. It never changes.
struct ExternalMemory {
  /// `host` covers the mapping of a file too.
  enum class Kind : std::uint8_t { host, dma_buf, vulkan };

  Kind kind = Kind::host;
  /// Unless it `is_mapped`, these addresses only tell its bytes from all others, and mustn't be
  /// read.
  std::span<std::byte> bytes;
  bool is_mapped = true;
  bool is_writable = true;
  /// Null unless it came as a descriptor.
  std::unique_ptr<platform::SharedMemory> shared = nullptr;
  /// Vulkan's `memoryTypeIndex`.
  std::uint32_t memory_type = 0;
};

/// Lets the CPU use the mapping of external memory for a while. Only a dma-buf needs any work.
class HostAccess {
 public:
  /// Throws Error if the memory's driver refuses. The memory must outlive this.
  HostAccess(const ExternalMemory& memory, bool writes);
  HostAccess(const HostAccess&) = delete;
  HostAccess& operator=(const HostAccess&) = delete;
  /// Ends the access if `end` hasn't, and ignores a failure.
  ~HostAccess();

  /// Makes what the CPU wrote visible to devices, or throws Error.
  void end();

 private:
  /// Null if there is nothing to end.
  const platform::SharedMemory* dma_buf_;
  bool writes_;
};

/// External memory as one device sees it.
class ImportedMemory {
 public:
  virtual ~ImportedMemory() = default;

  /// Why kernels can't work in place on a tensor of `size` bytes at `offset`, or nothing if they
  /// can. Its elements have `element_size` bytes.
  virtual std::optional<std::string> refusal(size_t offset, size_t size, size_t element_size,
                                             bool is_written) const = 0;

  /// The memory of such a tensor. One that is refused can still be sent and fetched.
  virtual std::shared_ptr<DeviceMemory> part(size_t offset, size_t size,
                                             size_t element_size) const = 0;
};

/// A Backend that can use external memory derives from this too.
class MemoryImporter {
 public:
  /// `memory` must outlive the result and its parts. Throws an Error of kind `unsupported`, whose
  /// message is only the reason, if the device can't use that memory.
  virtual std::unique_ptr<ImportedMemory> import(const ExternalMemory& memory) const = 0;

  /// Whether the memory was imported by this backend's device, for whichever session.
  virtual bool has_imported(const ImportedMemory& memory) const = 0;

 protected:
  ~MemoryImporter() = default;
};

}  // namespace falconet
