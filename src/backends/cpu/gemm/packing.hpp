#pragma once

// Packs the B of a GEMM into panels, in the order in which the microkernels read it.
// microkernel.hpp defines the terms.

#include <vector>

#include "backends/cpu/gemm/microkernel.hpp"
#include "backends/cpu/step_builder.hpp"

namespace falconet::cpu {

/// The layout of a packed B. It doesn't depend on the number of rows of A, so a new input shape
/// repacks nothing.
///
/// The depth is `segments` times `segment_length` elements. Each segment is padded with zeros to
/// whole k-steps.
struct PanelLayout {
  PanelLayout(const Microkernel& kernel, Isa isa, int64_t segments, int64_t segment_length,
              int64_t columns);

  const Microkernel& kernel;
  Isa isa;
  MicrokernelCode code;
  /// The elements of the depth in one k-step, and the bytes that they take in a column of B.
  int64_t depth_per_k_step;
  int64_t b_step_bytes;
  int64_t segments;
  int64_t segment_length;
  int64_t columns;
  int64_t k_steps_per_segment;
  int64_t k_steps;
  int64_t padded_columns;
  /// The first column of each panel, followed by `columns`. The panels' widths are as equal as
  /// whole vectors allow.
  std::vector<int64_t> starts;

  int64_t panels() const { return std::ssize(starts) - 1; }
  IndexRange columns_of(int64_t panel) const { return {starts[panel], starts[panel + 1]}; }
  /// The byte offset of the panel that starts at `column`. For `padded_columns`, it is the size of
  /// the packed B.
  int64_t offset_of(int64_t column) const { return column * k_steps * b_step_bytes; }
  /// The number of columns in a panel, with its padding.
  int64_t width_of(int64_t panel) const {
    return (panel + 1 == panels() ? padded_columns : starts[panel + 1]) - starts[panel];
  }

  /// Returns GemmArgs::k_offsets, given the byte offset of each segment within a row of A.
  std::vector<int32_t> k_offsets(const std::vector<int64_t>& segment_offsets) const;
};

/// B before it is packed. It need not be aligned. The strides count elements, and one of them is 1.
struct WeightMatrix {
  const std::byte* data = nullptr;
  const ElementType* element = nullptr;
  int64_t depth_stride = 0;
  int64_t column_stride = 0;
  /// The output channel of column 0, which matters where each channel has its own zero point.
  int64_t first_channel = 0;
};

/// What must be subtracted from an 8-bit type to make it int8.
inline int32_t int8_offset(DType dtype) { return dtype == DType::uint8 ? 128 : 0; }

// The PackFunctions that the table of microkernels names.

/// Rearranges float weights, which must have the microkernel's type already. A k-step must be one
/// element.
void pack_float_panel(const PanelLayout& layout, int64_t panel, const WeightMatrix& b,
                      std::byte* to, int32_t* sums);
/// Rearranges float32 weights, of which a k-step has several. It is too slow to use in every run.
void pack_deep_float_panel(const PanelLayout& layout, int64_t panel, const WeightMatrix& b,
                           std::byte* to, int32_t* sums);
/// Shifts 8-bit weights by `int8_offset`. The GEMM's row terms correct for the rest of their zero
/// point.
void pack_int8_panel(const PanelLayout& layout, int64_t panel, const WeightMatrix& b, std::byte* to,
                     int32_t* sums);
/// Widens 8-bit weights, and subtracts their zero points.
void pack_int16_panel(const PanelLayout& layout, int64_t panel, const WeightMatrix& b,
                      std::byte* to, int32_t* sums);

/// Rearranges bfloat16 weights, of which a k-step has several. They must be aligned.
void pack_bfloat16_panel(const PanelLayout& layout, int64_t panel, const WeightMatrix& b,
                         std::byte* to, int32_t* sums);

/// Packs the first `k_steps` of these columns as a panel of their own, and reads no more of `b`. It
/// serves a float B whose extents are known only at run time.
void pack_float_columns(const PanelLayout& layout, IndexRange columns, int64_t k_steps,
                        const WeightMatrix& b, std::byte* to);

/// Whether `unpack_panel` can undo this microkernel's packing.
bool can_unpack(const Microkernel& kernel);

/// Writes a panel's columns of B as they were before packing, to `to`. `b` gives the strides and
/// the type, and its `data` is ignored.
void unpack_panel(const PanelLayout& layout, int64_t panel, const std::byte* from,
                  const WeightMatrix& b, std::byte* to);

/// Returns the offsets of `count` rows that lie `stride` bytes apart.
std::vector<int32_t> even_offsets(int64_t count, int64_t stride);

}  // namespace falconet::cpu
