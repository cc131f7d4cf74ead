#pragma once

#include "falconet/session.hpp"
#include "runtime/api_call.hpp"
#include "runtime/caller_buffers.hpp"
#include "runtime/fork_safe_mutex.hpp"
#include "runtime/session_state.hpp"

namespace falconet {

struct [[gnu::visibility("hidden")]] Session::Impl {
  Impl(Model source_model, SessionOptions options, Placement placement);

  /// Sets the state up and, if every shape is declared, makes the first plan.
  void start();

  /// See CallerBuffers for `spares`.
  void run(std::span<const Tensor> tensors, std::span<Tensor> outputs,
           std::vector<Buffer>* spares = nullptr);

  std::vector<Tensor> prepare(std::span<const Tensor> tensors);

  /// The same, for inputs that are all zeros.
  std::vector<Tensor> prepare_zeros(const std::vector<Shape>& shapes);

  Model model;
  std::function<void(std::string_view)> log;
  std::atomic<unsigned> cancellations = 0;
  double timeout;
  const std::atomic<bool>* cancel_flag;
  /// The model's inputs that aren't tied.
  std::vector<TensorInfo> inputs;
  Executor executor;
  SessionState state;
  /// Guards the executor, the state and all below.
  ForkSafeMutex mutex;
  /// How many of the model's notices the log has had.
  size_t notices_seen = 0;

 private:
  /// Fills `values_` with the model's inputs and states.
  void gather_arguments();
  /// Both return whether the run used only prepared plans.
  bool execute(CallerBuffers& buffers);
  bool execute_choosing_batch(CallerBuffers& buffers, int64_t batch);

  /// Calls `action`. If memory runs out, it frees all that the session holds for earlier
  /// runs and calls `action` again. Within another such call, it leaves the retry to that one.
  template <class Action>
  void with_all_memory(const Action& action);

  /// One for each of the model's inputs. A run changes their shapes, so that it allocates none.
  std::vector<std::shared_ptr<ValueType>> input_forms_;
  /// The position among the model's inputs, and the present buffer, of each of `inputs`.
  std::vector<size_t> positions_;
  std::vector<Buffer> given_;
  RuntimeValues values_;
  /// The inputs' batch that the tied inputs' zeros are known to suit.
  std::optional<int64_t> settled_batch_;
  /// Whether a call of `with_all_memory` is under way.
  bool will_retry_ = false;
};

/// Calls `action` in the session's turn. The log is told afterwards, since it may call the session
/// or wait for a lock, such as Python's, whose holder is forking.
template <class Action>
void in_turn(Session::Impl& session, const Action& action) {
  std::vector<std::string> notices;
  with_memory_errors([&] {
    const CallContext context(session.model.impl()->budget,
                              {&session.cancellations, session.timeout, session.cancel_flag});
    const std::scoped_lock lock(session.mutex);
    action();
    notices = session.executor.placement.take_notices();
    if (session.log) session.model.impl()->notices->collect(session.notices_seen, notices);
  });
  if (!session.log) return;
  for (const std::string& notice : notices) session.log(notice);
}

}  // namespace falconet
