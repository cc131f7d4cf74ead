#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "falconet/model.hpp"

namespace falconet {

struct SessionOptions {
  /// Backends in order of preference, separated by commas: "cpu", "vulkan", "opencl", one device
  /// such as "vulkan:1", "gpu" for the best there is, or "reference".
  std::string backend = "cpu";
  /// Whether to fall back to "cpu", and then to "reference", for what those backends can't run.
  bool fallback = true;
  /// The most threads that a run may use. 0 means the cores that this process may use, apart from
  /// the little ones of a big.LITTLE chip.
  int threads = 0;
  /// Turns inputs into state. Each key names an input, and its value an output. That input starts
  /// as zeros, is then fed from the output of the previous run, and isn't among
  /// `Session::inputs()`. A cache, whose output is longer than its input, starts empty.
  std::map<std::string, std::string> state;
  /// Receives notices, such as a node that fell back to a slower backend. Falconet never prints.
  std::function<void(std::string_view message)> log;
  /// "fp32", or "fp16" or "bf16" to compute float models in 16 bits where the first backend can.
  std::string precision = "fp32";
  /// Layers that stay in float32 under those. Each is given by its name in the model's file, or by
  /// the name of its result.
  std::vector<std::string> keep_fp32;
  /// A call that takes more seconds than this, waiting and planning included, ends as if cancelled.
  /// 0 means no timeout.
  double timeout = 0;
  /// Whether float results may differ from the file's own arithmetic by more than the rounding of
  /// each operator, for speed. Without it there is no Winograd convolution, no sum is reordered
  /// across operators, and denormal numbers aren't flushed to zero.
  bool fast_math = true;
  /// While this flag is true, calls end as if cancelled. It serves `verify`, `inspect` and `tune`,
  /// which have no Session to cancel. Any thread or a signal handler may set it. Clear it only
  /// between calls. It must outlive every call and session that is given it.
  const std::atomic<bool>* cancel_flag = nullptr;
  /// Leaves the outputs that `state` names out of `Session::outputs()`, so that a run doesn't copy
  /// its caches to the caller. `Session::get_state` still reads them.
  bool omit_tied_outputs = false;
};

/// Runs a model, and holds the working memory and state for that. Calls from several threads are
/// serialised; to run in parallel, give each thread a Session of the same Model.
class FALCONET_API Session {
 public:
  explicit Session(Model model, SessionOptions options = {});
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  const Model& model() const;

  /// The inputs and outputs of `run`, in order.
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;

  /// The most threads that a run uses.
  int threads() const;

  /// The precision in effect: "fp32" if the hardware lacks the one that was asked for.
  std::string_view precision() const;

  /// What the session has spent on planning since it was made. A run plans only if its shapes are
  /// new to the session.
  struct Planning {
    /// The plans that were compiled from the model's operators, which takes milliseconds.
    std::int64_t compiled = 0;
    /// The plans that were derived from an earlier one for other shapes, which is far quicker.
    std::int64_t derived = 0;
    double seconds = 0;
  };
  Planning planning() const;

  /// Runs the model, and returns new tensors.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs);

  /// Runs the model into `outputs`. An output tensor that has the result's type and shape is
  /// written in place. Any other is replaced by a new tensor, unless it is a view, which is an
  /// error. Once the session has run with these shapes, a run that replaces no output allocates
  /// nothing.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs);

  /// Returns a new copy of an output each time it is called. Any thread may call it, whatever has
  /// happened to the session since.
  using DeferredTensor = std::function<Tensor()>;

  /// Like the `run` above, but a large tied output for which `outputs` has a tensor without storage
  /// isn't copied yet. That tensor stays as it is, and the output's entry in `deferred` is set. The
  /// other entries are empty. While an entry exists, a run that overwrites rows of that state, as
  /// opposed to appending rows, has to copy it first.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
           std::vector<DeferredTensor>& deferred);

  /// Does all set-up for these input shapes without advancing the state, and returns tensors that
  /// suit `run`'s outputs. After it, a run on one thread makes no allocation or system call.
  std::vector<Tensor> prepare(const std::vector<Shape>& shapes);

  /// The same, for a model in which the value of an input (a sample rate, say) chooses a branch or
  /// a shape: it prepares for the values in `inputs`, where `prepare` assumes zeros.
  std::vector<Tensor> prepare_for(const std::vector<Tensor>& inputs);

  /// A session that runs one of the model's `signatures()`, and is otherwise this same session. The
  /// two share their variables, weights, working memory and options, their calls are serialised,
  /// and `reset` or `cancel` on either acts on both. Either may outlive the other. Only the default
  /// signature, which an empty name also gives, has the tied inputs of `SessionOptions::state`.
  /// This throws an Error if the signature is unknown, or needs what Falconet lacks.
  Session signature(const std::string& name);

  /// Puts the state (recurrent cells, variables, tied inputs) back to how it started.
  void reset();

  /// The names of the model's own variables, and then of the tied inputs.
  const std::vector<std::string>& state_names() const;

  /// A copy of one state. Until a run or `set_state` gives a tied input its shape, each of its open
  /// dimensions is 0.
  Tensor get_state(std::string_view name) const;

  /// Replaces one state with a copy of `value`. A tied input takes whatever the model's input does.
  /// A variable keeps its type and shape.
  void set_state(std::string_view name, const Tensor& value);

  /// Keeps the first `length` rows of every cache, which is a state that grows from run to run.
  /// Other states stay as they are. It throws if there is no cache, or if one is shorter.
  void truncate_state(std::int64_t length);

  /// Replaces the whole state with a copy of another session's. The two must be sessions of one
  /// Model, with the same tied inputs.
  void copy_state_from(const Session& source);

  /// Makes the calls in progress throw an Error of kind `cancelled`; they leave the state as it
  /// was. Later calls run as usual. Any thread may call this, and so may a signal handler.
  void cancel() noexcept;

  /// Internal to Falconet.
  struct Impl;
  Impl& impl() const { return *impl_; }

 private:
  explicit Session(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace falconet
