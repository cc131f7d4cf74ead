#include <algorithm>

#include "formats/onnx/nn/layers.hpp"
#include "formats/onnx/nn/sampler.hpp"
#include "formats/onnx/nn/window.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

Shape kernel_of(const Site& n, Value weights) {
  Shape sizes = spatial_extents(weights);
  require(n.integers("kernel_shape", sizes) == sizes,
          "the attribute 'kernel_shape' disagrees with the weights {}", weights.type());
  return sizes;
}

Value plain_conv(const Site& n) {
  return channels_first(convolve(n, channels_last(n[0]), n[1], n[2]));
}

/// From [in, out / groups, window...] to [out, window..., in / groups].
Value transposed_weights(Value weights, int64_t groups) {
  require(groups > 0 && weights.dim(0) % groups == 0, "{} input channels don't make {} groups",
          weights.dim(0), groups);
  Shape shape = weights.shape();
  shape[0] /= groups;
  shape.insert(shape.begin(), groups);
  const Value moved = move_axis(reshape(weights, shape), 1, -1);
  Shape merged(moved.shape().begin() + 1, moved.shape().end());
  merged[0] *= groups;
  return reshape(moved, merged);
}

/// Sets the padding that makes `output` of the `full` extent.
void pad_to(WindowAxis& axis, int64_t full, int64_t output, AutoPad mode) {
  require(output >= 0 && output <= max_elements, "the output can't have the extent {}", output);
  // An output that is longer than the products reach grows at its end.
  const int64_t excess = std::max<int64_t>(full - output, 0);
  axis.before = mode == AutoPad::same_upper ? excess / 2 : excess - excess / 2;
  axis.after = full - output - axis.before;
}

