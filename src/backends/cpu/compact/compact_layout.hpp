#pragma once

// How a CompactMatrix is packed for the kernels of this folder.
//
// A *panel* holds two vectors of output channels, or *columns*. It starts with its parameters:
//
//   [column]         the sum of the column's weights, in float32
//   [block][column]  the scale
//   [block][column]  the zero point, less the middle of the codes' range; absent if all are 0
//
// and goes on with its codes, as [word][column]. A *word* is 32 bits of consecutive integer codes,
// in the order of the file, or one float. So packing is a plain transpose, and can be undone. Float
// codes have no parameters.
//
// Kernels walk the depth in *units* of 16 codes, and the depth is padded to whole units.

#include "backends/cpu/gemm/microkernel.hpp"
#include "base/sizes.hpp"

namespace falconet::cpu {

constexpr int compact_panel_vectors = 2;
constexpr int compact_unit = 16;
/// The dot product of a longer block could overflow int32.
constexpr int64_t max_compact_block = 1 << 15;

/// Integer codes are stored unsigned, with the middle of their range added, since x86 multiplies an
/// unsigned byte by a signed one. Arm multiplies two signed bytes, so there 8-bit codes are signed.
constexpr bool stores_signed_codes(int bits) {
  return bits == 8 && dot_product_a_type == DType::int8;
}

struct CompactLayout {
  int bits = 8;
  /// uint8 for integers of any width, or the float type.
  DType code_type = DType::uint8;
  /// Each is the narrowest type that holds the parameters exactly.
  DType scale_type = DType::float32;
  DType zero_type = DType::int8;
  bool has_zero_points = false;

  int64_t channels = 0;
  int64_t depth = 0;
  int64_t padded_depth = 0;
  /// The codes that share a scale. It is a whole number of units.
  int64_t block = 0;
  int64_t panel_columns = 0;

  /// Byte offsets within a panel, and its size.
  int64_t scales_at = 0;
  int64_t zeros_at = 0;
  int64_t codes_at = 0;
  int64_t panel_bytes = 0;
  /// The bytes of one block's scales, and of its zero points.
  int64_t block_scale_bytes = 0;
  int64_t block_zero_bytes = 0;

  bool is_quantised() const { return code_type == DType::uint8; }
  int64_t blocks() const { return ceil_div(padded_depth, block); }
  int64_t panels() const { return ceil_div(channels, panel_columns); }
  int word_bytes() const { return bits == 16 ? 2 : 4; }
};

/// The byte offsets, within the packed matrix, of one output channel's first word and parameters.
struct ChannelPlace {
  ChannelPlace(const CompactLayout& layout, int64_t channel) {
    const int64_t panel = channel / layout.panel_columns * layout.panel_bytes;
    const int64_t column = channel % layout.panel_columns;
    scales = panel + layout.scales_at + column * layout.block_scale_bytes / layout.panel_columns;
    zeros = panel + layout.zeros_at + column * layout.block_zero_bytes / layout.panel_columns;
    words = panel + layout.codes_at + column * layout.word_bytes();
  }

  int64_t scales;
  int64_t zeros;
  int64_t words;
};

}  // namespace falconet::cpu
