#pragma once

#include "backends/cpu/map.hpp"
#include "backends/cpu/product_kernels.hpp"

namespace falconet::cpu {

/// The Map that follows a contraction, done in the same step.
///
/// A leading residual add and clamp happen in the microkernel's registers. Whatever is left runs on
/// each tile of results while that is still in the cache.
struct Epilogue {
  /// Absorbs the Map that alone reads `node`'s result, if there is one of the same shape.
  /// `takes_residual` says whether the kernel can add one.
  Epilogue(const Node& node, bool takes_residual, Lowering& lowering);

  Finish finish;
  /// The Map's other inputs, from position 1 on. Position 0 is for the kernel's own use.
  Values inputs{Value()};
  /// The position of the residual among them, or 0.
  int residual = 0;
  /// Takes the kernel's results as its tile.
  std::optional<MapRunner> rest;
  Value output;
  Origins origins;

  size_t scratch_size() const {
    return rest ? round_up(static_cast<int64_t>(rest->scratch_size()), 64) : 0;
  }
  double nanoseconds() const { return rest ? rest->nanoseconds() : 0; }
};

}  // namespace falconet::cpu
