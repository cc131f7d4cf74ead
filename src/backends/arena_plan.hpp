#pragma once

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
  /// One for each block.
  std::vector<size_t> offsets;
  size_t size = 0;
};

/// Offsets at which no two blocks that are in use together overlap, in time near linear.
ArenaPlan plan_arena(const std::vector<Lifetime>& blocks);

}  // namespace falconet
