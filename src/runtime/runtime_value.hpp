#pragma once

#include "passes/specialise.hpp"
#include "runtime/buffer_pool.hpp"
#include "runtime/device_pool.hpp"
#include "runtime/plan/lanes.hpp"

namespace falconet {

/// A value during a run, or a state between runs, whether of a session or of a trainer. Copies
/// share its buffers.
///
/// A tensor is on the host, on a device, or on both, with the same contents and layout. It travels
/// only when the side that lacks it asks, and an update in place drops the other side's buffer.
struct RuntimeValue {
  std::shared_ptr<const ValueType> value_type;
  /// Both are empty unless it is a tensor.
  Buffer buffer;
  DeviceBuffer device_buffer = nullptr;
  Lanes lanes = {};
  /// Whether it is a state that the run hasn't changed, so that a plan should update it in place.
  bool is_state = false;
  /// Whether a device that reads it should use `device_buffer`, rather than copy it for each plan.
  bool is_resident = false;
  /// Whether no other value shares the buffers. If one may, an update works on a copy.
  bool is_exclusive = false;

  size_t byte_size() const { return value_type->type.byte_size(); }
  bool is_only_on_device() const { return device_buffer && buffer.data() == nullptr; }
  /// Whether either buffer is the caller's, and so lasts only for the run.
  bool is_borrowed() const {
    return buffer.is_borrowed() || (device_buffer && device_buffer->is_registered);
  }
  bool is_lent() const { return buffer.is_lent() || (device_buffer && device_buffer->is_lent()); }

  /// Writes the tensor's elements to dense memory.
  void copy_to(void* target) const;

  /// Each gives the tensor's memory on one side, and first copies it there if need be.
  std::byte* on_host(BufferPool& pool);
  DeviceMemory* on_device(DevicePool& pool);

  /// Each moves the tensor to a buffer of its own on one side, with this layout.
  void move_to_new_buffer(Lanes layout, BufferPool& pool);
  void move_to_new_buffer(Lanes layout, DevicePool& pool);

  /// If the tensor has room to grow, moves it to a dense buffer on the side where it is.
  void make_dense(BufferPool& pool, DevicePool& device_pool);
};

/// A list of values, in which a sequence is followed by its items.
using RuntimeValues = std::vector<RuntimeValue>;

/// A value's elements, which stay as they are whatever the session does next. Any thread may read
/// them, even after the session is gone.
struct LentValue {
  explicit LentValue(const RuntimeValue& value);

  Tensor to_tensor() const;

  /// A copy in another session's memory. It stays on its device if that session uses the same one.
  RuntimeValue copy_into(BufferPool& pool, DevicePool& device_pool) const;

  std::shared_ptr<const ValueType> value_type;
  /// Both are null unless it is a tensor.
  std::shared_ptr<const Bytes> bytes;
  std::shared_ptr<const DeviceMemory> device_memory;
  Lanes lanes;
};

}  // namespace falconet
