#pragma once

// The part of the GPU backend that works during a run: it submits a partition's recorded commands.

#include "backends/gpu/execution/resident_variables.hpp"

namespace falconet::gpu {

/// Makes the Kernel that runs a schedule. `inputs` and `outputs` give, for each of the schedule's
/// transfers, its index among the step's inputs or outputs. If the schedule has one further input
/// and output, that is the status buffer of gather.cl.
std::unique_ptr<Kernel> make_runner(Schedule schedule, Device& device, ResidentVariables residents,
                                    std::vector<size_t> inputs, std::vector<size_t> outputs);

}  // namespace falconet::gpu
