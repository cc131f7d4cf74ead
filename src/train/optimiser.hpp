#pragma once

#include "falconet/trainer.hpp"
#include "ir/graph.hpp"

namespace falconet::train {

/// The scalars that change from one training step to the next. Each is a float32 graph input of
/// rank 0, so that a new learning rate needs no new plan.
template <class Number>
struct OptimiserScalars {
  /// The learning rate, divided for AdamW by the bias correction of its first moment.
  Number rate;
  /// The factor by which AdamW's weight decay multiplies a weight.
  Number decay;
  /// AdamW's bias correction, by which the square root of its second moment is multiplied.
  Number correction;
  /// This batch's fraction of the sample weight that has been accumulated since the last update.
  Number batch_share;
};

/// SGD or AdamW, with its learning-rate schedule. It holds no tensors: it adds the nodes that
/// update a parameter and its moments to a graph.
class Optimiser {
 public:
  /// Checks the options.
  explicit Optimiser(const TrainerOptions& options);

  std::string_view name() const { return is_adamw_ ? "adamw" : "sgd"; }

  /// The names of the tensors that are kept for each parameter, all of which start as zeros.
  const std::vector<std::string_view>& moments() const { return moments_; }

  /// These give the values for the next training step, when `steps` have been taken.
  double learning_rate(int64_t steps) const;
  OptimiserScalars<float> scalars(int64_t steps, int64_t updates, double share) const;

  /// Scales the gradients down together if their norm is too large.
  Values clipped(Values gradients) const;

  /// `state` is a parameter and then its moments. Returns their next values.
  Values update(const Values& state, Value gradient, const OptimiserScalars<Value>& numbers) const;

 private:
  enum class Schedule : std::uint8_t { constant, linear, cosine };

  TrainerOptions options_;
  bool is_adamw_;
  Schedule schedule_;
  std::vector<std::string_view> moments_;
};

}  // namespace falconet::train
