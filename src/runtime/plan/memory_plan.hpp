#pragma once

#include "backends/backend.hpp"

namespace falconet {

/// Where a value's bytes lie in a run.
struct Location {
  enum class Space : std::uint8_t { arena, input, output };

  Space space = Space::arena;
  /// Which of the graph's inputs or outputs.
  size_t index = 0;
  size_t offset = 0;
};

struct MemoryPlan {
  std::vector<Step> steps;
  /// By id, for each value that a step reads or writes and that isn't constant.
  std::vector<Location> locations;
  size_t arena_size = 0;
};

/// Makes a plan that stays right when some values change size. Either function may be null.
struct MemorySlack {
  /// The bytes of the arena to set aside for a value.
  std::function<size_t(Value)> room_for;
  /// Whether the Copy that computes a value must run, since its offsets may change.
  std::function<bool(Value)> needs_own_step;
};

/// Finds memory for the steps' values, and drops the copies that this makes needless: a contiguous
/// slice lies within its input, the parts of a contiguous concatenation lie within the whole, and
/// a result lies in the caller's buffer. Adds the copies that are still needed.
MemoryPlan plan_memory(Graph& graph, std::vector<Step> steps, const MemorySlack& slack = {});

}  // namespace falconet
