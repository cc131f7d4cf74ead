#include "train/training_graph.hpp"

#include <cstring>

#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/movement/movement.hpp"
#include "train/gradient.hpp"
#include "train/gradient_rules.hpp"

namespace falconet::train {
namespace {

using namespace ops;

/// Adds the backward pass and the optimiser's update to a graph. `variables` are the graph's inputs
/// for the trainer's variables, of which the first `parameters` are the parameters.
class BackwardPass {
 public:
  BackwardPass(TrainingGraph& step, const Values& variables, size_t parameters)
      : step_(step), graph_(*step.graph), variables_(variables), parameters_(parameters) {
    const auto number = [&] { return graph_.input({DType::float32, {}}); };
    numbers_ = {number(), number(), number(), number()};
  }

  /// Returns the value for BatchMetrics::sum_of_updates.
  Value add(TrainerMode mode, Value scores, Value seed, const Optimiser& optimiser) {
    const Values parameters(variables_.begin(),
                            variables_.begin() + static_cast<int64_t>(parameters_));
    Values all = gradients(scores, seed, parameters);
    graph_.origins = {"optimiser"};
    const size_t moments = optimiser.moments().size();
    const size_t first_mean = parameters_ * (1 + moments);
    for (size_t i = 0; i < parameters_; ++i) {
      if (!all[i]) all[i] = filled(graph_, parameters[i].type(), 0);
      if (variables_.size() == first_mean) continue;
      // Gradients accumulate as a running mean. The first batch's share is 1, so the mean never has
      // to be cleared.
      all[i] =
          variables_[first_mean + i] * (1.0 - numbers_.batch_share) + all[i] * numbers_.batch_share;
      if (mode == TrainerMode::accumulate) add_to_sum(write(first_mean + i, all[i]));
    }
    if (mode == TrainerMode::accumulate) return sum_;

    all = optimiser.clipped(std::move(all));
    for (size_t i = 0; i < parameters_; ++i) {
      const size_t first_moment = parameters_ + i * moments;
      Values state{parameters[i]};
      for (size_t m = 0; m < moments; ++m) state.push_back(variables_[first_moment + m]);
      const Values next = optimiser.update(state, all[i], numbers_);
      for (size_t m = 0; m < moments; ++m) write(first_moment + m, next[1 + m]);
      add_to_sum(write(i, next[0]));
      // A NaN or infinity in the first moment shows in the parameter. An infinite second moment
      // doesn't: it would only freeze the parameter for ever.
      if (moments > 1) add_to_sum(next.back());
    }
    return sum_;
  }

 private:
  Value write(size_t variable, Value next) {
    step_.variables_written.push_back(variable);
    return graph_.outputs.emplace_back(next);
  }

  /// Adds x's elements to the sum. Each row is summed first, since threads can share that work.
  void add_to_sum(Value x) {
    if (x.rank() > 1) x = sum_to(reshape(x, {x.dim(0), -1}), {x.dim(0), 1});
    sum_ = plus(sum_, sum_to(x, {}));
  }

  TrainingGraph& step_;
  Graph& graph_;
  const Values& variables_;
  size_t parameters_;
  OptimiserScalars<Value> numbers_;
  Value sum_;
};

}  // namespace

std::vector<NamedVariable> make_variables(const TrainableModel& trainable,
                                          const Optimiser& optimiser, bool accumulates,
                                          BufferPool& pool) {
  std::vector<NamedVariable> variables;
  const auto add = [&](const TensorInfo& parameter, std::string_view role) -> const RuntimeValue& {
    const Type type{DType::float32, *parameter.shape};
    const Buffer zeros = pool.take(type.byte_size());
    std::memset(zeros.data(), 0, type.byte_size());
    variables.push_back({parameter.name,
                         role,
                         {std::make_shared<const ValueType>(ValueType::tensor(type)), zeros}});
    return variables.back().value;
  };
  const std::vector<TensorInfo>& parameters = trainable.parameters();
  for (size_t i = 0; i < parameters.size(); ++i) {
    const RuntimeValue& value = add(parameters[i], "");
    std::memcpy(value.buffer.data(), trainable.initial_value(i).data(), value.byte_size());
  }
  for (const TensorInfo& parameter : parameters) {
    for (const std::string_view moment : optimiser.moments()) add(parameter, moment);
  }
  for (size_t i = 0; accumulates && i < parameters.size(); ++i) add(parameters[i], "gradient");
  return variables;
}

TrainingGraph make_training_graph(TrainerMode mode, std::unique_ptr<Graph> forward,
                                  const Type& targets, const TrainableModel& trainable,
                                  const Optimiser& optimiser,
                                  const std::vector<NamedVariable>& variables) {
  const size_t parameters = trainable.parameters().size();
  const bool learns = mode == TrainerMode::accumulate || mode == TrainerMode::update;
  TrainingGraph step{std::move(forward), learns ? variables.size() : parameters, {}};
  Graph& graph = *step.graph;
  const Value output = graph.outputs[trainable.output_index()];
  graph.origins = {"loss"};
  graph.outputs = {cast(dequantise(output), DType::float32)};
  if (mode == TrainerMode::predict) return step;

  Values held(graph.inputs().begin() + std::ssize(trainable.inputs()), graph.inputs().end());
  for (size_t i = parameters; i < step.variables_read; ++i) {
    held.push_back(graph.input(variables[i].type()));
  }
  const Value wanted = graph.input(targets);
  const Value weights = graph.input({DType::float32, {output.dim(0)}});
  const Scores scores(trainable.loss, output);
  const Loss loss = add_loss(trainable.loss, scores, wanted, weights);
  const Value zero = graph.scalar(0, DType::float32);
  const Value sum_of_updates =
      learns
          ? BackwardPass(step, held, parameters).add(mode, scores.values, loss.gradient, optimiser)
          : zero;
  graph.outputs[0] = stack({loss.mean, loss.accuracy ? loss.accuracy : zero, sum_of_updates}, 0);
  return step;
}

}  // namespace falconet::train
