#pragma once

// The kernel for 8-bit 3 x 3 depthwise convolution with AVX-512 VNNI.
//
// It treats an output row as a flat array of bytes, so that any number of channels fills the
// vectors. A column is the same 64 bytes of every output row. One dot product covers an input byte
// and its two horizontal neighbours. The kernel slides down a column, and adds each input row to
// the three output rows that read it.

#include "backends/cpu/depthwise/depthwise_kernels.hpp"

namespace falconet::cpu {

/// What the kernel needs to know about one column.
struct DotColumn {
  /// With stride 2, the inputs of neighbouring output pixels aren't contiguous. Each pixel in the
  /// column is then a piece, which has a masked load of its own.
  static constexpr int max_pieces = 4;
  /// The vectors in a block of parameters: four of biases, four of multipliers, and four for each
  /// of the three rows of weights.
  static constexpr int64_t block_vectors = 20;

  /// For each horizontal tap and each piece, the bytes that lie in the image rather than in the
  /// padding.
  uint64_t masks[3][max_pieces];
  uint64_t output_mask;
  /// The offset in an input row of the first tap's first piece. It is negative in the left padding.
  int64_t offset;
  /// The byte offset of its block of parameters, which depends on the channel that it starts with.
  int64_t block;
  /// The number of pieces, or 0 for a single piece that needs no mask.
  int pieces;
};

struct DepthwiseDotKernels {
  DepthwiseFunction (*find)(DType dtype, int64_t stride, bool has_weight_offset);
};

}  // namespace falconet::cpu
