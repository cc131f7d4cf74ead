#pragma once

// Puts the B of a product into the order in which the microkernels read it.

#include <vector>

#include "backends/cpu/lowering.hpp"
#include "backends/cpu/product_kernels.hpp"

namespace falconet::cpu {

/// The shape of a packed B. It doesn't depend on A's rows, so a new input shape repacks nothing.
///
/// A column's elements come in runs that lie together in A, such as a kernel's width times its
/// channels. Each run is padded with zeros to whole steps.
struct PanelLayout {
  PanelLayout(Arithmetic arithmetic, Target target, int64_t runs, int64_t run_length,
              int64_t columns);

  Arithmetic arithmetic;
  Isa isa;
  Microkernel kernel;
  int64_t runs;
  int64_t run_length;
  int64_t columns;
  int64_t steps_in_run;
  int64_t steps;
  int64_t padded_columns;
  /// The first column of each panel, and then `columns`. Panels are as even as whole vectors allow.
  std::vector<int64_t> starts;

  int64_t panels() const { return std::ssize(starts) - 1; }
  Span columns_of(int64_t panel) const { return {starts[panel], starts[panel + 1]}; }
  /// The offset of the panel that starts at a column, which for `padded_columns` is the whole size.
  int64_t offset_of(int64_t column) const { return column * steps * kernel.step_bytes; }
  int64_t width_of(int64_t panel) const {
    return (panel + 1 == panels() ? padded_columns : starts[panel + 1]) - starts[panel];
  }

  int64_t elements_in_step() const { return kernel.step_bytes / element_bytes(arithmetic); }

  /// The step offsets of a product whose runs start at these bytes of a row of A.
  std::vector<int32_t> step_offsets(const std::vector<int64_t>& run_offsets) const;
};

/// B as it lies in memory, aligned or not. Strides count elements, and one of them is 1.
struct Matrix {
  const std::byte* data = nullptr;
  const ElementType* element = nullptr;
  int64_t depth_stride = 0;
  int64_t column_stride = 0;
  /// The output channel of column 0, which matters where each has its own zero point.
  int64_t first_channel = 0;
};

/// What `bytes` subtracts from B's elements to make them int8. The rest of the zero point is made
/// up for by the product's row terms.
inline int32_t byte_offset(DType dtype) { return dtype == DType::uint8 ? 128 : 0; }

/// Writes one panel. For integers, `sums` gets each of its columns' sum less their zero points.
/// Allocates nothing.
void pack_panel(const PanelLayout& layout, int64_t panel, const Matrix& b, std::byte* to,
                int32_t* sums);

/// `count` offsets of rows that lie `stride` bytes apart.
std::vector<int32_t> even_offsets(int64_t count, int64_t stride);

}  // namespace falconet::cpu
