#pragma once

// A tap is one position in a convolution's or a pool's window. These tables say, for each output
// position, which taps fall inside the input rather than in the padding. They are computed once, so
// that the inner loops check no bounds.

#include <array>

#include "ops/reduction/reduction.hpp"

namespace falconet {

/// The taps of one output position that fall inside the input, along one axis. For i in [0, count),
/// tap `tap + i * tap_step` reads the input at `input + i * input_step`. The steps are in AxisTaps.
struct TapRun {
  int64_t tap = 0;
  int64_t input = 0;
  int64_t count = 0;
};

/// The taps along one spatial axis. The default describes an axis of extent 1.
struct AxisTaps {
  int64_t input_extent = 1;
  int64_t window_size = 1;
  int64_t tap_step = 1;
  int64_t input_step = 1;
  /// One for each output position.
  std::vector<TapRun> runs{{0, 0, 1}};

  int64_t output_extent() const { return std::ssize(runs); }
};

/// The taps along depth, height and width. A window with fewer axes gets axes of extent 1 in front.
using WindowTaps = std::array<AxisTaps, 3>;

/// The first is for a Conv or Pool, and the second for a ConvTranspose. The shapes are [batch,
/// spatial..., channels].
WindowTaps window_taps(const ops::Window& window, const Shape& input, const Shape& output);
WindowTaps transposed_taps(const ops::Window& window, const Shape& input, const Shape& output);

/// For each of the same three axes and each output position, the number of taps that an average
/// pool counts. The product of the three is its divisor, and may overflow an integer, so they are
/// doubles.
using CountedTaps = std::array<std::vector<double>, 3>;
CountedTaps counted_taps(const ops::Pool& op, const Shape& input, const Shape& output);

/// The heap memory of these tables, for Step::table_bytes.
size_t table_bytes_of(const WindowTaps& taps, const CountedTaps& counted = {});

/// Calls `visit(tap, pixel)` for each tap of the output at depth `z`, height `y` and width `x` that
/// falls inside the input. `tap` is a row-major index into the window, and `pixel` is one into the
/// input's spatial axes.
template <class Visit>
void for_each_tap(const WindowTaps& taps, int64_t z, int64_t y, int64_t x, const Visit& visit) {
  const auto& [depth, height, width] = taps;
  const TapRun& planes = depth.runs[z];
  const TapRun& rows = height.runs[y];
  const TapRun& columns = width.runs[x];
  for (int64_t i = 0; i < planes.count; ++i) {
    const int64_t tap_plane = (planes.tap + i * depth.tap_step) * height.window_size;
    const int64_t input_plane = (planes.input + i * depth.input_step) * height.input_extent;
    for (int64_t j = 0; j < rows.count; ++j) {
      const int64_t tap_row = (tap_plane + rows.tap + j * height.tap_step) * width.window_size;
      const int64_t input_row =
          (input_plane + rows.input + j * height.input_step) * width.input_extent;
      for (int64_t k = 0; k < columns.count; ++k) {
        visit(tap_row + columns.tap + k * width.tap_step,
              input_row + columns.input + k * width.input_step);
      }
    }
  }
}

}  // namespace falconet
