// Conv, ConvTranspose, DeformConv and CausalConvWithState. ONNX's tensors are channels-first and
// the IR's Conv is channels-last, so each is wrapped in Transposes, most of which a pass cancels.

#include <algorithm>

#include "formats/onnx/nn/window.hpp"
#include "formats/onnx/shared_translations.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/movement.hpp"
#include "ops/sampling/grid_sample.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// The kernel's extents. The weights give them, and `kernel_shape`, if present, must agree.
SymShape kernel_of(const LayerContext& layer, Value weights) {
  SymShape sizes = spatial_extents(weights);
  require(layer.integers("kernel_shape", sizes) == sizes,
          "the attribute 'kernel_shape' disagrees with the weights {}", weights.type());
  return sizes;
}

Value translate_conv(const LayerContext& layer) {
  return channels_first(
      convolve(layer, channels_last(layer.input(0)), layer.input(1), layer.input(2)));
}

/// From [in, out / groups, window...] to [out, window..., in / groups].
Value transposed_weights(Value weights, int64_t groups) {
  require(groups > 0 && weights.dim(0) % groups == 0, "{} input channels don't make {} groups",
          weights.dim(0), groups);
  SymShape shape = weights.shape();
  shape[0] /= groups;
  shape.insert(shape.begin(), groups);
  const Value moved = move_axis(reshape(weights, shape), 1, -1);
  SymShape merged(moved.shape().begin() + 1, moved.shape().end());
  merged[0] *= groups;
  return reshape(moved, merged);
}

/// Sets a ConvTranspose's padding, which crops, so that a result of the extent `full` becomes one
/// of the extent `output`. SAME_UPPER crops an odd element at the end, and other modes at the
/// start.
void pad_to(SymWindowAxis& axis, SymInt full, SymInt output, AutoPad mode) {
  require(output >= 0 && output <= max_elements, "the output can't have the extent {}", output);
  // An output that is longer than the kernel can reach grows at its end.
  const SymInt excess = std::max<SymInt>(full - output, 0);
  axis.before = mode == AutoPad::same_upper ? excess / 2 : excess - excess / 2;
  axis.after = full - output - axis.before;
}

