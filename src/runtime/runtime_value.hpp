#pragma once

#include "passes/specialise.hpp"
#include "runtime/buffer_pool.hpp"
#include "runtime/plan/lanes.hpp"

namespace falconet {

/// A value during a run, or a state between runs. Copies share its buffer.
struct RuntimeValue {
  std::shared_ptr<const ValueType> value_type;
  /// Empty unless it is a tensor.
  Buffer buffer;
  Lanes lanes = {};
  /// Whether it is a state that the run hasn't changed, so that a plan should update it in place.
  bool is_state = false;
  /// Whether no other value shares the buffer. If one may, an update works on a copy.
  bool is_exclusive = false;

  size_t byte_size() const { return value_type->type.byte_size(); }

  /// Writes the tensor's elements to dense memory.
  void copy_to(void* target) const {
    copy_lanes(buffer.data(), lanes, static_cast<std::byte*>(target), {}, byte_size());
  }

  /// Moves the tensor to a buffer of its own, with this layout.
  void move_to_new_buffer(Lanes layout, BufferPool& pool) {
    Buffer moved = pool.take(layout.buffer_size(byte_size()));
    copy_lanes(buffer.data(), lanes, moved.data(), layout, byte_size());
    buffer = std::move(moved);
    lanes = layout;
    is_exclusive = true;
  }
};

/// A list of values, in which a sequence is followed by its items.
using RuntimeValues = std::vector<RuntimeValue>;

}  // namespace falconet
