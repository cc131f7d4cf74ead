#include "backends/gpu/execution/imported_memory.hpp"

#include <cstring>

#include "backends/gpu/execution/state_memory.hpp"
#include "base/sizes.hpp"
#include "platform/memory.hpp"

namespace falconet::gpu {
namespace {

/// Kernels load and store four elements at a time, from arrays of 16-byte vectors.
size_t access_unit(size_t element_size) { return std::max<size_t>(4 * element_size, 16); }

size_t rounded_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

driver::Import describe_import(const ExternalMemory& memory) {
  driver::Import import{.size = memory.bytes.size(), .is_writable = memory.is_writable};
  if (memory.kind == ExternalMemory::Kind::host) {
    const size_t page = platform::page_size();
    if (reinterpret_cast<uintptr_t>(memory.bytes.data()) % page != 0) {
      unsupported("the buffer doesn't start on a page boundary ({} bytes)", page);
    }
    import.address = memory.bytes.data();
    // The rest of the last page is mapped too, and gives a last tensor the padding that it needs.
    import.size = rounded_up(import.size, page);
    return import;
  }
  import.descriptor = memory.shared->descriptor();
  import.memory_type = memory.memory_type;
  if (memory.kind == ExternalMemory::Kind::dma_buf) {
    import.kind = driver::Import::Kind::dma_buf;
    import.size = memory.shared->size();
  } else {
    import.kind = driver::Import::Kind::opaque;
  }
  return import;
}

/// A tensor within an imported buffer.
class ImportedPart final : public StateMemory {
 public:
  ImportedPart(Device& device, BufferSlice part, const ExternalMemory& memory)
      : StateMemory(device, std::move(part)), memory_(memory) {}

  /// It reads the mapping where there is one, since Mali's OpenCL can't transfer from an import.
  void fetch(std::span<std::byte> target) const override {
    if (!memory_.is_mapped) return StateMemory::fetch(target);
    HostAccess access(memory_, false);
    std::memcpy(target.data(), memory_.bytes.data() + slice.offset, target.size());
    access.end();
  }

 private:
  const ExternalMemory& memory_;
};

}  // namespace

ImportedBuffer::ImportedBuffer(Device& device, const ExternalMemory& memory)
    : device(device), memory_(memory), whole_(device.import_registered(describe_import(memory))) {}

std::optional<std::string> ImportedBuffer::refusal(size_t offset, size_t size, size_t element_size,
                                                   bool is_written) const {
  const size_t unit = access_unit(element_size);
  if (offset % driver::alignment != 0) {
    return text("its offset, {}, is no multiple of {} bytes", offset, driver::alignment);
  }
  if (is_written && size % unit != 0) {
    return text("kernels write {} bytes at a time, which doesn't divide its {}", unit, size);
  }
  if (offset + rounded_up(size, unit) > whole_.size) {
    return text("kernels read {} bytes at a time, and the buffer ends too soon for that", unit);
  }
  if (rounded_up(size, unit) > device.description.limits.buffer_size) {
    return text("it is beyond the buffer limit of {} bytes", device.description.limits.buffer_size);
  }
  return std::nullopt;
}

std::shared_ptr<DeviceMemory> ImportedBuffer::part(size_t offset, size_t size,
                                                   size_t element_size) const {
  const size_t bound = std::min(rounded_up(size, access_unit(element_size)), whole_.size - offset);
  return std::make_shared<ImportedPart>(device, BufferSlice{whole_.buffer, offset, bound}, memory_);
}

}  // namespace falconet::gpu
