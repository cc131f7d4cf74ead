// The Builder's convolutions, matrix multiplications, pooling and reductions.

#include <algorithm>
#include <numeric>

#include "api/builder.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet {
namespace {

Shape for_each_axis(const Shape& numbers, int axes, const char* what) {
  require(numbers.size() == 1 || std::ssize(numbers) == axes, "the {} {} must have 1 or {} numbers",
          what, numbers, axes);
  return numbers.size() == 1 ? Shape(axes, numbers[0]) : numbers;
}

int spatial_axes(Value x) {
  require(x.rank() >= 3 && x.rank() <= 5,
          "it needs [batch, spatial..., channels] with 1 to 3 spatial axes, but has {}", x.type());
  return x.rank() - 2;
}

/// The window with its explicit padding. The caller works out "same" padding.
ops::Window window_of(Value x, const Shape& size, const ConvOptions& options) {
  const int axes = spatial_axes(x);
  const Shape sizes = for_each_axis(size, axes, "window");
  const Shape strides = for_each_axis(options.strides, axes, "strides");
  const Shape dilations = for_each_axis(options.dilations, axes, "dilations");
  const auto [before, after] = before_and_after(options.padding, axes);
  ops::Window window;
  for (int i = 0; i < axes; ++i) {
    require(!options.same || (before[i] == 0 && after[i] == 0),
            "give `padding` or `same`, not both");
    window.push_back({sizes[i], strides[i], dilations[i], before[i], after[i]});
  }
  ops::verify(window, true);
  return window;
}

ops::Window sliding_window(Value x, const Shape& size, const ConvOptions& options) {
  ops::Window window = window_of(x, size, options);
  for (int i = 0; options.same && i < std::ssize(window); ++i) window[i].pad_same(x.dim(i + 1));
  return window;
}

Shape spatial_extents(Value x) {
  return {x.shape().begin() + 1, x.shape().begin() + 1 + spatial_axes(x)};
}

Value convolve(Value x, Value weights, Value bias, const ConvOptions& options,
               const ElementType& result) {
  ops::Conv op;
  op.window = sliding_window(x, spatial_extents(weights), options);
  op.groups = options.groups;
  op.output = if_quantised(result);
  return ops::conv(x, weights, bias, std::move(op));
}

/// Implements `ceil_mode`. Unlike ONNX's, it never takes a window away, and an input that is
/// shorter than the window still gets one.
void round_up_windows(ops::SymWindowAxis& along, SymInt extent) {
  const SymInt end = extent + along.before;
  if (end == 0 || along.after >= along.reach()) return;
  if (end + along.after < along.reach()) {
    along.after = along.reach() - end;
  } else {
    along.round_outputs_up(extent);
  }
}

/// Pools over all spatial axes. A window's size is a plain number, so one that covered open
/// dimensions would need a plan for each of their values.
Value pool_globally(PoolKind kind, Value x, const ElementType& result) {
  Shape axes(spatial_axes(x));
  std::iota(axes.begin(), axes.end(), 1);
  if (kind == PoolKind::l2) {
    const Value real = ops::dequantise(x);
    const Value squares = ops::operator*(real, real);
    return ops::map(ops::Scalar::sqrt, {ops::reduce(ops::Reduction::mean, squares, axes, true)});
  }
  return ops::reduce(kind == PoolKind::max ? ops::Reduction::max : ops::Reduction::mean, x, axes,
                     true, if_quantised(result));
}

Value apply_pool(PoolKind kind, Value x, const PoolOptions& options, const ElementType& result) {
  const bool is_unpadded = std::ranges::count(options.padding, 0) == std::ssize(options.padding);
  if (options.size.empty() && options.strides.empty() && is_unpadded && x.size() > 0 &&
      x.shape().is_symbolic()) {
    return pool_globally(kind, x, result);
  }
  const Shape size = options.size.empty() ? spatial_extents(x) : options.size;
  ops::Pool op;
  op.kind = kind == PoolKind::max ? ops::Pooling::max : ops::Pooling::average;
  op.window = sliding_window(x, size,
                             {.strides = options.strides.empty() ? size : options.strides,
                              .padding = options.padding,
                              .same = options.same});
  for (int i = 0; i < std::ssize(op.window); ++i) {
    ops::SymWindowAxis& along = op.window[i];
    if (options.count_padding) op.counted_padding.emplace_back(along.before, along.after);
    if (options.ceil && !options.same) round_up_windows(along, x.dim(i + 1));
  }
  if (kind == PoolKind::l2) {
    const Value real = ops::dequantise(x);
    return ops::map(ops::Scalar::sqrt, {ops::pool(ops::operator*(real, real), std::move(op))});
  }
  op.output = if_quantised(result);
  return ops::pool(x, std::move(op));
}

}  // namespace

