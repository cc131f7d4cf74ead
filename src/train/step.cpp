#include "train/step.hpp"

#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/movement/movement.hpp"
#include "train/gradient.hpp"
#include "train/gradient_rules.hpp"

namespace falconet::train {
namespace {

using namespace ops;

/// Adds what learning takes to a graph whose inputs so far end with `variables`.
class Learning {
 public:
  Learning(StepGraph& step, const Values& variables, size_t parameters)
      : step_(step), graph_(*step.graph), variables_(variables), parameters_(parameters) {
    const auto number = [&] { return graph_.input({DType::float32, {}}); };
    numbers_ = {number(), number(), number(), number()};
  }

  /// Gives the checksum.
  Value add(Job job, Value scores, Value seed, const Optimiser& optimiser) {
    const Values parameters(variables_.begin(),
                            variables_.begin() + static_cast<int64_t>(parameters_));
    Values all = gradients(scores, seed, parameters);
    graph_.origins = {"optimiser"};
    const size_t moments = optimiser.moments().size();
    const size_t first_mean = parameters_ * (1 + moments);
    for (size_t i = 0; i < parameters_; ++i) {
      if (!all[i]) all[i] = filled(graph_, parameters[i].type(), 0);
      if (variables_.size() == first_mean) continue;
      // A running mean, whose first share is 1, never has to be cleared.
      all[i] = variables_[first_mean + i] * (1.0 - numbers_.share) + all[i] * numbers_.share;
      if (job == Job::accumulate) check(write(first_mean + i, all[i]));
    }
    if (job == Job::accumulate) return checksum_;

    all = optimiser.clipped(std::move(all));
    for (size_t i = 0; i < parameters_; ++i) {
      const size_t first_moment = parameters_ + i * moments;
      Values state{parameters[i]};
      for (size_t m = 0; m < moments; ++m) state.push_back(variables_[first_moment + m]);
      const Values next = optimiser.update(state, all[i], numbers_);
      for (size_t m = 0; m < moments; ++m) write(first_moment + m, next[1 + m]);
      check(write(i, next[0]));
      // All else reaches the weight, but an infinite second moment only stops it for good.
      if (moments > 1) check(next.back());
    }
    return checksum_;
  }

 private:
  Value write(size_t variable, Value next) {
    step_.variables_written.push_back(variable);
    return graph_.outputs.emplace_back(next);
  }

  /// By rows first, which can be shared between threads.
  void check(Value x) {
    if (x.rank() > 1) x = sum_to(reshape(x, {x.dim(0), -1}), {x.dim(0), 1});
    checksum_ = plus(checksum_, sum_to(x, {}));
  }

  StepGraph& step_;
  Graph& graph_;
  const Values& variables_;
  size_t parameters_;
  StepNumbers<Value> numbers_;
  Value checksum_;
};

}  // namespace

std::vector<NamedVariable> make_variables(const Network& network, const Optimiser& optimiser,
                                          bool accumulates) {
  std::vector<NamedVariable> variables;
  const auto add = [&](const TensorInfo& parameter, std::string_view role) -> Variable& {
    const std::string name = role.empty() ? parameter.name : text("{} of {}", role, parameter.name);
    variables.push_back({name, Variable({DType::float32, *parameter.shape})});
    return variables.back().variable;
  };
  const std::vector<TensorInfo>& parameters = network.parameters();
  for (size_t i = 0; i < parameters.size(); ++i) {
    add(parameters[i], "").assign(network.initial_value(i).data());
  }
  for (const TensorInfo& parameter : parameters) {
    for (const std::string_view moment : optimiser.moments()) add(parameter, moment);
  }
  for (size_t i = 0; accumulates && i < parameters.size(); ++i) add(parameters[i], "gradient");
  return variables;
}

StepGraph make_step(Job job, std::unique_ptr<Graph> forward, const Type& targets,
                    const Network& network, const Optimiser& optimiser,
                    const std::vector<NamedVariable>& variables) {
  const size_t parameters = network.parameters().size();
  const bool learns = job == Job::accumulate || job == Job::update;
  StepGraph step{std::move(forward), learns ? variables.size() : parameters, {}};
  Graph& graph = *step.graph;
  const Value output = graph.outputs[network.output_index()];
  graph.origins = {"loss"};
  graph.outputs = {cast(dequantise(output), DType::float32)};
  if (job == Job::predict) return step;

  Values held(graph.inputs().begin() + std::ssize(network.inputs()), graph.inputs().end());
  for (size_t i = parameters; i < step.variables_read; ++i) {
    held.push_back(graph.input(variables[i].variable.type()));
  }
  const Value wanted = graph.input(targets);
  const Value weights = graph.input({DType::float32, {output.dim(0)}});
  const Scores scores(network.loss, output);
  const Loss loss = add_loss(network.loss, scores, wanted, weights);
  const Value zero = graph.scalar(0, DType::float32);
  const Value checksum =
      learns ? Learning(step, held, parameters).add(job, scores.values, loss.gradient, optimiser)
             : zero;
  graph.outputs[0] = stack({loss.mean, loss.accuracy ? loss.accuracy : zero, checksum}, 0);
  return step;
}

}  // namespace falconet::train
