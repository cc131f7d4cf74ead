#include "falconet/trainer.hpp"

#include <algorithm>
#include <cmath>
#include <list>

#include "formats/onnx/export.hpp"
#include "passes/optimise.hpp"
#include "runtime/api_call.hpp"
#include "runtime/fork_safe_mutex.hpp"
#include "runtime/plan/executable.hpp"
#include "runtime/ports.hpp"
#include "train/arguments.hpp"
#include "train/atomic_file.hpp"
#include "train/step.hpp"

namespace falconet {

using namespace train;

namespace {

/// A job, compiled for one set of shapes.
struct StepPlan {
  Job job;
  std::vector<Type> inputs;
  /// Those of the targets as the caller gives them.
  Type given_targets;

  Shape output;
  int class_axis;
  /// For each variable that it reads, whether a device works on its own copy.
  std::vector<bool> stays_on_device;
  std::vector<size_t> variables_written;
  Executable executable;
};

/// Each sample's share of the loss, and the weight of them all.
std::pair<Tensor, double> shares_of(const Tensor& weights, int64_t batch) {
  Tensor shares(DType::float32, {batch});
  const std::span<float> numbers = shares.values<float>();
  std::ranges::fill(numbers, 1.0F);
  if (weights) {
    expect(weights.dtype() == DType::float32 && weights.size() == numbers.size(),
           "the samples' weights are {}{}, but must be float32[{}]", weights.dtype(),
           weights.shape(), batch);
    std::memcpy(numbers.data(), weights.data(), numbers.size_bytes());
  }
  double total = 0;
  for (const float weight : numbers) {
    expect(weight >= 0 && std::isfinite(weight),
           "a sample's weight is {}, but must be finite and not negative", weight);
    total += weight;
  }
  for (float& weight : numbers) weight = total > 0 ? static_cast<float>(weight / total) : 0;
  return {shares, total};
}

const SessionOptions& checked(const SessionOptions& options) {
  constexpr int max_threads = 1024;
  expect(options.threads >= 0 && options.threads <= max_threads,
         "{} threads are asked for; give 1 to {}, or 0 for all usable cores", options.threads,
         max_threads);
  expect(options.state.empty(), "training ties no state: give those inputs with each batch");
  expect(options.keep_fp32.empty(), "training is all in float32, so it takes no keep_fp32");
  expect(options.timeout == 0, "training takes no timeout: stop between its steps instead");
  choose("precision for training", options.precision, {"fp32"});
  return options;
}

}  // namespace

struct [[gnu::visibility("hidden")]] Trainer::Impl {
  Impl(Model model, const TrainerOptions& options)
      : optimiser(options),
        placement(checked(options.session)),
        network(std::move(model), options),
        workspace(options.session.threads),
        log(options.session.log),
        accumulate(options.accumulate),
        state{{}, make_variables(network, optimiser, accumulate > 1)},
        sample_shapes(network.trial_shapes()) {
    if (log && !workspace.notice.empty()) log(workspace.notice);
  }

  /// Calls `action` in the trainer's turn. The log is told afterwards, as a session's is.
  template <class Action>
  auto in_turn(const Action& action) {
    std::vector<std::string> notices;
    auto result = within(network.model.impl()->budget, [&] {
      const std::scoped_lock lock(mutex);
      auto made = action();
      notices = placement.take_notices();
      network.model.impl()->notices->collect(notices_seen, notices);
      return made;
    });
    for (const std::string& notice : notices) {
      if (log) log(notice);
    }
    return result;
  }

  std::vector<Type> types_of(const std::vector<Tensor>& tensors) const;
  StepPlan& plan_for(Job job, const std::vector<Tensor>& inputs, const Tensor& targets);
  void run(StepPlan& plan, const std::vector<Tensor>& inputs, const std::vector<void*>& extras,
           void* result);
  Metrics measure(bool learns, const std::vector<Tensor>& inputs, const Tensor& targets,
                  const Tensor& weights);

  /// The model with its present weights as constants, for any batch size, as an exporter takes it.
  std::function<std::unique_ptr<Graph>(int64_t)> trained_graphs() const {
    std::vector<SharedConstant> values;
    for (size_t i = 0; i < network.parameters().size(); ++i) {
      values.push_back(Constant::stored(state.variables[i].variable.read()));
    }
    return [this, values](int64_t batch) {
      std::vector<Type> types;
      for (size_t i = 0; i < sample_shapes.size(); ++i) {
        types.push_back(type_of(network.inputs()[i], sample_shapes[i]));
        types.back().shape[0] = batch;
      }
      return network.trace(types, values);
    };
  }

  const Digest& model_digest() {
    if (!digest) digest = network.frozen_digest();
    return *digest;
  }

