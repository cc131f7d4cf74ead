#include <algorithm>
#include <numeric>

#include "formats/onnx/nn/layers.hpp"
#include "formats/onnx/nn/window.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// Pads the end so that a last, partial window fits, unless it would start in the padding.
void round_outputs_up(WindowAxis& axis, int64_t extent) {
  const int64_t room = extent + axis.before + axis.after - axis.reach();
  if (room <= -axis.stride) return;
  int64_t last_start = (room + axis.stride - 1) / axis.stride * axis.stride;
  if (last_start >= extent + axis.before) last_start -= axis.stride;
  axis.after = std::max<int64_t>(0, last_start + axis.reach() - extent - axis.before);
}

Pool pool_of(const Site& n, Value x, Pooling kind) {
  Pool op;
  op.kind = kind;
  op.window = window_over(n, x, n.integers("kernel_shape"));
  // ONNX's reference counts what `ceil_mode` adds as padding, but PyTorch doesn't, and the models
  // that it exports rely on that. Its averages are never dilated, so those follow ONNX.
  const bool counts_overhang =
      std::ranges::any_of(op.window, [](const WindowAxis& axis) { return axis.dilation > 1; });
  for (int i = 0; i < std::ssize(op.window); ++i) {
    WindowAxis& axis = op.window[i];
    const int64_t declared = axis.after;
    if (n.flag("ceil_mode")) round_outputs_up(axis, x.dim(i + 1));
    if (n.flag("count_include_pad")) {
      op.counted_padding.emplace_back(
          axis.before, counts_overhang ? axis.after : std::min(declared, axis.after));
    }
  }
  return op;
}

Value column_major(Value positions, const Shape& extents) {
  const Shape strides = dense_strides(extents);
  Value result = scalar_like(positions, 0);
  for (size_t axis = extents.size(); axis-- > 0;) {
    const auto extent = static_cast<double>(extents[axis]);
    const Value coordinate = map(Scalar::mod, {positions / static_cast<double>(strides[axis]),
                                               scalar_like(positions, extent)});
    result = result * extent + coordinate;
  }
  return result;
}

Values max_pool(const Site& n) {
  const Value x = channels_last(n[0]);
  const Value largest = channels_first(pool(x, pool_of(n, x, Pooling::max)));
  const bool is_column_major = n.flag("storage_order");  // Only the indices depend on it.
  if (!n.wants(1)) return {largest};

  const Shape extents = spatial_extents(n[0]);
  Value positions = channels_first(pool(x, pool_of(n, x, Pooling::arg_max)));
  if (is_column_major) positions = column_major(positions, extents);
  // The indices count through the whole tensor.
  Shape planes(x.rank(), 1);
  std::copy_n(n[0].shape().begin(), 2, planes.begin());
  const Value plane = reshape(iota(n.graph, element_count(planes), DType::int64), planes);
  return {largest, positions + plane * static_cast<double>(element_count(extents))};
}

Value max_unpool(const Site& n) {
  const Value x = n[0];
  const size_t axes = spatial_extents(x).size();
  const Shape sizes = numbers_of(n, "kernel_shape", axes, 1);
  const Shape strides = numbers_of(n, "strides", axes, 1);
  const Shape pads = numbers_of(n, "pads", 2 * axes, 0);
  Shape shape = x.shape();
  for (size_t i = 0; i < axes; ++i) {
    verify({{sizes[i], strides[i], 1, pads[i], pads[axes + i]}});
    shape[i + 2] =
        checked_add(checked_mul(shape[i + 2] - 1, strides[i]), sizes[i] - pads[i] - pads[axes + i]);
  }
  if (n[2]) shape = n[2].integers();
  const Value zeros = filled(n.graph, {x.dtype(), {element_count(shape)}}, 0);
  return reshape(scatter_elements(zeros, reshape(n[1], {x.size()}), reshape(x, {x.size()}), 0,
                                  Combine::replace),
                 shape);
}

Value over_space(Reduction kind, Value x) {
  std::vector<int64_t> axes(spatial_extents(x).size());
  std::iota(axes.begin(), axes.end(), 2);
  return reduce(kind, x, axes, true);
}

/// The p-norm, given a function that adds up.
template <class Sum>
Value p_norm(const Site& n, const Sum& sum) {
  const double p = n.opset < 2 ? n.real("p", 2) : static_cast<double>(n.integer("p", 2));
  require(p > 0, "p is {}, but must be positive", p);
  const auto power = [](Value x, double exponent) {
    return map(Scalar::pow, {x, scalar_like(x, exponent)});
  };
  const Value x = widened(n[0]);
  const Value norm =
      p == 2 ? map(Scalar::sqrt, {sum(x * x)}) : power(sum(power(map(Scalar::abs, {x}), p)), 1 / p);
  return cast(norm, n[0].dtype());
}

Value lp_pool(const Site& n) {
  return p_norm(n, [&](Value powers) {
    const Value x = channels_last(powers);
    Pool op = pool_of(n, x, Pooling::average);
    op.counted_padding.clear();
    double taps = 1;
    for (const WindowAxis& axis : op.window) {
      op.counted_padding.emplace_back(axis.before, axis.after);
      taps *= static_cast<double>(axis.size);
    }
    return channels_first(pool(x, std::move(op))) * taps;
  });
}

Value global_lp_pool(const Site& n) {
  return p_norm(n, [](Value powers) { return over_space(Reduction::sum, powers); });
}

}  // namespace

Value average_pool(const Site& n, Value x, const std::optional<ElementType>& output) {
  Pool op = pool_of(n, x, Pooling::average);
  op.output = output;
  return pool(x, std::move(op));
}

Rules pooling_rules() {
  return {
      {"AveragePool",
       [](const Site& n) { return channels_first(average_pool(n, channels_last(n[0]))); }},
      {"GlobalAveragePool", [](const Site& n) { return over_space(Reduction::mean, n[0]); }},
      {"GlobalLpPool", global_lp_pool},
      {"GlobalMaxPool", [](const Site& n) { return over_space(Reduction::max, n[0]); }},
      {"LpPool", lp_pool},
      {"MaxPool", max_pool},
      {"MaxUnpool", max_unpool},
  };
}

}  // namespace falconet::onnx
