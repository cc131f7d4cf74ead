#include "platform/internal/stack.hpp"

#include "platform/threads.hpp"

namespace falconet::platform {

size_t stack_left() {
  thread_local const StackBounds bounds = stack_bounds();
  const size_t left = reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - bounds.lowest;
  return left < bounds.size ? left : SIZE_MAX;
}

}  // namespace falconet::platform