Value transposed_conv(const Site& n) {
  const Value x = channels_last(n[0]);
  ConvTranspose op;
  op.groups = n.integer("group", 1);
  op.window = explicit_window(n, kernel_of(n, n[1]));
  const size_t axes = op.window.size();
  const Shape extra = numbers_of(n, "output_padding", axes, 0);
  Shape wanted = n.integers("output_shape");
  if (wanted.size() == axes + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  require(wanted.empty() || wanted.size() == axes, "the output shape {} needs {} extents", wanted,
          axes);

  const AutoPad mode = auto_pad_of(n);
  for (int i = 0; i < std::ssize(op.window); ++i) {
    WindowAxis& axis = op.window[i];
    require(extra[i] >= 0 && extra[i] <= INT32_MAX, "the output padding {} is out of range", extra);
    const int64_t strided = checked_mul(x.dim(i + 1), axis.stride);
    const int64_t full = checked_add(strided, axis.reach() + extra[i] - axis.stride);
    if (!wanted.empty()) {
      pad_to(axis, full, wanted[i], mode);
    } else if (mode == AutoPad::same_upper || mode == AutoPad::same_lower) {
      pad_to(axis, full, strided, mode);
    }
    axis.after -= extra[i];
  }
  const Value weights = transposed_weights(n[1], op.groups);
  return channels_first(conv_transpose(x, weights, n[2], std::move(op)));
}

/// Where each tap of each output would read along one axis, as [taps, outputs].
Value regular_positions(Graph& graph, const Window& window, const Shape& outputs, int axis,
                        DType dtype) {
  const int axes = static_cast<int>(window.size());
  Shape shape;
  for (const WindowAxis& along : window) shape.push_back(along.size);
  shape.insert(shape.end(), outputs.begin(), outputs.end());
  const auto steps = [&](int at, int64_t step) {
    return iota(graph, shape[at], dtype, at, 2 * axes) * static_cast<double>(step);
  };
  const Value positions = steps(axis, window[axis].dilation) +
                          steps(axes + axis, window[axis].stride) -
                          static_cast<double>(window[axis].before);
  return reshape(broadcast(positions, shape),
                 {element_count(shape, 0, axes), element_count(outputs)});
}

/// Samples each output's taps into a row of their own, which an ordinary convolution then sums.
Value deformable_conv(const Site& n) {
  const Value x = channels_last(widened(n[0]));
  const Shape sizes = kernel_of(n, n[1]);
  const Window window = window_over(n, x, sizes);
  const int axes = static_cast<int>(window.size());
  Shape outputs;
  for (int i = 0; i < axes; ++i) outputs.push_back(window[i].output_extent(x.dim(i + 1)));
  const int64_t batch = x.dim(0);
  const int64_t groups = n.integer("offset_group", 1);
  const int64_t taps = element_count(sizes);
  const int64_t places = element_count(outputs);
  require(groups > 0 && x.dim(-1) % groups == 0 && spatial_extents(n[2]) == outputs,
          "the offsets {} don't suit {} groups and an output of {}", n[2].type(), groups, outputs);

  // Each group of channels has offsets of its own, so it is sampled as an image by itself.
  const int64_t width = x.dim(-1) / groups;
  const int64_t images = checked_mul(batch, groups);
  Shape image = spatial_extents(n[0]);
  image.insert(image.begin(), {images, width});
  const Value offsets = reshape(widened(n[2]), {images, taps, axes, places});
  std::vector<Taps> neighbours;
  for (int i = 0; i < axes; ++i) {
    neighbours.push_back(linear_taps(take(offsets, 2, i) +
                                     regular_positions(n.graph, window, outputs, i, x.dtype())));
  }
  Value samples = Sampler(channels_last(reshape(widened(n[0]), image))).sum(neighbours);
  if (n[4]) samples = samples * reshape(widened(n[4]), {images, taps, places, 1});
  samples = reshape(samples, {batch, groups, taps, places, width});

  Conv op;
  op.groups = n.integer("group", 1);
  const Value sums =
      conv(reshape(transpose(samples, {0, 3, 2, 1, 4}), {batch, places, taps, x.dim(-1)}),
           reshape(channels_last(n[1]), {n[1].dim(0), 1, taps, n[1].dim(1)}), n[3], op);
  outputs.insert(outputs.begin(), batch);
  outputs.push_back(n[1].dim(0));
  return cast(channels_first(reshape(sums, outputs)), n[0].dtype());
}

Values causal_conv(const Site& n) {
  const Value x = n[0];
  Conv op;
  op.groups = x.dim(1);
  op.window = {{.size = n[1].dim(-1), .dilation = n.integer("dilation", 1)}};
  verify(op.window);
  const Type state(x.dtype(), {x.dim(0), x.dim(1), op.window[0].reach() - 1});
  const Value past = n[3] ? n[3] : filled(n.graph, state, 0);
  require(past.type() == state, "the past state is {}, but must be {}", past.type(), state);

  const Value all = concat({past, x}, 2);
  Value y = channels_first(conv(channels_last(widened(all)), channels_last(n[1]), n[2], op));
  if (n.choice<bool>("activation", {{"none", false}, {"silu", true}, {"swish", true}})) {
    y = y * sigmoid(y);
  }
  return {cast(y, x.dtype()), slice(all, 2, {x.dim(2), past.dim(2)})};
}

}  // namespace

Value convolve(const Site& n, Value x, Value weights, Value bias,
               const std::optional<ElementType>& output, Value zero_point) {
  Conv op;
  op.window = window_over(n, x, kernel_of(n, weights));
  op.groups = n.integer("group", 1);
  op.output = output;
  for (int axis = 0; axis < std::ssize(op.window); ++axis) {
    const int64_t extent = x.dim(axis + 1);
    require(extent == 0 || op.window[axis].output_extent(extent) > 0,
            "the input is too small: a kernel that reaches {} doesn't fit in an extent of {}",
            op.window[axis].reach(), extent);
  }
  return conv(x, channels_last(weights), bias, std::move(op), zero_point);
}

Rules convolution_rules() {
  return {
      {"CausalConvWithState", causal_conv},
      {"Conv", plain_conv},
      {"ConvTranspose", transposed_conv},
      {"DeformConv", deformable_conv},
  };
}

}  // namespace falconet::onnx
