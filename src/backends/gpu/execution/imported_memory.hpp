#pragma once

// A registered buffer on a GPU.

#include "backends/external_memory.hpp"
#include "backends/gpu/device.hpp"

namespace falconet::gpu {

class ImportedBuffer final : public ImportedMemory {
 public:
  /// See MemoryImporter::import.
  ImportedBuffer(Device& device, const ExternalMemory& memory);

  std::optional<std::string> refusal(size_t offset, size_t size, size_t element_size,
                                     bool is_written) const override;
  std::shared_ptr<DeviceMemory> part(size_t offset, size_t size,
                                     size_t element_size) const override;

  /// The imported buffer keeps it alive.
  Device& device;

 private:
  const ExternalMemory& memory_;
  BufferSlice whole_;
};

}  // namespace falconet::gpu
