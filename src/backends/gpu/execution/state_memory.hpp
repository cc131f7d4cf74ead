#pragma once

// The device memory in which states stay from run to run.

#include "backends/device_memory.hpp"
#include "backends/gpu/device.hpp"

namespace falconet::gpu {

class StateMemory : public DeviceMemory {
 public:
  StateMemory(Device& device, size_t size);
  StateMemory(Device& device, BufferSlice memory);

  size_t size() const override { return slice.size; }
  void send(std::span<const Piece> pieces) override;
  void fetch(std::span<std::byte> target) const override;
  void copy_from(const DeviceMemory& source, Layout from, Layout to, size_t size) override;

  /// `slice` keeps it alive.
  Device& device;
  const BufferSlice slice;
  /// No other StateMemory ever has this number. Recordings are keyed by it, because an address may
  /// be reused.
  const std::uint64_t serial;
};

}  // namespace falconet::gpu