std::pair<Shape, Shape> before_and_after(const Shape& amounts, int axes) {
  if (std::ssize(amounts) == 2 * axes) {
    return {{amounts.begin(), amounts.begin() + axes}, {amounts.begin() + axes, amounts.end()}};
  }
  const Shape both = for_each_axis(amounts, axes, "amounts on both sides");
  return {both, both};
}

Symbol Builder::conv(Symbol x, Symbol weights, Symbol bias, const ConvOptions& options,
                     const Layer& layer) {
  const auto compute = [=](const Values& in, const ElementType& result) {
    return convolve(in[0], in[1], in[2], options, result);
  };
  return impl_->add("conv", {x, weights, bias}, OutputRange::unconstrained, layer, compute);
}

Symbol Builder::depthwise_conv(Symbol x, Symbol weights, Symbol bias, const ConvOptions& options,
                               const Layer& layer) {
  const auto compute = [=](const Values& in, const ElementType& result) {
    require(options.groups == 1, "it has a group for each channel, so leave `groups` out");
    require(in[1].rank() == in[0].rank() && in[1].dim(0) == 1,
            "the weights for {} must be [1, window..., channels * multiplier], but are {}",
            in[0].type(), in[1].type());
    ConvOptions grouped = options;
    grouped.groups = in[0].dim(-1);
    const Value by_output = ops::move_axis(ops::move_axis(in[1], -1, 0), 1, -1);
    return convolve(in[0], by_output, in[2], grouped, result);
  };
  return impl_->add("depthwise_conv", {x, weights, bias}, OutputRange::unconstrained, layer,
                    compute);
}

Symbol Builder::conv_transpose(Symbol x, Symbol weights, Symbol bias, const ConvOptions& options,
                               const Layer& layer) {
  const auto compute = [=](const Values& in, const ElementType& result) {
    ops::ConvTranspose op;
    op.window = window_of(in[0], spatial_extents(in[1]), options);
    for (ops::SymWindowAxis& along : op.window) {
      if (!options.same) break;
      const int64_t excess = along.reach() - along.stride;
      along.before = std::max<int64_t>(excess, 0) / 2;
      along.after = excess - along.before;
    }
    op.groups = options.groups;
    op.output = if_quantised(result);
    return ops::conv_transpose(in[0], in[1], in[2], std::move(op));
  };
  return impl_->add("conv_transpose", {x, weights, bias}, OutputRange::unconstrained, layer,
                    compute);
}

Symbol Builder::fully_connected(Symbol x, Symbol weights, Symbol bias, const Layer& layer) {
  const auto compute = [](const Values& in, const ElementType& result) {
    require(in[0].rank() >= 1 && in[1].rank() == 2 && in[1].dim(1) == in[0].dim(-1),
            "the weights for {} must be [outputs, features], but are {}", in[0].type(),
            in[1].type());
    ops::MatMul op;
    op.transpose_b = true;
    op.output = if_quantised(result);
    if (in[0].rank() > 1) return ops::matmul(in[0], in[1], in[2], std::move(op));
    return ops::squeeze(ops::matmul(ops::unsqueeze(in[0], {0}), in[1], in[2], std::move(op)), {0});
  };
  return impl_->add("fully_connected", {x, weights, bias}, OutputRange::unconstrained, layer,
                    compute);
}

Symbol Builder::matmul(Symbol a, Symbol b, const MatmulOptions& options, const Layer& layer) {
  const auto compute = [=](const Values& in, const ElementType& result) {
    ops::MatMul op;
    op.transpose_a = options.transpose_a;
    op.transpose_b = options.transpose_b;
    op.output = if_quantised(result);
    return ops::matmul(in[0], in[1], {}, std::move(op));
  };
  return impl_->add("matmul", {a, b}, OutputRange::unconstrained, layer, compute);
}

Symbol Builder::pool(PoolKind kind, Symbol x, const PoolOptions& options, const Layer& layer) {
  const auto compute = [=](const Values& in, const ElementType& result) {
    return apply_pool(kind, in[0], options, result);
  };
  return impl_->add("pool", {x},
                    kind == PoolKind::l2 ? OutputRange::unconstrained : OutputRange::within_input,
                    layer, compute);
}

Symbol Builder::reduce(ReduceKind kind, Symbol x, const Shape& axes, bool keep_axes,
                       const Layer& layer) {
  using enum ops::Reduction;
  static constexpr std::array reductions{sum, mean, product, min, max, arg_min, arg_max};
  const ops::Reduction reduction = entry_for(reductions, kind);
  const auto compute = [=](const Values& in, const ElementType& result) {
    return ops::reduce(reduction, in[0], axes, keep_axes, result);
  };
  if (reduction == arg_min || reduction == arg_max) {
    return impl_->add("reduce", {x}, ElementType{DType::int64}, layer, compute);
  }
  const OutputRange range = reduction == sum || reduction == product ? OutputRange::unconstrained
                                                                     : OutputRange::within_input;
  return impl_->add("reduce", {x}, range, layer, compute);
}

}  // namespace falconet
