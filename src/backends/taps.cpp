#include "backends/taps.hpp"

#include <algorithm>
#include <numeric>

#include "base/watch.hpp"

namespace falconet {
namespace {

/// The taps of one output position that read positions in [begin, end).
TapRun taps_within(const ops::WindowAxis& window, int64_t output, int64_t begin, int64_t end) {
  const int64_t origin = output * window.stride - window.before;
  const auto taps_below = [&](int64_t limit) {
    return std::min(window.size, ceil_div(std::max<int64_t>(limit - origin, 0), window.dilation));
  };
  const int64_t first = taps_below(begin);
  return {first, origin + first * window.dilation, taps_below(end) - first};
}

AxisTaps forward_axis(const ops::WindowAxis& window, int64_t input, int64_t output) {
  AxisTaps axis{input, window.size, 1, window.dilation, table_of<TapRun>(output)};
  for (int64_t o = 0; o < output; ++o) axis.runs[o] = taps_within(window, o, 0, input);
  return axis;
}

/// The taps that reach one output lie evenly apart, so the first and a count describe them.
AxisTaps transposed_axis(const ops::WindowAxis& window, int64_t input, int64_t output) {
  const int64_t common = std::gcd(window.stride, window.dilation);
  AxisTaps axis{input, window.size, window.stride / common, -window.dilation / common,
                table_of<TapRun>(output)};
  for (int64_t tap = 0; tap < window.size; ++tap) {
    check_watch();
    for (int64_t i = 0; i < input; ++i) {
      const int64_t o = i * window.stride - window.before + tap * window.dilation;
      if (o < 0 || o >= output) continue;
      TapRun& run = axis.runs[o];
      if (run.count == 0) run = {tap, i, 0};
      ++run.count;
    }
  }
  return axis;
}

WindowTaps each_axis(const ops::Window& window, const Shape& input, const Shape& output,
                     AxisTaps (*make)(const ops::WindowAxis&, int64_t, int64_t)) {
  WindowTaps taps;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    taps[taps.size() - window.size() + axis] =
        make(window[axis], input[axis + 1], output[axis + 1]);
  }
  return taps;
}

}  // namespace

WindowTaps window_taps(const ops::Window& window, const Shape& input, const Shape& output) {
  return each_axis(window, input, output, forward_axis);
}

WindowTaps transposed_taps(const ops::Window& window, const Shape& input, const Shape& output) {
  return each_axis(window, input, output, transposed_axis);
}

CountedTaps counted_taps(const ops::Pool& op, const Shape& input, const Shape& output) {
  CountedTaps counted{{{1}, {1}, {1}}};
  for (size_t axis = 0; axis < op.window.size(); ++axis) {
    const auto [before, after] =
        op.counted_padding.empty() ? std::pair<int64_t, int64_t>() : op.counted_padding[axis];
    std::vector<double>& counts = counted[counted.size() - op.window.size() + axis];
    counts.resize(output[axis + 1]);
    for (int64_t o = 0; o < std::ssize(counts); ++o) {
      const TapRun run = taps_within(op.window[axis], o, -before, input[axis + 1] + after);
      counts[o] = static_cast<double>(run.count);
    }
  }
  return counted;
}

}  // namespace falconet