  const Optimiser optimiser;
  Placement placement;
  const Network network;
  Workspace workspace;
  const std::function<void(std::string_view)> log;
  /// How many of the model's notices the log has had.
  size_t notices_seen = 0;
  const int64_t accumulate;
  TrainingState state;
  /// Those of the last batch, which an exported model takes.
  std::vector<Shape> sample_shapes;
  /// The most recently used come first.
  std::list<StepPlan> plans;
  std::optional<Digest> digest;
  ForkSafeMutex mutex;
};

std::vector<Type> Trainer::Impl::types_of(const std::vector<Tensor>& tensors) const {
  check_input_count(network.inputs(), tensors.size());
  std::vector<Type> types;
  for (size_t i = 0; i < tensors.size(); ++i) {
    TensorInfo info = network.inputs()[i];
    if (info.quantisation && tensors[i].dtype() == DType::float32)
      info = {info.name, DType::float32, info.shape};
    check_input(info, tensors[i], network.model.impl()->source);
    expect(tensors[i].size() > 0, "input '{}' has the shape {}, but a batch can't be empty",
           info.name, tensors[i].shape());
    expect(tensors[i].shape()[0] == tensors[0].shape()[0],
           "input '{}' has {} samples, but '{}' has {}", info.name, tensors[i].shape()[0],
           network.inputs()[0].name, tensors[0].shape()[0]);
    types.push_back(type_of(info, tensors[i].shape()));
  }
  return types;
}

StepPlan& Trainer::Impl::plan_for(Job job, const std::vector<Tensor>& inputs,
                                  const Tensor& targets) {
  const std::vector<Type> types = types_of(inputs);
  const Type given(targets.dtype(), targets.shape());
  const auto found = std::ranges::find_if(plans, [&](const StepPlan& plan) {
    return plan.job == job && plan.inputs == types && plan.given_targets == given;
  });
  if (found != plans.end()) {
    plans.splice(plans.begin(), plans, found);
    return plans.front();
  }

  std::unique_ptr<Graph> forward = network.trace(types);
  const Scores scores(network.loss, forward->outputs[network.output_index()]);
  const Shape output = scores.values.shape();
  const Tensor prepared =
      job == Job::predict ? Tensor() : prepare_targets(network.loss, output, scores.axis, targets);
  for (size_t i = 0; i < network.parameters().size(); ++i) {
    const Shape& shape = forward->inputs()[types.size() + i].shape();
    expect(shape == network.parameters()[i].shape, "inputs of this shape would need '{}' to be {}",
           network.parameters()[i].name, shape);
  }
  StepGraph step = make_step(job, std::move(forward), {prepared.dtype(), prepared.shape()}, network,
                             optimiser, state.variables);
  step.graph = optimise(*step.graph, placement.optimise_options());
  std::vector<Carried> carried;
  for (size_t i = 0; i < step.variables_read; ++i) {
    carried.push_back({&state.variables[i].variable, step.graph->inputs()[types.size() + i]});
  }
  for (size_t i = 0; i < step.variables_written.size(); ++i) {
    carried[step.variables_written[i]].after = step.graph->outputs[1 + i];
  }
  Executable executable(*step.graph, placement, network.model.impl()->weights, workspace, carried);
  std::vector<bool> stays_on_device;
  for (const Carried& it : carried) stays_on_device.push_back(it.stays_on_device);
  plans.push_front({job, types, given, output, scores.axis, std::move(stays_on_device),
                    std::move(step.variables_written), std::move(executable)});
  constexpr size_t max_plans = 32;
  if (plans.size() > max_plans) plans.pop_back();
  return plans.front();
}

/// Runs a executable on the variables, and leaves their next values uncommitted. `extras` are the
/// graph's inputs that follow the variables.
void Trainer::Impl::run(StepPlan& plan, const std::vector<Tensor>& inputs,
                        const std::vector<void*>& extras, void* result) {
  std::vector<Tensor> held;
  std::vector<std::byte*> sources;
  for (const Tensor& input : inputs) {
    sources.push_back(static_cast<std::byte*>(held.emplace_back(aligned(input)).data()));
  }
  for (size_t i = 0; i < plan.stays_on_device.size(); ++i) {
    sources.push_back(plan.stays_on_device[i] ? nullptr : state.variables[i].variable.current());
  }
  for (void* extra : extras) sources.push_back(static_cast<std::byte*>(extra));
  std::vector<std::byte*> results{static_cast<std::byte*>(result)};
  for (const size_t i : plan.variables_written) {
    results.push_back(plan.stays_on_device[i] ? nullptr : state.variables[i].variable.next());
  }
  plan.executable.run(sources, results, workspace);
  for (size_t i = 0; i < inputs.size(); ++i) sample_shapes[i] = inputs[i].shape();
}

Metrics Trainer::Impl::measure(bool learns, const std::vector<Tensor>& inputs,
                               const Tensor& targets, const Tensor& weights) {
  Counters& counters = state.counters;
  const bool updates = counters.accumulated + 1 >= accumulate;
  StepPlan& plan = plan_for(!learns   ? Job::evaluate
                            : updates ? Job::update
                                      : Job::accumulate,
                            inputs, targets);
  Tensor prepared = prepare_targets(network.loss, plan.output, plan.class_axis, targets);
  auto [shares, weight] = shares_of(weights, plan.output[0]);
  const double total = counters.accumulated_weight + weight;
  StepNumbers<float> numbers =
      optimiser.numbers(counters.steps, counters.updates, total > 0 ? weight / total : 1);
  std::vector<void*> extras{prepared.data(), shares.data()};
  if (learns)
    extras.insert(extras.end(),
                  {&numbers.rate, &numbers.kept, &numbers.correction, &numbers.share});
  Report report{};
  run(plan, inputs, extras, &report);

  if (learns) {
    expect(std::isfinite(report.loss) && std::isfinite(report.checksum),
           "at step {} the loss is {}{}, so the step is undone; look for NaN in the data, or lower "
           "the learning rate or clip the gradients",
           counters.steps + 1, std::isnan(report.loss) ? "NaN" : text("{}", report.loss),
           std::isfinite(report.loss) ? " but a gradient is NaN or infinite" : "");
    for (const size_t i : plan.variables_written) state.variables[i].variable.commit();
    counters =
        updates ? Counters{counters.steps + 1, counters.updates + 1}
                : Counters{counters.steps + 1, counters.updates, counters.accumulated + 1, total};
  }
  Metrics metrics{report.loss};
  if (network.loss != LossKind::mse) metrics.accuracy = report.accuracy;
  return metrics;
}

Trainer::Trainer(Model model, TrainerOptions options)
    : impl_(within(model.impl()->budget, [&] { return std::make_unique<Impl>(model, options); })) {
  if (impl_->log) std::ranges::for_each(model.impl()->source.notices, impl_->log);
}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

const std::vector<TensorInfo>& Trainer::inputs() const { return impl_->network.inputs(); }
const std::vector<TensorInfo>& Trainer::parameters() const { return impl_->network.parameters(); }

const TensorInfo& Trainer::output() const {
  return impl_->network.outputs()[impl_->network.output_index()];
}

Tensor Trainer::parameter(std::string_view name) const {
  const auto found = std::ranges::find(parameters(), name, &TensorInfo::name);
  expect(found != parameters().end(), "no parameter is named '{}'; `parameters` lists them", name);
  return impl_->in_turn([&] {
    const Bytes bytes = impl_->state.variables[found - parameters().begin()].variable.read();
    return Tensor::view(bytes.data(), DType::float32, *found->shape).clone();
  });
}

Metrics Trainer::step(const std::vector<Tensor>& inputs, const Tensor& targets,
                      const Tensor& weights) {
  return impl_->in_turn([&] { return impl_->measure(true, inputs, targets, weights); });
}

Metrics Trainer::evaluate(const std::vector<Tensor>& inputs, const Tensor& targets,
                          const Tensor& weights) {
  return impl_->in_turn([&] { return impl_->measure(false, inputs, targets, weights); });
}

Tensor Trainer::predict(const std::vector<Tensor>& inputs) {
  return impl_->in_turn([&] {
    StepPlan& plan = impl_->plan_for(Job::predict, inputs, {});
    Tensor output(DType::float32, plan.output);
    impl_->run(plan, inputs, {}, output.data());
    return output;
  });
}

int64_t Trainer::steps() const {
  return impl_->in_turn([&] { return impl_->state.counters.steps; });
}

double Trainer::learning_rate() const { return impl_->optimiser.learning_rate(steps()); }

void Trainer::save(const std::filesystem::path& path, std::string_view progress) const {
  impl_->in_turn([&] {
    save_checkpoint(path, impl_->model_digest(), impl_->state, progress);
    return true;
  });
}

std::string Trainer::load(const std::filesystem::path& path) {
  return impl_->in_turn([&] { return load_checkpoint(path, impl_->model_digest(), impl_->state); });
}

void Trainer::export_onnx(const std::filesystem::path& path,
                          const std::map<std::string, std::string>& metadata) const {
  const onnx::Interface interface{inputs(), impl_->network.outputs(), metadata};
  write_atomically(
      path, impl_->in_turn([&] { return onnx::export_model(impl_->trained_graphs(), interface); }));
}

}  // namespace falconet
