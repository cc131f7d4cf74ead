#include "runtime/session.hpp"

#include <algorithm>
#include <cmath>

#include "ops/movement/in_place.hpp"
#include "runtime/buffers/bound_views.hpp"
#include "runtime/names.hpp"
#include "runtime/ports.hpp"

namespace falconet {
namespace {

constexpr int max_threads = 1024;

int thread_count(int asked) {
  if (asked < 0 || asked > max_threads) {
    fail(Error::Kind::invalid_argument,
         "{} threads are asked for; give 1 to {}, or 0 for all usable cores", asked, max_threads);
  }
  return asked;
}

double checked_timeout(double seconds) {
  if (seconds < 0 || std::isnan(seconds)) {
    fail(Error::Kind::invalid_argument, "the timeout is {}; give seconds, or 0 for none", seconds);
  }
  return seconds;
}

/// An error may have been thrown again with a layer's name in front, so the words can be anywhere
/// in the message.
bool is_out_of_memory(const Error& error) {
  return error.kind() == Error::Kind::limit &&
         std::string_view(error.what()).find("out of memory") != std::string_view::npos;
}

/// Sets a flag until the end of a scope.
class ScopedFlag {
 public:
  explicit ScopedFlag(bool& flag) : flag_(flag) { flag_ = true; }
  ScopedFlag(const ScopedFlag&) = delete;
  ScopedFlag& operator=(const ScopedFlag&) = delete;
  ~ScopedFlag() { flag_ = false; }

