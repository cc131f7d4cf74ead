// Max, average and Lp pooling, their global forms, and MaxUnpool.

#include <algorithm>
#include <numeric>

#include "formats/onnx/nn/window.hpp"
#include "formats/onnx/shared_translations.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

Pool pool_of(const LayerContext& layer, Value x, Pooling kind) {
  Pool op;
  op.kind = kind;
  op.window = window_over(layer, x, layer.integers("kernel_shape"));
  // With `count_include_pad`, ONNX's reference also counts the padding that `ceil_mode` adds.
  // PyTorch doesn't, and the models that it exports rely on that. PyTorch can't dilate an average
  // pool, so a dilated one follows the reference, and the others follow PyTorch.
  const bool counts_overhang =
      std::ranges::any_of(op.window, [](const SymWindowAxis& axis) { return axis.dilation > 1; });
  // "SAME" padding has rounded the number of windows up already.
  const AutoPad mode = auto_pad_of(layer);
  const bool is_same = mode == AutoPad::same_upper || mode == AutoPad::same_lower;
  for (int i = 0; i < std::ssize(op.window); ++i) {
    SymWindowAxis& axis = op.window[i];
    const SymInt declared = axis.after;
    if (layer.flag("ceil_mode") && !is_same) axis.round_outputs_up(x.dim(i + 1));
    if (layer.flag("count_include_pad")) {
      op.counted_padding.emplace_back(
          axis.before, counts_overhang ? axis.after : std::min(declared, axis.after));
    }
  }
  return op;
}

/// Converts row-major flat positions within `extents` to column-major ones, for `storage_order`.
Value column_major(Value positions, const SymShape& extents) {
  const SymShape strides = dense_strides(extents);
  Value result = scalar_like(positions, 0);
  for (size_t axis = extents.size(); axis-- > 0;) {
    const auto extent = static_cast<double>(extents[axis]);
    const Value coordinate = map(Scalar::mod, {positions / static_cast<double>(strides[axis]),
                                               scalar_like(positions, extent)});
    result = result * extent + coordinate;
  }
  return result;
}

Values translate_max_pool(const LayerContext& layer) {
  const Value x = channels_last(layer.input(0));
  const Value largest = channels_first(pool(x, pool_of(layer, x, Pooling::max)));
  const bool is_column_major = layer.flag("storage_order");  // Only the indices depend on it.
  if (!layer.wants_output(1)) return {largest};

  const SymShape extents = spatial_extents(layer.input(0));
  Value positions = channels_first(pool(x, pool_of(layer, x, Pooling::arg_max)));
  if (is_column_major) positions = column_major(positions, extents);
  // Pool gives positions within one channel's plane, but ONNX's indices are into the whole tensor.
  SymShape planes(x.rank(), 1);
  std::copy_n(layer.input(0).shape().begin(), 2, planes.begin());
  const Value plane = reshape(iota(layer.graph, element_count(planes), DType::int64), planes);
  return {largest, positions + plane * static_cast<double>(element_count(extents))};
}

Value translate_max_unpool(const LayerContext& layer) {
  const Value x = layer.input(0);
  const size_t axes = spatial_extents(x).size();
  const SymShape sizes = integers_attribute(layer, "kernel_shape", axes, 1);
  const SymShape strides = integers_attribute(layer, "strides", axes, 1);
  const SymShape pads = integers_attribute(layer, "pads", 2 * axes, 0);
  SymShape shape = x.shape();
  for (size_t i = 0; i < axes; ++i) {
    verify({{sizes[i], strides[i], 1, pads[i], pads[axes + i]}});
    shape[i + 2] =
        checked_add(checked_mul(shape[i + 2] - 1, strides[i]), sizes[i] - pads[i] - pads[axes + i]);
  }
  if (layer.input(2)) shape = layer.input(2).integers();
  const Value zeros = filled(layer.graph, {x.dtype(), {element_count(shape)}}, 0);
  return reshape(scatter_elements(zeros, reshape(layer.input(1), {x.size()}),
                                  reshape(x, {x.size()}), 0, Combine::replace),
                 shape);
}

Value over_space(Reduction kind, Value x) {
  std::vector<int64_t> axes(spatial_extents(x).size());
  std::iota(axes.begin(), axes.end(), 2);
  return reduce(kind, x, axes, true);
}

/// sum(|x|^p)^(1/p), where the function `sum` adds over a window or over the whole image.
template <class Sum>
Value p_norm(const LayerContext& layer, const Sum& sum) {
  const double p =
      layer.opset < 2 ? layer.real("p", 2) : static_cast<double>(layer.integer("p", 2));
  require(p > 0, "p is {}, but must be positive", p);
  const auto power = [](Value x, double exponent) {
    return map(Scalar::pow, {x, scalar_like(x, exponent)});
  };
  const Value x = widened(layer.input(0));
  const Value norm =
      p == 2 ? map(Scalar::sqrt, {sum(x * x)}) : power(sum(power(map(Scalar::abs, {x}), p)), 1 / p);
  return cast(norm, layer.input(0).dtype());
}

/// Pool has no sum, so the sum is an average that counts the padding, times the window's size.
Value translate_lp_pool(const LayerContext& layer) {
  return p_norm(layer, [&](Value powers) {
    const Value x = channels_last(powers);
    Pool op = pool_of(layer, x, Pooling::average);
    op.counted_padding.clear();
    double taps = 1;
    for (const SymWindowAxis& axis : op.window) {
      op.counted_padding.emplace_back(axis.before, axis.after);
      taps *= static_cast<double>(axis.size);
    }
    return channels_first(pool(x, std::move(op))) * taps;
  });
}

Value translate_global_lp_pool(const LayerContext& layer) {
  return p_norm(layer, [](Value powers) { return over_space(Reduction::sum, powers); });
}

}  // namespace

Value average_pool(const LayerContext& layer, Value x, const std::optional<ElementType>& output) {
  Pool op = pool_of(layer, x, Pooling::average);
  op.output = output;
  return pool(x, std::move(op));
}

OperatorTable pooling_operators() {
  return {
      {"AveragePool",
       [](const LayerContext& layer) {
         return channels_first(average_pool(layer, channels_last(layer.input(0))));
       }},
      {"GlobalAveragePool",
       [](const LayerContext& layer) { return over_space(Reduction::mean, layer.input(0)); }},
      {"GlobalLpPool", translate_global_lp_pool},
      {"GlobalMaxPool",
       [](const LayerContext& layer) { return over_space(Reduction::max, layer.input(0)); }},
      {"LpPool", translate_lp_pool},
      {"MaxPool", translate_max_pool},
      {"MaxUnpool", translate_max_unpool},
  };
}

}  // namespace falconet::onnx
