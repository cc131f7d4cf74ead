#include "backends/taps.hpp"

#include <algorithm>
#include <numeric>

#include "base/footprint.hpp"
#include "base/pacer.hpp"

namespace falconet {
namespace {

/// Makes a table with `entry(i)` at each position. It appends rather than resizing first, because
/// zeroing a long table would take a while and couldn't be cancelled.
template <class Function>
auto tabulate(int64_t length, const Function& entry) {
  std::vector<decltype(entry(0))> table;
  check_room(static_cast<double>(length) * sizeof(table[0]));
  table.reserve(length);
  Pacer().for_each(length, [&](int64_t i) { table.push_back(entry(i)); });
  return table;
}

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
  return {input, window.size, 1, window.dilation,
          tabulate(output, [&](int64_t o) { return taps_within(window, o, 0, input); })};
}

/// In a transposed convolution, the taps that reach one output are evenly spaced, so the first of
/// them and a count describe them all.
AxisTaps transposed_axis(const ops::WindowAxis& window, int64_t input, int64_t output) {
  const int64_t common = std::gcd(window.stride, window.dilation);
  AxisTaps axis{input, window.size, window.stride / common, -window.dilation / common,
                tabulate(output, [](int64_t /*position*/) { return TapRun(); })};
  Pacer pacer;
  for (int64_t tap = 0; tap < window.size; ++tap) {
    pacer.for_each(input, [&](int64_t i) {
      const int64_t o = i * window.stride - window.before + tap * window.dilation;
      if (o < 0 || o >= output) return;
      TapRun& run = axis.runs[o];
      if (run.count == 0) run = {tap, i, 0};
      ++run.count;
    });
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
        op.counted_padding.empty() ? std::pair<SymInt, SymInt>() : op.counted_padding[axis];
    const int64_t begin = -before;
    const int64_t end = input[axis + 1] + after;
    counted[counted.size() - op.window.size() + axis] = tabulate(output[axis + 1], [&](int64_t o) {
      return static_cast<double>(taps_within(op.window[axis], o, begin, end).count);
    });
  }
  return counted;
}

size_t table_bytes_of(const WindowTaps& taps, const CountedTaps& counted) {
  return heap_bytes(taps[0].runs, taps[1].runs, taps[2].runs, counted[0], counted[1], counted[2]);
}

}  // namespace falconet
