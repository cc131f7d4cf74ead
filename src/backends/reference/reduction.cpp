// Reduce, Pool and Scan.

#include <algorithm>

#include "backends/reference/kernels.hpp"
#include "backends/reference/numbers.hpp"
#include "backends/taps.hpp"
#include "ops/elementwise/quantise.hpp"

namespace falconet::reference {
namespace {

using ops::Reduction;

/// Reduces the elements that are passed to `add` to one result.
template <class T>
class Accumulator {
 public:
  Accumulator(Reduction kind, const ElementType& x, bool last_of_ties = false)
      : kind_(kind), x_(x), last_of_ties_(last_of_ties), total_(identity<T>(kind, x.dtype)) {}

  void add(T element, int64_t position) {
    if (is_arg()) {
      const bool largest = kind_ == Reduction::arg_max;
      if (best_ < 0 ||
          (last_of_ties_ ? !beats(total_, element, largest) : beats(element, total_, largest))) {
        total_ = element;
        best_ = position;
      }
    } else {
      total_ = combine<T>(kind_, total_, is_sum() ? element - x_.zero_point() : element);
    }
  }

  /// Stores the result as element `index` of `results`. A mean divides by `count`.
  void finish(std::byte* results, const ElementType& result, int64_t index, double count) const {
    const double divisor = kind_ == Reduction::mean ? count : 1;
    if (is_arg()) {
      store(results, result.dtype, index, std::max<int64_t>(best_, 0));
    } else if (is_sum() && x_.is_quantised()) {
      const float multiplier =
          ops::sum_multiplier(x_.scale() / std::max(divisor, 1.0), result.scale());
      store(results, result.dtype, index,
            ops::requantise_sum(static_cast<int64_t>(total_), multiplier, result));
    } else if (std::is_floating_point_v<T>) {
      store(results, result.dtype, index, total_ / divisor);
    } else {
      store(results, result.dtype, index, total_ / static_cast<T>(std::clamp(divisor, 1., 0x1p62)));
    }
  }

 private:
  bool is_arg() const { return kind_ == Reduction::arg_min || kind_ == Reduction::arg_max; }
  bool is_sum() const { return kind_ == Reduction::sum || kind_ == Reduction::mean; }

  Reduction kind_;
  const ElementType& x_;
  bool last_of_ties_;
  T total_;
  int64_t best_ = -1;
};

struct Axis {
  int64_t extent;
  int64_t stride;
};

/// Calls `visit` with the offset of each element that the axes span, in row-major order.
template <class Visit>
void for_each_offset(std::span<const Axis> axes, int64_t offset, Pacer& pacer, const Visit& visit) {
  if (axes.empty()) return visit(offset);
  if (axes.size() == 1) {
    return pacer.for_each(axes[0].extent, [&](int64_t i) { visit(offset + i * axes[0].stride); });
  }
  for (int64_t i = 0; i < axes[0].extent; ++i) {
    for_each_offset(axes.subspan(1), offset + i * axes[0].stride, pacer, visit);
  }
}

template <class T>
PreparedKernel reduce_as(const Node& node) {
  const auto& op = *node.as<ops::Reduce>();
  const Type& x = node.inputs[0].type();
  const Shape strides = dense_strides(x.shape);
  std::vector<Axis> kept;
  std::vector<Axis> reduced;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool is_reduced = std::ranges::binary_search(op.axes, axis);
    (is_reduced ? reduced : kept).push_back({x.shape[axis], strides[axis]});
  }
  return {[=, result = node.outputs[0].type().element()](const Buffers& buffers) {
    int64_t index = 0;
    Pacer pacer;
    for_each_offset(kept, 0, pacer, [&](int64_t start) {
      Accumulator<T> accumulator(op.kind, x, op.last_of_ties);
      int64_t count = 0;
      for_each_offset(reduced, start, pacer, [&](int64_t offset) {
        accumulator.add(load<T>(buffers.inputs[0], x.dtype, offset), count++);
      });
      accumulator.finish(buffers.outputs[0], result, index++, static_cast<double>(count));
    });
  }};
}

template <class T>
PreparedKernel pool_as(const Node& node) {
  const auto& op = *node.as<ops::Pool>();
  const Type& x = node.inputs[0].type();
  const Type& result = node.outputs[0].type();
  const Reduction kind = op.kind == ops::Pooling::average ? Reduction::mean
                         : op.kind == ops::Pooling::max   ? Reduction::max
                                                          : Reduction::arg_max;
  WindowTaps taps = window_taps(op.window, x.shape, result.shape);
  CountedTaps counted = counted_taps(op, x.shape, result.shape);
  const size_t table_bytes = table_bytes_of(taps, counted);
  auto run = [=, taps = std::move(taps), counted = std::move(counted)](const Buffers& buffers) {
    Pacer pacer;
    const int64_t channels = x.shape.back();
    const int64_t image_size = x.size() / x.shape[0];
    const int64_t height = taps[1].output_extent();
    const int64_t width = taps[2].output_extent();
    const int64_t pixels = taps[0].output_extent() * height * width;
    for (int64_t at = 0; at < x.shape[0] * pixels; ++at) {
      const int64_t image = at / pixels * image_size;
      const int64_t z = at % pixels / (height * width);
      const int64_t y = at / width % height;
      const int64_t column = at % width;
      const double count = counted[0][z] * counted[1][y] * counted[2][column];
      for (int64_t channel = 0; channel < channels; ++channel) {
        Accumulator<T> accumulator(kind, x);
        for_each_tap(taps, z, y, column, [&](int64_t /*tap*/, int64_t pixel) {
          const int64_t offset = image + pixel * channels + channel;
          accumulator.add(load<T>(buffers.inputs[0], x.dtype, offset), pixel);
          pacer.advance(1);
        });
        pacer.advance(1);
        accumulator.finish(buffers.outputs[0], result, at * channels + channel,
                           std::max(count, 1.0));
      }
    }
  };
  return {.run = std::move(run), .table_bytes = sizeof(run) + table_bytes};
}

template <class T>
PreparedKernel scan_as(const Node& node) {
  return {[op = *node.as<ops::Scan>(), x = node.inputs[0].type()](const Buffers& buffers) {
    const int64_t extent = x.shape[op.axis];
    const int64_t inner = element_count(x.shape, op.axis + 1, x.rank());
    const int64_t lines = x.size() / extent;
    Pacer pacer;
    for (int64_t line = 0; line < lines; ++line) {
      const int64_t start = line / inner * extent * inner + line % inner;
      T total = identity<T>(op.kind, x.dtype);
      pacer.for_each(extent, [&](int64_t i) {
        const int64_t at = start + (op.reverse ? extent - 1 - i : i) * inner;
        const T next = combine(op.kind, total, load<T>(buffers.inputs[0], x.dtype, at));
        store(buffers.outputs[0], x.dtype, at, op.exclusive ? total : next);
        total = next;
      });
    }
  }};
}

}  // namespace

PreparedKernel reduce(const Node& node) {
  return with_compute_type(node.inputs[0].dtype(), [&]<class T>(T) { return reduce_as<T>(node); });
}

PreparedKernel pool(const Node& node) {
  return with_compute_type(node.inputs[0].dtype(), [&]<class T>(T) { return pool_as<T>(node); });
}

PreparedKernel scan(const Node& node) {
  return with_compute_type(node.inputs[0].dtype(), [&]<class T>(T) { return scan_as<T>(node); });
}

}  // namespace falconet::reference
