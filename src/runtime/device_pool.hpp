#pragma once

#include <map>

#include "backends/device_memory.hpp"
#include "runtime/plan/placement.hpp"

namespace falconet {

/// A block of a DevicePool. Values hold the block, while a reader on another thread holds only its
/// memory, which is then *lent*.
struct DeviceBlock {
  std::shared_ptr<DeviceMemory> memory;
  /// Whether it is instead a part of a registered buffer, which nothing may keep after the run.
  bool is_registered = false;

  bool is_lent() const { return memory.use_count() > 1; }
};

using DeviceBuffer = std::shared_ptr<const DeviceBlock>;

/// What BufferPool is to the host: the memory for tensors that outlast an executable, on the device
/// of a session's first backend. For one thread at a time.
///
/// A device records its commands for particular blocks. So a request always gets the oldest free
/// block of its size, and states that are replaced in each run alternate between two sets of
/// blocks.
class DevicePool {
 public:
  /// `placement` must outlive it.
  explicit DevicePool(const Placement& placement) : placement_(placement) {}

  /// Uninitialised. The first backend must be a device, and `size` may not be 0.
  DeviceBuffer take(size_t size);

  bool can_reach(const DeviceMemory& memory) const { return placement_.first().can_reach(memory); }

  /// Frees blocks that aren't in use, until those that are left have at most this many bytes.
  void trim(size_t spare_bytes);

 private:
  const Placement& placement_;
  /// By size, and then by age.
  std::multimap<size_t, DeviceBuffer> blocks_;
};

}  // namespace falconet
