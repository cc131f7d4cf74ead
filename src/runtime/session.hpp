#pragma once

#include "falconet/buffers.hpp"
#include "falconet/session.hpp"
#include "runtime/api_call.hpp"
#include "runtime/caller_buffers.hpp"
#include "runtime/fork_safe_mutex.hpp"
#include "runtime/session_state.hpp"

namespace falconet {

/// What a session shares with those that Session::signature makes from it.
struct SessionCore {
  SessionCore(Model source_model, SessionOptions options, Placement placement);

  /// The model that the session was opened with. Its caches serve every signature.
  Model model;
  /// The other signatures that have been asked for.
  std::map<std::string, Model> signatures;
  std::function<void(std::string_view)> log;
  std::atomic<unsigned> cancellations = 0;
  double timeout;
  const std::atomic<bool>* cancel_flag;
  bool omits_tied_outputs;
  Executor executor;
  SessionState state;
  ForkSafeMutex mutex;
  /// How many of the model's notices the log has had.
  size_t notices_seen = 0;
};

/// The implementation of Session, for one signature. It checks the caller's tensors, adds the state
/// to them, and has the executor run the model's main region.
struct [[gnu::visibility("hidden")]] Session::Impl {
  Impl(Model source_model, SessionOptions options, Placement placement);
  /// `signature` is one of the core's models. Without it, this runs the default.
  Impl(std::shared_ptr<SessionCore> shared_core, const std::optional<Model>& signature);
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl();

  /// Sets the state up and, if every shape is declared, makes the first plan.
  void start();

  /// See CallerBuffers for the last three.
  void run(std::span<const Tensor> tensors, std::span<Tensor> outputs,
           std::vector<Buffer>* spares = nullptr, std::span<DeferredTensor> deferred = {},
           BoundViews* views = nullptr);
  void run_on_buffers(std::span<const TensorOrView> tensors, std::span<TensorOrView> outputs);

  std::vector<Tensor> prepare(std::span<const Tensor> tensors);

  /// The same, for inputs that are all zeros.
  std::vector<Tensor> prepare_zeros(const std::vector<Shape>& shapes);

  /// See interop::plan_outputs.
  std::optional<std::vector<Shape>> plan_outputs(std::span<const Shape> shapes);

  std::shared_ptr<SessionCore> core;
  Model model;
  const std::function<void(std::string_view)>& log = core->log;
  /// The model's inputs that the caller supplies, as opposed to those that are fed from the state.
  std::vector<TensorInfo> inputs;
  Executor& executor = core->executor;
  SessionState& state = core->state;
  OutputSelection returned{model, is_default() ? &state : nullptr, core->omits_tied_outputs};
  /// Guards the core and all below.
  ForkSafeMutex& mutex = core->mutex;

 private:
  /// Whether this runs the default signature, which is the only one that has tied inputs.
  bool is_default() const { return model.impl() == core->model.impl(); }
  void check_counts(size_t input_count, size_t output_count) const;
  /// Fills `values_` with the model's inputs and states.
  void gather_arguments();
  /// Returns whether the run used only prepared plans.
  bool execute(CallerBuffers& buffers);

  /// Calls `action`. If memory runs out, it frees all that the session holds for earlier
  /// runs and calls `action` again. Within another such call, it leaves the retry to that one.
  template <class Action>
  void retry_if_out_of_memory(const Action& action);

  /// The type of each of the model's inputs. A run changes their shapes in place, so that it
  /// allocates nothing.
  std::vector<std::shared_ptr<ValueType>> input_types_;
  /// The position among the model's inputs, and the present buffers, of each of `inputs`.
  std::vector<size_t> positions_;
  RuntimeValues given_;
  RuntimeValues values_;
  /// Null until a run is given a registered buffer.
  std::shared_ptr<BoundViews> views_;
  /// Whether a call of `retry_if_out_of_memory` is under way.
  bool will_retry_ = false;
};

/// Calls `action` with the session locked, and under its limits and timeout. Notices go to the log
/// only after the lock is released, because the log may call the session, or wait for a lock (such
/// as Python's GIL) whose holder is forking.
template <class Action>
void with_session_locked(Session::Impl& session, const Action& action) {
  std::vector<std::string> notices;
  with_memory_errors([&] {
    SessionCore& core = *session.core;
    const CallContext context(core.model.impl()->budget,
                              {&core.cancellations, core.timeout, core.cancel_flag});
    const std::scoped_lock lock(session.mutex);
    action();
    notices = session.executor.placement.take_notices();
    if (session.log) core.model.impl()->notices->collect(core.notices_seen, notices);
  });
  if (!session.log) return;
  for (const std::string& notice : notices) session.log(notice);
}

}  // namespace falconet
