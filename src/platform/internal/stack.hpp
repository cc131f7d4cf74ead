#pragma once

#include <cstddef>
#include <cstdint>

namespace falconet::platform {

/// The addresses that a stack may grow to fill, from the top down.
struct StackBounds {
  std::uintptr_t lowest = 0;
  std::size_t size = 0;
};

/// Those of the calling thread. The size is 0 if they are unknown.
StackBounds stack_bounds();

}  // namespace falconet::platform
