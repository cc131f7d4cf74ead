#pragma once

#include "runtime/executor.hpp"

namespace falconet {

/// The caller's tensors in one run. Kernels work on them directly, except on those that aren't
/// aligned to their elements and on inputs that an output overlaps, which go through the pool.
class CallerBuffers final : public Destination {
 public:
  /// `prepare` passes `spares`, which receives a pool buffer for each tensor. Holding those makes
  /// the pool large enough that a later run needs no allocation, even if its tensors are unaligned.
  CallerBuffers(const std::vector<TensorInfo>& output_infos, std::span<Tensor> outputs,
                BufferPool& pool, std::vector<Buffer>* spares)
      : infos_(output_infos), outputs_(outputs), pool_(pool), spares_(spares) {}

  /// The memory from which kernels read this input: the caller's own, or else a copy.
  Buffer receive(const Tensor& input);

  std::byte* place(size_t output, const ValueType& value_type) override;

  /// Copies to the outputs those results that aren't there yet.
  void deliver(const RuntimeValues& results);

 private:
  const std::vector<TensorInfo>& infos_;
  std::span<Tensor> outputs_;
  BufferPool& pool_;
  std::vector<Buffer>* spares_;
};

}  // namespace falconet
