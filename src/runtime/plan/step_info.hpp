#pragma once

#include "runtime/plan/placement.hpp"

namespace falconet {

/// What an error message, a profile or a verification says of a step, or of a part of one.
struct StepInfo {
  std::string name;
  Origins origins;
  /// Null for a copy that the runtime itself makes.
  const Backend* backend = nullptr;
  /// The step's outputs. These handles are valid only while the graph exists.
  Values outputs;
  /// The type of its first output.
  Type type;
  /// The multiply-adds of its convolutions and matmuls, and the type of their operands.
  int64_t multiply_adds = 0;
  DType operands = DType::float32;
  /// What it has to read and write, weights included.
  int64_t bytes = 0;
  size_t device_memory = 0;
  /// As in Step.
  std::string weight_format;
  size_t weight_bytes = 0;
  /// Where there are parts, they have the multiply-adds and the weights.
  std::vector<StepInfo> parts;

  std::string_view backend_name() const { return backend != nullptr ? backend->name() : "cpu"; }
};

std::vector<StepInfo> describe_steps(const std::vector<Step>& steps, const Graph& graph,
                                     const Uses& uses);

}  // namespace falconet
