#pragma once

#include "falconet/trainer.hpp"
#include "ir/graph.hpp"

namespace falconet::train {

/// The numbers that change from step to step. Each is a float32 graph input of rank 0.
template <class Number>
struct StepNumbers {
  /// The learning rate, with AdamW's correction of its first moment.
  Number rate;
  /// What AdamW's decay leaves of a weight.
  Number kept;
  /// What AdamW multiplies the root of its second moment by, to correct it.
  Number correction;
  /// This batch's share of the gradients that have been accumulated.
  Number share;
};

/// The update of the parameters, as Maps over them and the optimiser's own tensors.
class Optimiser {
 public:
  /// Checks the options.
  explicit Optimiser(const TrainerOptions& options);

  /// The names of the tensors that it keeps for each parameter, all of which start as zeros.
  const std::vector<std::string_view>& moments() const { return moments_; }

  /// For the step that follows so many others.
  double learning_rate(int64_t steps) const;
  StepNumbers<float> numbers(int64_t steps, int64_t updates, double share) const;

  /// Scales the gradients down together if their norm is too large.
  Values clipped(Values gradients) const;

  /// `state` is a parameter and then its moments. Gives their next values.
  Values update(const Values& state, Value gradient, const StepNumbers<Value>& numbers) const;

 private:
  enum class Schedule : std::uint8_t { constant, linear, cosine };

  TrainerOptions options_;
  bool is_adamw_;
  Schedule schedule_;
  std::vector<std::string_view> moments_;
};

}  // namespace falconet::train
