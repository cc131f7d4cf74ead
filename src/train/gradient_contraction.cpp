// Gradients of matmuls and convolutions.

#include <algorithm>
#include <utility>

#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/copy.hpp"
#include "ops/movement/movement.hpp"
#include "train/gradient_rules.hpp"

namespace falconet::train {
namespace {

using namespace ops;

Value gemm(Value a, bool transpose_a, Value b, bool transpose_b) {
  MatMul op;
  op.transpose_a = transpose_a;
  op.transpose_b = transpose_b;
  return matmul(a, b, {}, op);
}

Value as_rows(Value x) { return reshape(x, {-1, x.dim(-1)}); }

/// transpose(a) times b for each group, where a is [groups, rows, M] and b is [groups, rows, N].
///
/// The rows are all the pixels of a batch, and the result is small. So the rows are cut into chunks
/// (split-K), whose matmuls fit in a cache and can run in parallel, and the results are summed.
Value sum_of_outer_products(Value a, Value b) {
  constexpr int64_t least = 256;
  const int64_t rows = a.dim(1);
  // A chunk is long enough that the partial results take less room than the operands.
  int64_t chunk = std::max<int64_t>(least, 4 * std::min(a.dim(2), b.dim(2)));
  while (chunk < rows && rows % chunk != 0) ++chunk;
  chunk = std::min(chunk, rows);
  if (chunk == rows && a.dim(0) == 1) return gemm(as_rows(a), true, as_rows(b), false);
  const auto cut = [&](Value x) { return reshape(x, {x.dim(0), -1, chunk, x.dim(2)}); };
  return sum_to(gemm(cut(a), true, cut(b), false), {a.dim(0), 1, a.dim(2), b.dim(2)});
}

Value bias_gradient(const GradientContext& b) {
  if (!b.wants(2)) return {};
  return reshape(sum_to(b.g, {b.g.dim(-1)}), b.shape(2));
}

/// The weights [outputs, window..., inputs] with each group's outputs and inputs exchanged.
Value exchange_channels(Value weights, int64_t groups) {
  Shape shape = weights.shape();
  const int64_t outputs = shape.front() / groups;
  const Value split = reshape(weights, {groups, outputs, -1, shape.back()});
  shape.front() = groups * shape.back();
  shape.back() = outputs;
  return reshape(transpose(split, {0, 3, 2, 1}), shape);
}

Value pad_window(Value x, const Window& window) {
  Shape before(x.rank());
  Shape after(x.rank());
  for (size_t axis = 0; axis < window.size(); ++axis) {
    before[axis + 1] = window[axis].before;
    after[axis + 1] = window[axis].after;
  }
  return pad(x, before, after);
}

/// im2col: what each of the `output` positions reads of a padded x, as [groups, positions, taps *
/// channels].
Value patches(Value x, const Window& window, int64_t groups, const Shape& output) {
  const Shape dense = dense_strides(x.shape());
  const int64_t channels = x.dim(-1) / groups;
  Shape extents{groups, x.dim(0)};
  Shape strides{channels, dense[0]};
  for (size_t axis = 0; axis < window.size(); ++axis) {
    extents.push_back(output[axis + 1]);
    strides.push_back(dense[axis + 1] * window[axis].stride);
  }
  const int64_t positions = element_count(extents) / groups;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    extents.push_back(window[axis].size);
    strides.push_back(dense[axis + 1] * window[axis].dilation);
  }
  extents.push_back(channels);
  strides.push_back(1);
  const Shape shape{groups, positions, element_count(extents) / (groups * positions)};
  return copy({x}, {x.dtype(), shape}, {{0, extents, 0, strides, 0, dense_strides(extents)}});
}

bool is_depthwise(int64_t groups, int64_t inputs, int64_t outputs) {
  return groups > 1 && groups == inputs && groups == outputs;
}

/// The result is [channels, taps]. It uses elementwise multiplies and sums, since a matmul of one
/// row for each channel would leave most SIMD lanes idle.
Value depthwise_weight_gradient(Value padded, Value g, const Window& window) {
  Values sums;
  for (const Value& tap : taps_of(padded, window, g.shape())) {
    sums.push_back(sum_to(tap * g, {g.dim(-1)}));
  }
  return stack(sums, 1);
}

/// The gradient of the weights of a convolution that reads x, and whose result has the gradient g.
Value weight_gradient(Value x, Value g, const Window& window, int64_t groups) {
  Shape shape{g.dim(-1)};
  for (const SymWindowAxis& axis : window) shape.push_back(axis.size);
  shape.push_back(x.dim(-1) / groups);
  const Value padded = pad_window(x, window);
  if (is_depthwise(groups, x.dim(-1), g.dim(-1))) {
    return reshape(depthwise_weight_gradient(padded, g, window), shape);
  }
  const Value by_group = groups == 1
                             ? reshape(g, {1, -1, g.dim(-1)})
                             : transpose(reshape(g, {-1, groups, g.dim(-1) / groups}), {1, 0, 2});
  return reshape(sum_of_outer_products(by_group, patches(padded, window, groups, g.shape())),
                 shape);
}

/// The gradient of a convolution's input, which has that shape.
Value input_gradient(Value g, Value weights, const Conv& op, const Shape& input) {
  ConvTranspose back;
  back.window = op.window;
  back.groups = op.groups;
  for (int axis = 1; axis < g.rank() - 1; ++axis) {
    SymWindowAxis& along = back.window[axis - 1];
    const int64_t span = (g.dim(axis) - 1) * along.stride;
    along.after = span + along.reach() - along.before - input[axis];
    // For a strided depthwise convolution, insert zeros into g and use a stride of 1. Multiplying
    // by those zeros costs less than a strided ConvTranspose, which can't use the depthwise
    // kernels.
    if (is_depthwise(op.groups, input.back(), g.dim(-1))) {
      g = unslice(g, axis, {0, g.dim(axis), std::exchange(along.stride, 1)}, span + 1);
    }
  }
  return conv_transpose(g, exchange_channels(weights, op.groups), {}, back);
}

}  // namespace

