#pragma once

// The checkpoint file. Numbers are 64 bits and little-endian, and text has its length before it.
//
//   "FALCOCKP", the format's version
//   the Digest of the frozen weights
//   steps, updates, accumulated steps, their total weight (float64)
//   the caller's progress record
//   the number of tensors, and for each its name, its shape as text, and its float32 bytes
//   the Digest of all that came before

#include <filesystem>
#include <string>

#include "backends/variable.hpp"
#include "base/digest.hpp"

namespace falconet::train {

struct Counters {
  int64_t steps = 0;
  int64_t updates = 0;
  /// The steps since the last update, and the sum of their samples' weights.
  int64_t accumulated = 0;
  double accumulated_weight = 0;
};

struct NamedVariable {
  std::string name;
  Variable variable;
};

/// All that training changes.
struct TrainingState {
  Counters counters;
  std::vector<NamedVariable> variables;
};

void save_checkpoint(const std::filesystem::path& path, const Digest& model,
                     const TrainingState& state, std::string_view progress);

/// Gives the progress record. It changes `state` only once the whole file is known to suit it.
std::string load_checkpoint(const std::filesystem::path& path, const Digest& model,
                            TrainingState& state);

}  // namespace falconet::train
