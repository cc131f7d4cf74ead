#pragma once

// Runs a graph on one backend without the runtime, in memory that punishes a kernel's mistakes.

#include "backends/backend.hpp"

namespace falconet::testing {

struct Execution {
  /// What the backend is told. The tasks run on the calling thread, last first.
  int threads = 1;
  /// Each buffer ends where an inaccessible page starts, or with this starts where one ends.
  bool guard_starts = false;
  /// Whether Maps are first fused into long expressions, as they are in a session.
  bool fuses_maps = false;
  /// Runs the primitives that the backend refuses.
  const Backend* fallback = nullptr;
};

struct Outcome {
  std::vector<Bytes> outputs;
  /// A line for each step, with its name and task count.
  std::string steps;
};

/// Composites that the backend refuses are decomposed, and a primitive that it refuses is an Error
/// unless there is a fallback. Inputs and constants are read-only, and outputs and scratch memory
/// start as NaN.
Outcome execute(const Graph& graph, const Backend& backend, const std::vector<Bytes>& inputs,
                const Execution& execution = {});

}  // namespace falconet::testing
