#pragma once

// Measures of the memory that a plan holds, by which the plan cache stays within its bound.

#include <cstddef>
#include <cstdint>

namespace falconet {

/// What the allocator adds to a block, for its header and alignment.
constexpr size_t allocation_overhead = 16;

/// The bytes that these vectors or strings hold on the heap, without what their elements point to.
template <class... Containers>
size_t heap_bytes(const Containers&... containers) {
  const auto of_one = []<class Container>(const Container& container) -> size_t {
    // An empty container has no heap block, and nor has a short string.
    if (container.capacity() == Container().capacity()) return 0;
    return container.capacity() * sizeof(typename Container::value_type) + allocation_overhead;
  };
  return (of_one(containers) + ...);
}

/// The size of all Bytes that this thread has allocated, less those that it has freed. The
/// difference across a call is what that call has kept.
std::int64_t bytes_kept_by_this_thread();

}  // namespace falconet
