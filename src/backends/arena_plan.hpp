#pragma once

// Static memory planning: assigning offsets in one arena to blocks whose lifetimes are known. The
// runtime plans the host's arena with it, and the GPU backend the device's.

#include <cstddef>
#include <vector>

namespace falconet {

/// Everything in the arena starts on a cache line.
constexpr size_t arena_alignment = 64;

/// A block of memory that is in use from step `first` to step `last`, both included.
struct Lifetime {
  size_t size = 0;
  size_t first = 0;
  size_t last = 0;
};

struct ArenaPlan {
  /// The offset of each block, in the order in which they were given.
  std::vector<size_t> offsets;
  size_t size = 0;
};

/// Finds offsets at which no two blocks with overlapping lifetimes overlap in memory. It takes
/// nearly linear time.
ArenaPlan plan_arena(const std::vector<Lifetime>& blocks);

}  // namespace falconet
