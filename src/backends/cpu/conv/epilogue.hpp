#pragma once

#include <algorithm>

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

  /// A second Map, which reads `output` while that is in the cache and gives the step another
  /// result of the same type. An optimiser's new weights follow from its new velocity in this way.
  struct Sequel {
    /// It reads `output` as its input 0.
    MapRunner map;
    /// Where its inputs start in `inputs`.
    size_t inputs_at;
    Value output;
  };

  /// Absorbs a sequel, if `output` is one of the graph's outputs and only a Map reads it. The
  /// caller must then supply RowBand::sequel_output.
  void absorb_sequel(StepBuilder& builder);

  OutputParams output_params;
  /// The Map's other inputs, from position 1 on. A kernel may use position 0 for an input of its
  /// own, such as a zero point that comes at run time.
  Values inputs{Value()};
  /// The position of the residual in `inputs`, or 0 if there is none.
  int residual = 0;
  /// What is left of the Map, if anything. It reads the kernel's results as its input 0.
  std::optional<MapRunner> map;
  std::optional<Sequel> sequel;
  Value output;
  Origins origins;

  uint64_t scratch_size() const {
    const size_t bytes =
        std::max(map ? map->scratch_size() : 0, sequel ? sequel->map.scratch_size() : 0);
    return round_up(static_cast<int64_t>(bytes), 64);
  }
  double nanoseconds() const { return map ? map->nanoseconds() : 0; }
};

}  // namespace falconet::cpu
