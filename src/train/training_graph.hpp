#pragma once

// Builds the one graph that a call of a Trainer runs: the forward pass, the loss, the gradients and
// the optimiser's update.

#include "train/optimiser.hpp"
#include "train/state.hpp"
#include "train/trainable_model.hpp"

namespace falconet::train {

/// How much of that a call needs.
enum class TrainerMode : std::uint8_t {
  /// The forward pass alone.
  predict,
  /// The forward pass and the loss.
  evaluate,
  /// Also averages the gradients with those of earlier training steps, but updates no parameter.
  accumulate,
  /// All of it, including the update of the parameters.
  update,
};

/// The variables of a new trainer, in the order that plans expect: the parameters, then each one's
/// moments, and then, if steps accumulate, each one's mean gradient.
std::vector<NamedVariable> make_variables(const TrainableModel& trainable,
                                          const Optimiser& optimiser, bool accumulates,
                                          BufferPool& pool);

/// The graph of a mode, and how its inputs and outputs are bound.
struct TrainingGraph {
  /// Inputs: the model's, the first `variables_read` variables, and then, unless it predicts, the
  /// targets, the samples' weights and, if it learns, the OptimiserScalars.
  /// Outputs: the result, and then the next value of each of `variables_written`.
  std::unique_ptr<Graph> graph;
  size_t variables_read = 0;
  std::vector<size_t> variables_written;
};

/// The result of every mode but `predict`, whose result is the output.
struct BatchMetrics {
  float loss;
  float accuracy;
  /// The sum of the variables' new values. It is finite only if they all are.
  float sum_of_updates;
};

/// Completes a graph from TrainableModel::trace. `targets` is the type that `prepare_targets` gave.
TrainingGraph make_training_graph(TrainerMode mode, std::unique_ptr<Graph> forward,
                                  const Type& targets, const TrainableModel& trainable,
                                  const Optimiser& optimiser,
                                  const std::vector<NamedVariable>& variables);

}  // namespace falconet::train
