#pragma once

// 8-bit 3 x 3 depthwise convolution by AVX-512's dot products.
//
// An output row is taken as flat bytes, 64 to a column, so that any number of channels fills the
// vectors. A byte and its two horizontal neighbours make one dot product, and the kernel slides
// down the column, adding each input row to the three output rows that it belongs to.

#include "backends/cpu/depthwise_kernels.hpp"
#include "backends/cpu/layer.hpp"
#include "backends/cpu/weights.hpp"

namespace falconet::cpu {

struct DotColumn {
  /// With a stride, each pixel in the column is a piece with a load of its own.
  static constexpr int max_pieces = 4;
  /// Vectors in a block of parameters: four each of biases, multipliers, and three rows of weights.
  static constexpr int64_t block_vectors = 20;

  /// For each horizontal tap and piece, the bytes that lie in the image.
  uint64_t masks[3][max_pieces];
  uint64_t output_mask;
  /// Where the first piece of the first tap lies in an input row, which may be before its start.
  int64_t offset;
  /// The byte offset of its block of parameters, which depends on the channel that it starts with.
  int64_t block;
  /// 0 if there is one piece and no byte is masked.
  int pieces;
};

struct DepthwiseDotKernels {
  DepthwiseFunction (*find)(DType dtype, int64_t stride, bool has_weight_offset);
};

bool suits_depthwise_dots(const Geometry& geometry, const Operands& operands, Target target);
DepthwiseFunction depthwise_dot_function(const Geometry& geometry, const Operands& operands);
std::vector<DotColumn> dot_columns(const Geometry& geometry);
Bytes pack_depthwise_dots(const Geometry& geometry, const Operands& operands);

/// What the weights' zero point lacks of `byte_offset`, which a second dot product makes up for.
int32_t weight_offset(const Operands& operands);

}  // namespace falconet::cpu