Value translate_conv_transpose(const LayerContext& layer) {
  const Value x = channels_last(layer.input(0));
  ConvTranspose op;
  op.groups = layer.integer("group", 1);
  op.window = explicit_window(layer, kernel_of(layer, layer.input(1)));
  const size_t axes = op.window.size();
  const SymShape extra = integers_attribute(layer, "output_padding", axes, 0);
  SymShape wanted = layer.integers("output_shape");
  if (wanted.size() == axes + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  require(wanted.empty() || wanted.size() == axes, "the output shape {} needs {} extents", wanted,
          axes);

  const AutoPad mode = auto_pad_of(layer);
  for (int i = 0; i < std::ssize(op.window); ++i) {
    SymWindowAxis& axis = op.window[i];
    require(extra[i] >= 0 && extra[i] <= INT32_MAX, "the output padding {} is out of range", extra);
    // The specification's uncropped extent is stride * (input - 1) + output_padding + kernel reach.
    const SymInt strided = checked_mul(x.dim(i + 1), axis.stride);
    const SymInt full = checked_add(strided, axis.reach() + extra[i] - axis.stride);
    if (!wanted.empty()) {
      pad_to(axis, full, wanted[i], mode);
    } else if (mode == AutoPad::same_upper || mode == AutoPad::same_lower) {
      pad_to(axis, full, strided, mode);
    }
    axis.after -= extra[i];
  }
  const Value weights = transposed_weights(layer.input(1), op.groups);
  return channels_first(conv_transpose(x, weights, layer.input(2), std::move(op)));
}

/// The coordinate along `axis` that each kernel tap of each output reads before its offset is
/// added, as [taps, outputs].
Value regular_positions(Graph& graph, const Window& window, const SymShape& outputs, int axis,
                        DType dtype) {
  const int axes = static_cast<int>(window.size());
  SymShape shape;
  for (const SymWindowAxis& along : window) shape.push_back(along.size);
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

/// The inputs are X, W, offset, B and mask. Each output's taps are sampled, with linear
/// interpolation, into a row of their own, as in im2col, and an ordinary convolution sums that row.
Value translate_deform_conv(const LayerContext& layer) {
  const Value x = channels_last(widened(layer.input(0)));
  const SymShape sizes = kernel_of(layer, layer.input(1));
  const Window window = window_over(layer, x, sizes);
  const int axes = static_cast<int>(window.size());
  SymShape outputs;
  for (int i = 0; i < axes; ++i) outputs.push_back(window[i].output_extent(x.dim(i + 1)));
  const SymInt batch = x.dim(0);
  const int64_t groups = layer.integer("offset_group", 1);
  const SymInt taps = element_count(sizes);
  const SymInt output_pixels = element_count(outputs);
  require(groups > 0 && x.dim(-1) % groups == 0 && spatial_extents(layer.input(2)) == outputs,
          "the offsets {} don't suit {} groups and an output of {}", layer.input(2).type(), groups,
          outputs);

  // Each group of channels has offsets of its own, so it is sampled as an image by itself.
  const SymInt width = x.dim(-1) / groups;
  const int64_t images = checked_mul(batch, groups);
  SymShape image = spatial_extents(layer.input(0));
  image.insert(image.begin(), {images, width});
  const Value offsets = reshape(widened(layer.input(2)), {images, taps, axes, output_pixels});
  Values coordinates;
  for (int i = 0; i < axes; ++i) {
    coordinates.push_back(take(offsets, 2, i) +
                          regular_positions(layer.graph, window, outputs, i, x.dtype()));
  }
  Value samples = grid_sample(channels_last(reshape(widened(layer.input(0)), image)), coordinates);
  if (layer.input(4)) {
    samples = samples * reshape(widened(layer.input(4)), {images, taps, output_pixels, 1});
  }
  samples = reshape(samples, {batch, groups, taps, output_pixels, width});

  Conv op;
  op.groups = layer.integer("group", 1);
  const Value sums =
      conv(reshape(transpose(samples, {0, 3, 2, 1, 4}), {batch, output_pixels, taps, x.dim(-1)}),
           reshape(channels_last(layer.input(1)),
                   {layer.input(1).dim(0), 1, taps, layer.input(1).dim(1)}),
           layer.input(3), op);
  outputs.insert(outputs.begin(), batch);
  outputs.push_back(layer.input(1).dim(0));
  return cast(channels_first(reshape(sums, outputs)), layer.input(0).dtype());
}

/// A depthwise 1-D convolution for streaming. The inputs are x, the weights, the bias and the past
/// state, which is the end of the previous input and takes the place of left padding.
Values translate_causal_conv_with_state(const LayerContext& layer) {
  const Value x = layer.input(0);
  Conv op;
  op.groups = x.dim(1);
  op.window = {{.size = layer.input(1).dim(-1), .dilation = layer.integer("dilation", 1)}};
  verify(op.window);
  const Type state(x.dtype(), {x.dim(0), x.dim(1), op.window[0].reach() - 1});
  const Value past = layer.input(3) ? layer.input(3) : filled(layer.graph, state, 0);
  require(past.type() == state, "the past state is {}, but must be {}", past.type(), state);

  const Value all = concat({past, x}, 2);
  Value y = channels_first(
      conv(channels_last(widened(all)), channels_last(layer.input(1)), layer.input(2), op));
  if (layer.choice<bool>("activation", {{"none", false}, {"silu", true}, {"swish", true}})) {
    y = y * sigmoid(y);
  }
  return {cast(y, x.dtype()), slice(all, 2, {x.dim(2), past.dim(2)})};
}

}  // namespace

Value convolve(const LayerContext& layer, Value x, Value weights, Value bias,
               const std::optional<ElementType>& output, Value zero_point) {
  Conv op;
  op.window = window_over(layer, x, kernel_of(layer, weights));
  op.groups = layer.integer("group", 1);
  op.output = output;
  for (int axis = 0; axis < std::ssize(op.window); ++axis) {
    const SymInt extent = x.dim(axis + 1);
    require(extent == 0 || op.window[axis].output_extent(extent) > 0,
            "the input is too small: a kernel that reaches {} doesn't fit in an extent of {}",
            op.window[axis].reach(), extent);
  }
  return conv(x, channels_last(weights), bias, std::move(op), zero_point);
}

OperatorTable convolution_operators() {
  return {
      {"CausalConvWithState", translate_causal_conv_with_state},
      {"Conv", translate_conv},
      {"ConvTranspose", translate_conv_transpose},
      {"DeformConv", translate_deform_conv},
  };
}

}  // namespace falconet::onnx
