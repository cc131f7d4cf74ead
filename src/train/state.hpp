#pragma once

// Everything that training changes, which is also what a checkpoint holds.

#include <string>
#include <string_view>
#include <vector>

#include "runtime/runtime_value.hpp"

namespace falconet::train {

struct Counters {
  /// Training steps, which are calls of Trainer::step.
  int64_t steps = 0;
  /// Updates of the parameters. With gradient accumulation there are fewer of them than steps.
  int64_t updates = 0;
  /// The training steps since the last update, and the sum of their samples' weights.
  int64_t accumulated = 0;
  double accumulated_weight = 0;
};

/// A float32 parameter, or a tensor of the same shape that is kept for it.
struct NamedVariable {
  std::string parameter;
  /// Empty for the parameter itself. Otherwise it is one of Optimiser::moments, or "gradient" for
  /// the accumulated gradient.
  std::string_view role;
  /// It is dense. A step writes the next value to another buffer, so a failed one changes nothing.
  RuntimeValue value;

  const Type& type() const { return value.value_type->type; }
};

struct TrainingState {
  Counters counters;
  std::vector<NamedVariable> variables;
};

}  // namespace falconet::train
