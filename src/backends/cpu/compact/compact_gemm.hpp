#pragma once

#include "backends/cpu/compact/compact_kernels.hpp"
#include "backends/cpu/compact/packed_matrix.hpp"

namespace falconet::cpu {

/// How float activations are rounded before they meet compact weights. See ops::RoundTo8Bits.
enum class Rounding : std::uint8_t {
  none,
  /// To levels that span a row of a MatMul, or a whole image of a Conv.
  asymmetric,
  /// To levels that span one block of the weights.
  symmetric_blocks,
};

/// Multiplies float activations by a CompactMatrix. MatMul, Conv and Recurrent share it.
///
/// The kernels read *staged* rows, which are padded and, unless the rounding is `none`, are int8.
/// A caller stages a row either with `stage`, or piece by piece and then with `finish`.
class CompactGemm {
 public:
  CompactGemm(const CompactMatrix& matrix, Rounding rounding, const StepBuilder& builder);

  const PackedMatrix weights;
  const Rounding rounding;

  /// Such as "w4-i8" or "f16-f32": the types of the weights and of the activations.
  std::string name() const;

  /// The distance between staged rows.
  int64_t row_bytes() const { return row_bytes_; }

  /// Whether a dense row of floats can serve as a staged one.
  bool reads_in_place() const {
    return rounding == Rounding::none && weights.layout.depth == weights.layout.padded_depth;
  }

  /// The estimated time for this many rows.
  double nanoseconds(int64_t rows) const;

  void stage(const float* x, std::byte* row) const;

  /// The levels for the next two functions. They are ignored if the rounding is `none`, and can't
  /// serve `symmetric_blocks`.
  RoundingLevels levels_of(const float* x, int64_t count) const;
  /// Stages `count` elements from the depth `at` on. They are zeros if `x` is null.
  void stage_piece(const float* x, int64_t at, int64_t count, RoundingLevels levels,
                   std::byte* row) const;
  void finish(RoundingLevels levels, std::byte* row) const;

  /// Multiplies by some output channels, of which the first must start a panel. It fills in
  /// `layout`, `panels` and `columns`.
  void multiply(IndexRange channels, CompactArgs args) const;

 private:
  const CompactKernels& kernels_;
  CompactMultiply multiply_;
  int64_t row_bytes_;
};

}  // namespace falconet::cpu
