#pragma once

#include <cstddef>

namespace falconet {

/// The layout of a tensor that has room to grow along one axis. Its bytes are divided evenly among
/// `count` lanes, one for each index of the axes before that one, and the lanes start `pitch` bytes
/// apart. The default is the layout of a dense tensor.
struct Lanes {
  size_t count = 0;
  size_t pitch = 0;

  bool operator==(const Lanes&) const = default;
  bool is_dense() const { return count == 0; }
  size_t buffer_size(size_t tensor_size) const { return is_dense() ? tensor_size : count * pitch; }
};

/// Copies a tensor of `size` bytes from one layout to another.
void copy_lanes(const std::byte* source, Lanes from, std::byte* target, Lanes to, size_t size);

}  // namespace falconet
