#pragma once

#include "backends/cpu/conv/row_kernel.hpp"
#include "backends/cpu/gemm/weights.hpp"

namespace falconet::cpu {

/// Whether a convolution is 2-D, 3 x 3, ungrouped, undilated and of stride 1.
bool has_winograd_window(const ConvGeometry& geometry);

/// Lists the `side` x `side` input pixels of the tile that starts at an output pixel. One that lies
/// outside the image is `padding`.
template <class T>
void locate_tile_pixels(const ConvGeometry& g, const ImageRows& input, int64_t output_row,
                        int64_t output_column, int64_t side, const T* padding, const T** pixels) {
  const int64_t top = output_row - g.window[y_axis].before;
  const int64_t left = output_column - g.window[x_axis].before;
  for (int64_t row = top; row < top + side; ++row) {
    const auto* line =
        row >= 0 && row < g.input[y_axis] ? reinterpret_cast<const T*>(input.at(row)) : nullptr;
    for (int64_t column = left; column < left + side; ++column) {
      const bool inside = line != nullptr && column >= 0 && column < g.input[x_axis];
      *pixels++ = inside ? line + column * g.input_channels : padding;
    }
  }
}

/// Whether a convolution is float32, and has such a window and enough channels to
/// repay the transforms. The image's size plays no part, so that a new shape repacks no weights.
bool suits_winograd(const ConvGeometry& geometry, const ContractionOperands& operands);

/// The kernel's bands have to start at multiples of `row_multiple`, so it can't be chained with
/// others.
std::unique_ptr<RowKernel> make_winograd_conv(const ConvGeometry& geometry,
                                              const ContractionOperands& operands,
                                              Epilogue epilogue, const StepBuilder& builder);

}  // namespace falconet::cpu
