#include "falconet/trainer.hpp"

#include <algorithm>
#include <cmath>

#include "base/alignment.hpp"
#include "passes/optimise.hpp"
#include "platform/paths.hpp"
#include "runtime/api_call.hpp"
#include "runtime/executor.hpp"
#include "runtime/files/editing.hpp"
#include "runtime/fork_safe_mutex.hpp"
#include "runtime/ports.hpp"
#include "train/arguments.hpp"
#include "train/atomic_file.hpp"
#include "train/checkpoint.hpp"
#include "train/training_graph.hpp"

namespace falconet {

using namespace train;

namespace {

/// The graph of one mode, compiled for one set of input and target types. Its arguments are the
/// graph's inputs. Its results are the mode's result, and then the value that each variable that it
/// reads has afterwards.
struct TrainingPlan : Plan {
  std::vector<std::shared_ptr<const ValueType>> arguments;
  Shape output;
  int class_axis = 0;

  size_t variables_read() const { return terminator.results.size() - 1; }
};

/// Has a plan write its first result to the given memory.
class ResultAt final : public Destination {
 public:
  explicit ResultAt(void* address) : address_(static_cast<std::byte*>(address)) {}
  std::byte* place(size_t /*output*/, const ValueType& /*value_type*/) override { return address_; }

