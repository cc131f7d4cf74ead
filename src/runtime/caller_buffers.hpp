#pragma once

#include "runtime/session_state.hpp"

namespace falconet {

class BoundViews;

/// Which of a model's outputs a session returns.
struct OutputSelection {
  OutputSelection() = default;
  /// `state` is null if none of the model's outputs is tied.
  OutputSelection(const Model& model, const SessionState* state, bool omits_tied);

  std::vector<TensorInfo> infos;
  /// These have an entry for each of the model's outputs. Its position in `infos` is -1 if it is
  /// left out.
  std::vector<int> positions;
  std::vector<bool> is_tied;
};

/// The caller's tensors in one run. Kernels work on them directly, except on those that aren't
/// aligned to their elements and on inputs that an output overlaps, which go through the pool.
class CallerBuffers final : public Destination {
 public:
  /// `prepare` passes `spares`, which receives a pool buffer for each tensor. Holding those makes
  /// the pool large enough that a later run needs no allocation, even if its tensors are unaligned.
  /// See Session::run for `deferred`, which is empty or has an entry for each output. `views` is
  /// null unless some of the tensors stand for views of registered buffers.
  CallerBuffers(const OutputSelection& selection, std::span<Tensor> outputs, BufferPool& pool,
                std::vector<Buffer>* spares, std::span<Session::DeferredTensor> deferred,
                BoundViews* views)
      : selection_(selection),
        outputs_(outputs),
        pool_(pool),
        spares_(spares),
        deferred_(deferred),
        views_(views) {}

  /// The memory from which kernels read this input: the caller's own, or else a copy.
  Buffer receive(const Tensor& input);

  std::byte* place(size_t model_output, const ValueType& value_type) override;
  DeviceBuffer place_on_device(size_t model_output, const ValueType& value_type) override;

  /// Copies to the outputs those results that aren't there yet.
  void deliver(const RuntimeValues& results);

  /// Fills in the deferred outputs.
  void defer(const RuntimeValues& results);

 private:
  bool is_view(int output) const;

  const OutputSelection& selection_;
  std::span<Tensor> outputs_;
  BufferPool& pool_;
  std::vector<Buffer>* spares_;
  std::span<Session::DeferredTensor> deferred_;
  BoundViews* views_;
};

}  // namespace falconet