 private:
  bool& flag_;
};

}  // namespace

template <class Action>
void Session::Impl::retry_if_out_of_memory(const Action& action) {
  if (will_retry_) return action();
  const ScopedFlag will_retry(will_retry_);
  try {
    return with_memory_errors(action);
  } catch (const Error& error) {
    if (!is_out_of_memory(error)) throw;
  }
  executor.release_memory();
  action();
}

SessionCore::SessionCore(Model source_model, SessionOptions options, Placement placement)
    : model(runnable(std::move(source_model))),
      log(std::move(options.log)),
      timeout(checked_timeout(options.timeout)),
      cancel_flag(options.cancel_flag),
      omits_tied_outputs(options.omit_tied_outputs),
      executor(*model.impl(), std::move(placement), thread_count(options.threads)),
      state(model, options.state, executor) {
  executor.placement.float32_layers = layers_named(model.impl()->source, options.keep_fp32);
}

Session::Impl::Impl(Model source_model, SessionOptions options, Placement placement)
    : Impl(std::make_shared<SessionCore>(std::move(source_model), std::move(options),
                                         std::move(placement)),
           std::nullopt) {}

Session::Impl::Impl(std::shared_ptr<SessionCore> shared_core, const std::optional<Model>& signature)
    : core(std::move(shared_core)), model(signature.value_or(core->model)) {
  for (size_t i = 0; i < model.inputs().size(); ++i) {
    const TensorInfo& info = model.inputs()[i];
    input_types_.push_back(std::make_shared<ValueType>(
        ValueType::tensor(type_of(info, info.shape ? default_shape(info) : Shape()))));
    if (is_default() && std::ranges::count(state.ties(), i, &Tie::input) > 0) continue;
    inputs.push_back(info);
    positions_.push_back(i);
  }
  given_.resize(inputs.size());
}

Session::Impl::~Impl() {
  // A run that failed may have left buffers of the pool, which another signature may be using.
  const auto is_held = [](const RuntimeValue& value) { return value.buffer.data() != nullptr; };
  if (core.use_count() == 1 || (values_.empty() && std::ranges::none_of(given_, is_held))) return;
  const std::scoped_lock lock(mutex);
  values_.clear();
  given_.clear();
}

void Session::Impl::start() {
  state.initialise();
  // Another signature may have yet to assign a variable that this one reads.
  if (!model.signatures().empty() && state.has_unassigned_variable()) return;
  if (model.impl()->source.resizable || !std::ranges::all_of(model.inputs(), is_fixed)) return;
  gather_arguments();
  executor.plan(*model.impl()->source.main, values_);
  values_.clear();
}

void Session::Impl::gather_arguments() {
  values_.clear();
  for (const auto& value_type : input_types_) values_.push_back({value_type, {}});
  for (size_t i = 0; i < given_.size(); ++i) {
    RuntimeValue& value = values_[positions_[i]];
    value.buffer = given_[i].buffer;
    value.device_buffer = given_[i].device_buffer;
    value.is_resident = given_[i].is_resident;
  }
  if (is_default()) {
    if (state.has_unshaped_tie()) state.shape_ties(values_);
    state.supply_ties(values_);
  }
  state.supply_own(values_);
}

bool Session::Impl::execute(CallerBuffers& buffers) {
  // An attempt that ran out of memory may have gone before.
  state.abandon_run();
  gather_arguments();
  // The run consumes `values_`, and a message may need the tied inputs' shapes.
  for (const Tie& tie : state.ties()) {
    if (!is_default()) break;
    input_types_[tie.input]->type.shape = values_[tie.input].value_type->type.shape;
  }
  try {
    return executor.run(*model.impl()->source.main, values_, &buffers);
  } catch (const ops::NotAnAppend&) {
    executor.placement.notify_once(
        "append",
        "the sequences of this batch differ in length, so each run copies the cache; give each "
        "its own session to avoid that");
    state.stop_updating_in_place();
    return execute(buffers);
  } catch (const Error& error) {
    values_.clear();
    if (error.kind() != Error::Kind::invalid_model) throw;
    // Where the caller chose the shapes, they are the likelier cause.
    std::vector<NamedShape> chosen;
    for (size_t i = 0; i < input_types_.size(); ++i) {
      if (model.inputs()[i].shape == input_types_[i]->type.shape) continue;
      chosen.push_back({model.inputs()[i].name, input_types_[i]->type.shape});
    }
    if (chosen.empty()) throw;
    fail_on_shapes(chosen, error.what());
  }
}

void Session::Impl::check_counts(size_t input_count, size_t output_count) const {
  check_input_count(inputs, input_count);
  if (output_count != returned.infos.size()) {
    fail(Error::Kind::invalid_argument, "the model has {} outputs, but there is room for {}",
         returned.infos.size(), output_count);
  }
}

void Session::Impl::run(std::span<const Tensor> tensors, std::span<Tensor> outputs,
                        std::vector<Buffer>* spares, std::span<DeferredTensor> deferred,
                        BoundViews* views) {
  check_counts(tensors.size(), outputs.size());
  // A run that failed may have left copies of its inputs.
  std::ranges::fill(given_, RuntimeValue());
  CallerBuffers buffers(returned, outputs, executor.pool, spares, deferred, views);
  for (size_t i = 0; i < tensors.size(); ++i) {
    check_input(inputs[i], tensors[i], model.impl()->source);
    input_types_[positions_[i]]->type.shape = tensors[i].shape();
    retry_if_out_of_memory([&] {
      if (views != nullptr && views->has_input(i)) {
        given_[i] = views->receive(i, input_types_[positions_[i]]);
      } else {
        given_[i].buffer = buffers.receive(tensors[i]);
      }
    });
  }
  // Each part is retried alone, since an output may by then have overwritten an input.
  bool is_prepared = false;
  try {
    retry_if_out_of_memory([&] { is_prepared = execute(buffers); });
    if (is_default()) state.check_ties(values_);
    buffers.deliver(values_);
    buffers.defer(values_);
    retry_if_out_of_memory([&] { state.advance(values_, is_default()); });
  } catch (...) {
    std::ranges::fill(deferred, nullptr);
    values_.clear();
    state.abandon_run();
    throw;
  }
  values_.clear();
  std::ranges::fill(given_, RuntimeValue());
  if (!executor.plans.is_preparing) executor.trimmer.end_run(is_prepared);
}

std::vector<Tensor> Session::Impl::prepare(std::span<const Tensor> tensors) {
  const auto rehearse = [&] {
    std::vector<Tensor> outputs(returned.infos.size());
    std::vector<Buffer> spares;
    run(tensors, outputs, &spares);
    return outputs;
  };
  const ScopedFlag is_preparing(executor.plans.is_preparing);
  std::vector<Tensor> outputs;
  retry_if_out_of_memory([&] {
    executor.trimmer.start_preparing();
    outputs.clear();
    {
      const SessionState::Checkpoint checkpoint(state);
      outputs = rehearse();
      // The states' shapes, or the branches that they choose, may take a run or two to settle.
      constexpr int later_runs = 2;
      try {
        for (int i = 0; i < later_runs && !state.names().empty(); ++i) rehearse();
      } catch (const Error& error) {
        // These inputs may suit only the present state, as a mask suits one length of a cache.
        if (error.kind() != Error::Kind::invalid_argument) throw;
      }
    }
    executor.trimmer.finish_preparing();
  });
  return outputs;
}

std::vector<Tensor> Session::Impl::prepare_zeros(const std::vector<Shape>& shapes) {
  check_input_count(inputs, shapes.size());
  std::vector<Tensor> zeros;
  for (size_t i = 0; i < shapes.size(); ++i) {
    check_input_shape(inputs[i], shapes[i], model.impl()->source);
    retry_if_out_of_memory([&] { zeros.emplace_back(inputs[i].dtype, shapes[i]); });
  }
  return prepare(zeros);
}

std::optional<std::vector<Shape>> Session::Impl::plan_outputs(std::span<const Shape> shapes) {
  check_input_count(inputs, shapes.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    check_input_shape(inputs[i], shapes[i], model.impl()->source);
    input_types_[positions_[i]]->type.shape = shapes[i];
  }
  if (!model.signatures().empty() && state.has_unassigned_variable()) return std::nullopt;
  gather_arguments();
  const SharedPlan plan = executor.plan(*model.impl()->source.main, std::exchange(values_, {}));
  if (plan->terminator.kind != StageTerminator::Kind::finished) return std::nullopt;
  std::vector<Shape> outputs;
  for (size_t i = 0; i < returned.positions.size(); ++i) {
    if (returned.positions[i] < 0) continue;
    outputs.push_back(plan->terminator.results[i].value_type->type.shape);
  }
  return outputs;
}

Session::Session(Model model, SessionOptions options)
    : impl_(within(model.impl()->budget,
                   [&] { return std::make_unique<Impl>(model, options, Placement(options)); })) {
  if (impl_->log) std::ranges::for_each(model.impl()->source.notices, impl_->log);
  const std::string& notice = impl_->executor.workspace.notice;
  if (impl_->log && !notice.empty()) impl_->log(notice);
  with_session_locked(*impl_, [&] { impl_->start(); });
}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const Model& Session::model() const { return impl_->model; }
const std::vector<TensorInfo>& Session::inputs() const { return impl_->inputs; }
const std::vector<TensorInfo>& Session::outputs() const { return impl_->returned.infos; }
std::string_view Session::precision() const {
  return info_of(impl_->executor.placement.precision()).name;
}

Session::Planning Session::planning() const {
  const std::scoped_lock lock(impl_->mutex);
  return impl_->executor.planner.totals();
}

int Session::threads() const { return impl_->executor.workspace.threads; }

std::vector<Tensor> Session::run(const std::vector<Tensor>& inputs) {
  std::vector<Tensor> results(outputs().size());
  run(inputs, results);
  return results;
}

void Session::run(std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  with_session_locked(*impl_, [&] { impl_->run(inputs, outputs); });
}

void Session::run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                  std::vector<DeferredTensor>& deferred) {
  with_session_locked(*impl_, [&] {
    deferred.assign(outputs.size(), nullptr);
    impl_->run(inputs, outputs, nullptr, deferred);
  });
}