 private:
  std::byte* address_;
};

std::shared_ptr<const ValueType> value_type_of(Value value) {
  return std::make_shared<const ValueType>(ValueType::tensor(value.type()));
}

/// The samples' weights scaled to add up to 1, and their sum before that.
std::pair<Tensor, double> normalised_weights(const Tensor& weights, int64_t batch) {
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
  Impl(const Model& source_model, const TrainerOptions& options)
      : given_outputs(source_model.outputs()),
        model(with_trainable_layers(source_model, options, dequantising_notice)),
        optimiser(options),
        executor(*model.impl(), Placement(checked(options.session)), options.session.threads),
        trainable(prepared(options)),
        log(options.session.log),
        accumulate(options.accumulate),
        seed(options.seed),
        state{{}, make_variables(trainable, optimiser, accumulate > 1, executor.pool)},
        sample_shapes(trainable.trial_shapes()) {
    if (log && !executor.workspace.notice.empty()) log(executor.workspace.notice);
  }

  /// The notice comes first, since it may be the reason that nothing is left to train.
  TrainableModel prepared(const TrainerOptions& options) const {
    if (options.session.log && !dequantising_notice.empty())
      options.session.log(dequantising_notice);
    return {model, options};
  }

  /// Calls `action` with the mutex held and within the model's limits. Any notices go to the log
  /// after the mutex is released, so that the callback may use the trainer.
  template <class Action>
  auto locked(const Action& action) {
    std::vector<std::string> notices;
    auto result = within(trainable.model.impl()->budget, [&] {
      const std::scoped_lock lock(mutex);
      auto made = action();
      notices = executor.placement.take_notices();
      trainable.model.impl()->notices->collect(notices_seen, notices);
      return made;
    });
    for (const std::string& notice : notices) {
      if (log) log(notice);
    }
    return result;
  }

  std::vector<Type> types_of(const std::vector<Tensor>& tensors) const;
  std::shared_ptr<TrainingPlan> make_plan(TrainerMode mode, const std::vector<Type>& types,
                                          const Tensor& targets);
  std::shared_ptr<TrainingPlan> plan_for(TrainerMode mode, const std::vector<Tensor>& inputs,
                                         const Tensor& targets);
  RuntimeValues run(TrainingPlan& plan, const std::vector<Tensor>& inputs,
                    const std::vector<void*>& extras, void* result);

  /// Takes the variables' values from the results of `run`. Even one that the plan only read may
  /// have gained a copy on the device.
  void commit(RuntimeValues results) {
    for (size_t i = 1; i < results.size(); ++i)
      state.variables[i - 1].value = std::move(results[i]);
  }
  Metrics measure(bool learns, const std::vector<Tensor>& inputs, const Tensor& targets,
                  const Tensor& weights);

  std::vector<SharedConstant> parameter_values() {
    std::vector<SharedConstant> values;
    for (size_t i = 0; i < trainable.parameters().size(); ++i) {
      RuntimeValue& value = state.variables[i].value;
      values.push_back(
          Constant::stored(Bytes::copy_of(value.on_host(executor.pool), value.byte_size())));
    }
    return values;
  }

  /// The bytes of an ONNX file, with the present weights as constants.
  std::string exported(const std::map<std::string, std::string>& metadata) {
    onnx::Export result = trainable.exported(parameter_values(), sample_shapes, metadata);
    for (const std::string& notice : result.notices) executor.placement.notify_once(notice, notice);
    return std::move(result.bytes);
  }

  /// Whether the file fixes its batch, and needn't.
  bool can_open_batch() {
    const int64_t declared = model.inputs()[0].shape->front();
    if (declared < 0) return false;
    if (trainable.file_takes_other_batches()) return true;
    const std::string notice = text(
        "the model's operators fix its batch at {}, and the trained model keeps that; "
        "`export_onnx` in Python or C++ rebuilds it with an open batch",
        declared);
    executor.placement.notify_once(notice, notice);
    return false;
  }

  Model trained_model(bool opens_batch);

  /// It is computed on first use, since it reads all of the model's weights.
  const ModelIdentity& model_identity() {
    if (!identity) identity = trainable.identity();
    return *identity;
  }

  /// Those of the user's model, whose types may differ from `model`'s.
  const std::vector<TensorInfo> given_outputs;
  std::string dequantising_notice;
  /// The user's model, or its dequantised form. It outlives the executor, which refers to it.
  const Model model;
  const Optimiser optimiser;
  /// The variables hold its buffers, so it is declared before them.
  Executor executor;
  const TrainableModel trainable;
  const std::function<void(std::string_view)> log;
  /// How many of the model's notices have been passed to the log.
  size_t notices_seen = 0;
  const int64_t accumulate;
  const uint64_t seed;
  TrainingState state;
  /// The input shapes of the last batch. An export takes from them any extent that can't stay open.
  std::vector<Shape> sample_shapes;
  std::optional<ModelIdentity> identity;
  ForkSafeMutex mutex;
};

std::vector<Type> Trainer::Impl::types_of(const std::vector<Tensor>& tensors) const {
  check_input_count(trainable.inputs(), tensors.size());
  std::vector<Type> types;
  for (size_t i = 0; i < tensors.size(); ++i) {
    TensorInfo info = trainable.inputs()[i];
    if (info.quantisation && tensors[i].dtype() == DType::float32)
      info = {info.name, DType::float32, info.shape};
    check_input(info, tensors[i], trainable.model.impl()->source);
    expect(tensors[i].size() > 0, "input '{}' has the shape {}, but a batch can't be empty",
           info.name, tensors[i].shape());
    expect(tensors[i].shape()[0] == tensors[0].shape()[0],
           "input '{}' has {} samples, but '{}' has {}", info.name, tensors[i].shape()[0],
           trainable.inputs()[0].name, tensors[0].shape()[0]);
    types.push_back(type_of(info, tensors[i].shape()));
  }
  return types;
}

std::shared_ptr<TrainingPlan> Trainer::Impl::plan_for(TrainerMode mode,
                                                      const std::vector<Tensor>& inputs,
                                                      const Tensor& targets) {
  const std::vector<Type> types = types_of(inputs);
  PlanKey key;
  key.add(std::as_bytes(std::span(&mode, 1)));
  for (const Type& type : types) key.add(ValueType::tensor(type));
  key.add(ValueType::tensor({targets.dtype(), targets.shape()}));
  return std::static_pointer_cast<TrainingPlan>(
      executor.find_or_make(key, [&] { return make_plan(mode, types, targets); }));
}

std::shared_ptr<TrainingPlan> Trainer::Impl::make_plan(TrainerMode mode,
                                                       const std::vector<Type>& types,
                                                       const Tensor& targets) {
  std::unique_ptr<Graph> forward = trainable.trace(types);
  const Scores scores(trainable.loss, forward->outputs[trainable.output_index()]);
  const Shape output = scores.values.shape();
  const Tensor prepared = mode == TrainerMode::predict
                              ? Tensor()
                              : prepare_targets(trainable.loss, output, scores.axis, targets);
  for (size_t i = 0; i < trainable.parameters().size(); ++i) {
    const Shape& shape = forward->inputs()[types.size() + i].shape();
    expect(shape == trainable.parameters()[i].shape,
           "inputs of this shape would need '{}' to be {}", trainable.parameters()[i].name, shape);
  }
  TrainingGraph step =
      make_training_graph(mode, std::move(forward), {prepared.dtype(), prepared.shape()}, trainable,
                          optimiser, state.variables);
  const std::unique_ptr<Graph> graph = optimise(*step.graph, executor.placement.optimise_options());
  step.graph.reset();

  std::vector<StageResult> results{{.value_type = value_type_of(graph->outputs[0]), .output = 0}};
  Residency residency{std::vector(types.size(), false), {false}};
  for (size_t i = 0; i < step.variables_read; ++i) {
    results.push_back({.value_type = state.variables[i].value.value_type,
                       .argument = static_cast<int>(types.size() + i)});
    residency.inputs.push_back(executor.can_keep_on_device());
  }
  for (size_t i = 0; i < step.variables_written.size(); ++i) {
    StageResult& result = results[1 + step.variables_written[i]];
    result = {.value_type = result.value_type, .output = static_cast<int>(1 + i)};
    residency.outputs.push_back(true);
  }
  auto plan = std::make_shared<TrainingPlan>(TrainingPlan{
      {.executable = Executable(*graph, executor.placement, trainable.model.impl()->weights,
                                executor.workspace, residency),
       .terminator = {.results = std::move(results)}},
      {},
      output,
      scores.axis});
  for (const Value& input : graph->inputs()) plan->arguments.push_back(value_type_of(input));
  for (const Value& value : graph->outputs) plan->output_sizes.push_back(value.type().byte_size());
  return plan;
}

/// Runs a plan, and returns its results, which change no variable until they are committed.
/// `extras` are the graph's inputs that follow the variables.
RuntimeValues Trainer::Impl::run(TrainingPlan& plan, const std::vector<Tensor>& inputs,
                                 const std::vector<void*>& extras, void* result) {
  RuntimeValues values;
  values.reserve(plan.arguments.size());
  const auto borrow = [&](const void* data) {
    values.push_back({plan.arguments[values.size()], Buffer::borrowed(data)});
  };
  std::vector<Tensor> held;
  for (const Tensor& input : inputs) borrow(held.emplace_back(aligned(input)).data());
  for (size_t i = 0; i < plan.variables_read(); ++i) values.push_back(state.variables[i].value);
  std::ranges::for_each(extras, borrow);
  ResultAt destination(result);
  executor.run(plan, values, destination);
  for (size_t i = 0; i < inputs.size(); ++i) sample_shapes[i] = inputs[i].shape();
  return values;
}

/// The body of both `step`, which learns, and `evaluate`, which doesn't.
Metrics Trainer::Impl::measure(bool learns, const std::vector<Tensor>& inputs,
                               const Tensor& targets, const Tensor& weights) {
  Counters& counters = state.counters;
  const bool updates = counters.accumulated + 1 >= accumulate;
  const auto plan = plan_for(!learns   ? TrainerMode::evaluate
                             : updates ? TrainerMode::update
                                       : TrainerMode::accumulate,
                             inputs, targets);
  Tensor prepared = prepare_targets(trainable.loss, plan->output, plan->class_axis, targets);
  auto [shares, weight] = normalised_weights(weights, plan->output[0]);
  const double total = counters.accumulated_weight + weight;
  OptimiserScalars<float> numbers =
      optimiser.scalars(counters.steps, counters.updates, total > 0 ? weight / total : 1);
  std::vector<void*> extras{prepared.data(), shares.data()};
  if (learns)
    extras.insert(extras.end(),
                  {&numbers.rate, &numbers.decay, &numbers.correction, &numbers.batch_share});
  BatchMetrics report{};
  RuntimeValues results = run(*plan, inputs, extras, &report);

  if (learns) {
    expect(std::isfinite(report.loss) && std::isfinite(report.sum_of_updates),
           "at step {} the loss is {}{}, so the step is undone; look for NaN in the data, or lower "
           "the learning rate or clip the gradients",
           counters.steps + 1, std::isnan(report.loss) ? "NaN" : text("{}", report.loss),
           std::isfinite(report.loss) ? " but a gradient is NaN or infinite" : "");
    counters =
        updates ? Counters{counters.steps + 1, counters.updates + 1}
                : Counters{counters.steps + 1, counters.updates, counters.accumulated + 1, total};
  }
  commit(std::move(results));
  Metrics metrics{report.loss};
  if (trainable.loss != LossKind::mse) metrics.accuracy = report.accuracy;
  return metrics;
}

Model Trainer::Impl::trained_model(bool opens_batch) {
  const std::string_view format = file_format_of(model);
  try {
    if (format == "tflite")
      return trained_tflite(model, trainable.result_of(parameter_values()), given_outputs);
    if (format == "onnx") {
      return trained_onnx(model, trainable.result_of(parameter_values()),
                          opens_batch && can_open_batch());
    }
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::unsupported) throw;
    if (format == "tflite")
      unsupported("the trained model can be written only as ONNX, and not as TFLite: {}",
                  error.what());
    const std::string notice =
        text("the trained model is built afresh, without the file's own operators, since {}",
             error.what());
    executor.placement.notify_once(notice, notice);
  }
  Metadata metadata = metadata_for_onnx(model);
  if (trainable.has_new_classifier()) metadata.erase("labels");
  const std::string file = exported(metadata);
  return model_of_files({{"", Bytes::copy_of(file.data(), file.size())}}, *model.impl());
}

Trainer::Trainer(Model model, TrainerOptions options)
    : impl_(within(model.impl()->budget, [&] { return std::make_unique<Impl>(model, options); })) {
  if (impl_->log) std::ranges::for_each(model.impl()->source.notices, impl_->log);
}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

const std::vector<TensorInfo>& Trainer::inputs() const { return impl_->trainable.inputs(); }
const std::vector<TensorInfo>& Trainer::parameters() const { return impl_->trainable.parameters(); }

const TensorInfo& Trainer::output() const {
  return impl_->trainable.outputs()[impl_->trainable.output_index()];
}

Tensor Trainer::parameter(std::string_view name) const {
  const auto found = std::ranges::find(parameters(), name, &TensorInfo::name);
  expect(found != parameters().end(), "no parameter is named '{}'; `parameters` lists them", name);
  return impl_->locked([&] {
    Tensor copy(DType::float32, *found->shape);
    impl_->state.variables[found - parameters().begin()].value.copy_to(copy.data());
    return copy;
  });
}

Metrics Trainer::step(const std::vector<Tensor>& inputs, const Tensor& targets,
                      const Tensor& weights) {
  return impl_->locked([&] { return impl_->measure(true, inputs, targets, weights); });
}

Metrics Trainer::evaluate(const std::vector<Tensor>& inputs, const Tensor& targets,
                          const Tensor& weights) {
  return impl_->locked([&] { return impl_->measure(false, inputs, targets, weights); });
}

Tensor Trainer::predict(const std::vector<Tensor>& inputs) {
  return impl_->locked([&] {
    const auto plan = impl_->plan_for(TrainerMode::predict, inputs, {});
    Tensor output(DType::float32, plan->output);
    impl_->commit(impl_->run(*plan, inputs, {}, output.data()));
    return output;
  });
}

int64_t Trainer::steps() const {
  return impl_->locked([&] { return impl_->state.counters.steps; });
}

double Trainer::learning_rate() const { return impl_->optimiser.learning_rate(steps()); }

void Trainer::save(const std::filesystem::path& path, std::string_view progress) const {
  const std::string extension = extension_of(path);
  expect(extension != ".onnx" && extension != ".tflite" && extension != ".armnn",
         "can't write '{}': a checkpoint is no {} file. To write the model, call `model().save`",
         to_utf8(path), extension);
  impl_->locked([&] {
    for (NamedVariable& it : impl_->state.variables) it.value.on_host(impl_->executor.pool);
    save_checkpoint(path, impl_->state,
                    {impl_->model_identity(), impl_->optimiser.name(), impl_->seed, progress});
    return true;
  });
}

std::string Trainer::load(const std::filesystem::path& path) {
  LoadedCheckpoint loaded = impl_->locked([&] {
    return load_checkpoint(path, impl_->model_identity(), impl_->state, impl_->executor.pool);
  });
  if (!loaded.has_model_identity && impl_->trainable.has_frozen_weights() && impl_->log) {
    impl_->log(
        text("'{}' is in checkpoint format 1, so Falconet can't check that the model's frozen "
             "weights are those that it was trained with",
             to_utf8(path)));
  }
  return std::move(loaded.progress);
}

Model Trainer::model(bool opens_batch) const {
  return impl_->locked([&] { return impl_->trained_model(opens_batch); });
}

void Trainer::export_onnx(const std::filesystem::path& path,
                          const std::map<std::string, std::string>& metadata) const {
  // The name of a temporary file promises no format.
  const std::string extension = extension_of(path);
  expect(extension.empty() || extension == ".onnx" || extension == ".tmp" || extension == ".draft",
         "can't write '{}': `export_onnx` writes ONNX, so the name must end in .onnx. To keep the "
         "model's own format, call `model().save`",
         to_utf8(path));
  write_atomically(path, impl_->locked([&] { return impl_->exported(metadata); }));
}

}  // namespace falconet