Values taps_of(Value padded, const Window& window, const Shape& output) {
  Shape sizes;
  for (const SymWindowAxis& axis : window) sizes.push_back(axis.size);
  const Shape strides = dense_strides(sizes);
  Values taps;
  for (int64_t tap = 0; tap < element_count(sizes); ++tap) {
    std::vector<Range> ranges{{0, padded.dim(0)}};
    for (size_t axis = 0; axis < window.size(); ++axis) {
      const SymWindowAxis& along = window[axis];
      const int64_t start = tap / strides[axis] % along.size * along.dilation;
      ranges.push_back({start, output[axis + 1], along.stride});
    }
    ranges.push_back({0, padded.dim(-1)});
    taps.push_back(slice(padded, std::move(ranges)));
  }
  return taps;
}

Values matmul_gradient(const GradientContext& b) {
  const auto& op = b.op<MatMul>();
  const Value left = b.input(0);
  const Value right = b.input(1);
  Values results{{}, {}, bias_gradient(b)};
  if (b.wants(0)) {
    results[0] = sum_to(op.transpose_a ? gemm(right, op.transpose_b, b.g, true)
                                       : gemm(b.g, false, right, !op.transpose_b),
                        left.shape());
  }
  if (!b.wants(1)) return results;
  if (!op.transpose_a && right.size() == right.dim(-1) * right.dim(-2)) {
    const Value rows = unsqueeze(as_rows(left), {0});
    const Value g = unsqueeze(as_rows(b.g), {0});
    results[1] =
        reshape(op.transpose_b ? sum_of_outer_products(g, rows) : sum_of_outer_products(rows, g),
                b.shape(1));
  } else {
    results[1] = sum_to(op.transpose_b ? gemm(b.g, true, left, op.transpose_a)
                                       : gemm(left, !op.transpose_a, b.g, false),
                        right.shape());
  }
  return results;
}

Values conv_gradient(const GradientContext& b) {
  const auto& op = b.op<Conv>();
  Values results{{}, {}, bias_gradient(b)};
  if (b.wants(0)) results[0] = input_gradient(b.g, b.input(1), op, b.shape());
  if (b.wants(1)) results[1] = weight_gradient(b.input(0), b.g, op.window, op.groups);
  return results;
}

Values conv_transpose_gradient(const GradientContext& b) {
  const auto& op = b.op<ConvTranspose>();
  Values results{{}, {}, bias_gradient(b)};
  if (b.wants(0)) {
    // A ConvTranspose's padding may be negative and a Conv's can't be, so it is applied separately.
    Conv back;
    back.window = op.window;
    back.groups = op.groups;
    for (SymWindowAxis& along : back.window) along.before = along.after = 0;
    results[0] =
        conv(pad_window(b.g, op.window), exchange_channels(b.input(1), op.groups), {}, back);
  }
  if (b.wants(1)) {
    results[1] =
        exchange_channels(weight_gradient(b.g, b.input(0), op.window, op.groups), op.groups);
  }
  return results;
}

}  // namespace falconet::train
