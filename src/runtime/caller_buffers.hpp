#pragma once

#include "runtime/executor.hpp"

namespace falconet {

/// The caller's tensors in one run. Kernels work on them directly, except on those that aren't
/// aligned to their elements and on inputs that an output overlaps, which go through the pool.
class CallerBuffers final : public Destination {
 public:
  /// If `spares` isn't null, it receives the buffers that unaligned tensors would have needed.
  CallerBuffers(const std::vector<TensorInfo>& output_infos, std::span<Tensor> outputs,
                BufferPool& pool, std::vector<Buffer>* spares)
      : infos_(output_infos), outputs_(outputs), pool_(pool), spares_(spares) {}

  Buffer receive(const Tensor& input);

  std::byte* place(size_t output, const ValueType& form) override;

  /// Copies to the outputs those results that aren't there yet.
  void deliver(const RuntimeValues& results);

 private:
  const std::vector<TensorInfo>& infos_;
  std::span<Tensor> outputs_;
  BufferPool& pool_;
  std::vector<Buffer>* spares_;
};

}  // namespace falconet
