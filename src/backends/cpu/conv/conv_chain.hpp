#pragma once

#include "backends/cpu/conv/row_kernel.hpp"

namespace falconet::cpu {

/// Fuses consecutive convolutions and small max pools, each of which reads the one before, into one
/// step. The step runs depth first: it takes a strip of rows through all of the kernels before it
/// starts the next strip. The intermediate rows then live in small ring buffers that stay in the L2
/// cache.
///
/// A kernel that runs alone is a chain of one, and this class splits it between threads too.
class ConvChain {
 public:
  ConvChain(Value input, std::unique_ptr<RowKernel> first);

  Value output() const { return kernels_.back()->epilogue.output; }

  /// Whether a kernel that reads `output()` would be faster in the chain than in a step of its own.
  bool gains_from(const ConvGeometry& next, int64_t weight_bytes, const StepBuilder& builder) const;

  void append(std::unique_ptr<RowKernel> row_kernel) { kernels_.push_back(std::move(row_kernel)); }

  /// Adds the step. `node` is that of the first kernel.
  void lower(const Node& node, StepBuilder& builder) &&;

 private:
  Value input_;
  std::vector<std::unique_ptr<RowKernel>> kernels_;
};

}  // namespace falconet::cpu
