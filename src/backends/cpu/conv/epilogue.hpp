#pragma once

#include "backends/cpu/elementwise/map.hpp"
#include "backends/cpu/output_params.hpp"

namespace falconet::cpu {

/// The Map that follows a convolution, pool or MatMul, fused into the same step.
///
/// If the Map starts with a residual add or a clamp, the kernel does those in its registers.
/// Whatever is left runs on each tile of results while that is still in the cache.
struct Epilogue {
  /// Absorbs the Map that is the only reader of `node`'s result, if there is one and it has the
  /// same shape. `takes_residual` says whether the kernel can add a residual.
  Epilogue(const Node& node, bool takes_residual, StepBuilder& builder);

  OutputParams output_params;
  /// The Map's other inputs, from position 1 on. A kernel may use position 0 for an input of its
  /// own, such as a zero point that comes at run time.
  Values inputs{Value()};
  /// The position of the residual in `inputs`, or 0 if there is none.
  int residual = 0;
  /// What is left of the Map, if anything. It reads the kernel's results as its input 0.
  std::optional<MapRunner> map;
  Value output;
  Origins origins;

  size_t scratch_size() const {
    return map ? round_up(static_cast<int64_t>(map->scratch_size()), 64) : 0;
  }
  double nanoseconds() const { return map ? map->nanoseconds() : 0; }
};

}  // namespace falconet::cpu
