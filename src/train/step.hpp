#pragma once

// One call of a Trainer is one Executable: forward, loss, gradients and update, with no cuts.

#include "train/checkpoint.hpp"
#include "train/network.hpp"
#include "train/optimiser.hpp"

namespace falconet::train {

enum class Job : std::uint8_t {
  predict,
  evaluate,
  /// Adds the gradients to those of the steps before, and leaves the parameters.
  accumulate,
  update,
};

/// The variables of a new trainer, in the order that plans expect: the parameters, then each one's
/// moments, and then, if steps accumulate, each one's mean gradient.
std::vector<NamedVariable> make_variables(const Network& network, const Optimiser& optimiser,
                                          bool accumulates);

/// The graph of a job, and how its inputs and outputs are bound.
struct StepGraph {
  /// Inputs: the model's, the first `variables_read` variables, and then, unless it predicts, the
  /// targets, the samples' weights and, if it learns, the StepNumbers.
  /// Outputs: the result, and then the next value of each of `variables_written`.
  std::unique_ptr<Graph> graph;
  size_t variables_read = 0;
  std::vector<size_t> variables_written;
};

/// The result of every job but `predict`, whose result is the output.
struct Report {
  float loss;
  float accuracy;
  /// Finite if all that the step wrote is.
  float checksum;
};

/// Completes a graph from Network::trace. `targets` is the type that `prepare_targets` gave.
StepGraph make_step(Job job, std::unique_ptr<Graph> forward, const Type& targets,
                    const Network& network, const Optimiser& optimiser,
                    const std::vector<NamedVariable>& variables);

}  // namespace falconet::train