std::vector<Tensor> Session::prepare(const std::vector<Shape>& shapes) {
  std::vector<Tensor> outputs;
  with_session_locked(*impl_, [&] { outputs = impl_->prepare_zeros(shapes); });
  return outputs;
}

std::vector<Tensor> Session::prepare_for(const std::vector<Tensor>& inputs) {
  std::vector<Tensor> outputs;
  with_session_locked(*impl_, [&] { outputs = impl_->prepare(inputs); });
  return outputs;
}

void Session::cancel() noexcept { ++impl_->core->cancellations; }

void Session::reset() {
  with_session_locked(*impl_, [&] { impl_->state.reset(); });
}

const std::vector<std::string>& Session::state_names() const { return impl_->state.names(); }

Tensor Session::get_state(std::string_view name) const {
  Tensor copy;
  with_session_locked(*impl_, [&] { copy = impl_->state.get(name); });
  return copy;
}

void Session::set_state(std::string_view name, const Tensor& value) {
  with_session_locked(*impl_, [&] { impl_->state.set(name, value); });
}

void Session::truncate_state(int64_t length) {
  with_session_locked(*impl_, [&] { impl_->state.truncate(length); });
}

void Session::copy_state_from(const Session& source) {
  impl_->state.check_matches(source.impl_->state);
  // The locks are taken in turn, so two sessions that copy from each other can't deadlock.
  SessionState::Lent lent;
  with_session_locked(*source.impl_, [&] { lent = source.impl_->state.lend(); });
  with_session_locked(*impl_, [&] { impl_->state.assign(lent); });
}

}  // namespace falconet
