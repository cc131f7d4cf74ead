#pragma once

// The part of the GPU backend that works during a run: it submits a partition's recorded commands.

#include "backends/gpu/execution/schedule.hpp"

namespace falconet::gpu {

/// Where a run finds the memory that a schedule needs, among the step's Buffers.
struct RunBindings {
  struct ResidentBinding {
    size_t slot = 0;
    size_t size = 0;
    /// Its index among the step's outputs, if the step computes it.
    std::optional<size_t> output;
  };

  /// For each of the schedule's transfers, its index among the step's inputs or outputs. If the
  /// schedule has one further input and output, that is DispatchBuilder::status.
  std::vector<size_t> inputs;
  std::vector<size_t> outputs;
  /// One for each of PartitionIo::residents.
  std::vector<ResidentBinding> residents;
};

/// Makes the Kernel that runs a schedule.
std::unique_ptr<Kernel> make_runner(Schedule schedule, Device& device, RunBindings bindings);

}  // namespace falconet::gpu
