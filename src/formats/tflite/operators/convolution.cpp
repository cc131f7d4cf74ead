// Convolutions and matrix products.

#include <array>

#include "formats/tflite/custom_options.hpp"
#include "formats/tflite/operator.hpp"
#include "formats/tflite/operators/sliding.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::tflite {
namespace {

using namespace ops;

/// Some converters write an empty tensor for a bias that is left out.
Value bias_of(Value bias) { return bias && bias.size() > 0 ? bias : Value(); }

/// Every 2-D options table starts with the padding and the strides. Widths come before heights.
Sliding sliding_2d(const Layer& layer, std::optional<int> dilations_field) {
  const Table& options = layer.options;
  const auto axis = [&](int offset) {
    return WindowAxis{
        .stride = options.integer(1 + offset),
        .dilation = dilations_field ? options.integer(*dilations_field + offset, 1) : 1};
  };
  return {{axis(1), axis(0)}, is_same_padding(options.code(0)), layer.expects_elements};
}

/// The options list the depth, the width and then the height.
Sliding sliding_3d(const Layer& layer) {
  const Table& options = layer.options;
  const auto axis = [&](int offset) {
    return WindowAxis{.stride = options.integer(1 + offset),
                      .dilation = options.integer(5 + offset, 1)};
  };
  return {{axis(0), axis(2), axis(1)}, is_same_padding(options.code(0)), layer.expects_elements};
}

/// `order` brings the weights to Conv's layout. The groups follow from the channels.
Rule convolution(Sliding sliding, Ending ending, Shape order) {
  return [=](const Inputs& in) {
    const Value x = in[0];
    require_rank(in[1], static_cast<int>(order.size()), "weights");
    const Value weights = transpose(weights_for(x.dtype(), in[1]), order);
    Conv op;
    op.window = sliding.sized_by(weights).over(x.shape());
    op.groups = std::max<int64_t>(1, x.dim(-1) / std::max<int64_t>(1, weights.dim(-1)));
    op.output = if_quantised(ending.element);
    return ending(conv(x, weights, bias_of(in[2]), std::move(op)));
  };
}

Rule conv_2d(const Layer& layer) {
  layer.options.ignore({6});  // The bias tensor gives quantized_bias_type.
  return convolution(sliding_2d(layer, 4), {layer, layer.options.code(3)}, {0, 1, 2, 3});
}

Rule depthwise_conv_2d(const Layer& layer) {
  layer.options.ignore({3});  // The shapes give depth_multiplier.
  return convolution(sliding_2d(layer, 5), {layer, layer.options.code(4)}, {3, 1, 2, 0});
}

Rule conv_3d(const Layer& layer) {
  return convolution(sliding_3d(layer), {layer, layer.options.code(4)}, {4, 0, 1, 2, 3});
}

/// The transpose of the convolution that would read a tensor of the shape `output`.
Value transposed(Value x, Value weights, Value bias, const Sliding& sliding, const Shape& output,
                 const ElementType& element) {
  ConvTranspose op;
  op.window = sliding.sized_by(weights).over(output);
  require_rank(x, weights.rank(), "input");
  require(output.back() == weights.dim(0), "its output of {} doesn't suit the weights {}", output,
          weights.type());
  for (int axis = 1; axis < x.rank() - 1; ++axis) {
    WindowAxis& along = op.window[axis - 1];
    along.after = checked_add(checked_mul(x.dim(axis) - 1, along.stride),
                              along.reach() - along.before - output[axis]);
  }
  op.output = if_quantised(element);
  return conv_transpose(x, weights, bias_of(bias), std::move(op));
}

/// Converters often write the output's shape as a constant. Where x has been resized and that shape
/// has not followed, running on would silently crop or pad the result.
void require_resized_together(Value x, const Shape& output, const Window& window,
                              const Shape& declared_x, const Shape& declared_output) {
  if (std::ssize(declared_x) != x.rank() || declared_x.size() != output.size() ||
      declared_output.size() != output.size()) {
    return;
  }
  for (int axis = 1; axis < x.rank() - 1; ++axis) {
    require(x.dim(axis) == declared_x[axis] || output[axis] != declared_output[axis] ||
                window[axis - 1].output_extent(output[axis]) == x.dim(axis),
            "the file fixes its output at {}, which doesn't suit an input of {}. Convert the model "
            "again for that size",
            output, x.shape());
  }
}

/// Its inputs are the output's shape, the weights, x and the bias.
Rule transposed_convolution(const Layer& layer, Sliding sliding, Ending ending, Shape order) {
  const Shape declared_x = layer.inputs.size() > 2 ? layer.inputs[2].shape : Shape();
  return [=, declared_output = layer.output().shape](const Inputs& in) {
    require_rank(in[1], static_cast<int>(order.size()), "weights");
    const Shape output = integers_of(in[0], std::ssize(order), "output shape");
    const Value weights = transpose(in[1], order);
    require_resized_together(in[2], output, sliding.sized_by(weights).over(output), declared_x,
                             declared_output);
    return ending(transposed(in[2], weights, in[3], sliding, output, ending.element));
  };
}

Rule transpose_conv(const Layer& layer) {
  layer.options.ignore({4});  // The bias tensor gives quantized_bias_type.
  return transposed_convolution(layer, sliding_2d(layer, {}), {layer, layer.options.code(3)},
                                {0, 1, 2, 3});
}

Rule conv_3d_transpose(const Layer& layer) {
  return transposed_convolution(layer, sliding_3d(layer), {layer, layer.options.code(4)},
                                {3, 0, 1, 2, 4});
}

/// LiteRT takes the output's extents from the file, and MediaPipe works them out. So the file's
/// hold for the input that it declares, and MediaPipe's for any other.
Rule transpose_conv_with_bias(const Layer& layer) {
  const Shape options = struct_options(layer.custom_options, 3);
  const Sliding sliding{{{.stride = options[2]}, {.stride = options[1]}},
                        is_same_struct_padding(options[0])};
  verify(sliding.window);
  const Shape input = layer.inputs.empty() ? Shape() : layer.inputs[0].shape;
  return [=, declared = layer.output()](const Inputs& in) {
    const Value x = in[0];
    require_rank(x, 4, "input");
    const Window window = sliding.sized_by(in[1]).window;
    Shape output{x.dim(0), 0, 0, in[1].dim(0)};
    for (const int axis : {1, 2}) {
      const WindowAxis& along = window[axis - 1];
      const int64_t steps = x.dim(axis) - 1;
      const int64_t tail =
          sliding.same ? std::min(along.size, steps % along.stride + 1) : along.size;
      const bool is_declared =
          input.size() == 4 && declared.rank() == 4 && input[axis] == x.dim(axis);
      output[axis] =
          is_declared ? declared.shape[axis] : checked_add(checked_mul(steps, along.stride), tail);
    }
    return transposed(x, in[1], in[2], sliding, output, declared);
  };
}

/// Undoes a storage in blocks of 4 rows by 16 columns, whose uint8 have their top bit flipped.
Value unshuffled(Value weights) {
  require(weights.dtype() == DType::uint8 && weights.dim(0) % 4 == 0 && weights.dim(1) % 16 == 0,
          "shuffled weights are uint8 in blocks of 4 by 16, but these are {}", weights.type());
  const Value blocks =
      reshape(as_symmetric_int8(weights), {weights.dim(0) / 4, weights.dim(1) / 16, 4, 16});
  return reshape(transpose(blocks, {0, 2, 1, 3}), weights.shape());
}

Rule fully_connected(const Layer& layer) {
  // Float inputs aren't quantised, so asymmetric_quantize_inputs has no effect. The bias tensor
  // gives quantized_bias_type.
  layer.options.ignore({3, 4});
  const Ending ending(layer, layer.options.code(0));
  const int format = layer.options.code(1);
  if (format > 1) unsupported("its weights' format, number {}, is unknown", format);
  if (layer.options.bytes(5).size() > 0) unsupported("its option quant_spec isn't supported");
  const bool keeps_axes = layer.options.flag(2);
  const bool has_workspace = layer.outputs.size() == 2;
  return [=](const Inputs& in) {
    const Value x = in[0];
    require_rank(in[1], 2, "weights");
    const Value weights = format == 1 ? unshuffled(in[1]) : weights_for(x.dtype(), in[1]);
    MatMul op;
    op.transpose_b = true;
    op.output = if_quantised(ending.element);
    const Value rows = keeps_axes && x.rank() >= 2 ? x : reshape(x, {-1, weights.dim(1)});
    Value y = ending(matmul(rows, weights, bias_of(in[2]), std::move(op)));
    if (keeps_axes && x.rank() < 2) y = squeeze(y, {0});
    return has_workspace ? Values{y, x} : Values{y};
  };
}

Rule batch_matmul(const Layer& layer) {
  layer.options.ignore({2});  // asymmetric_quantize_inputs: float inputs aren't quantised.
  MatMul op;
  op.transpose_a = layer.options.flag(0);
  op.transpose_b = layer.options.flag(1);
  op.output = if_quantised(layer.output());
  const bool gives_sums = layer.output().dtype == DType::int32;
  return [=](const Inputs& in) {
    if (!gives_sums || !is_8_bit(in[0].dtype())) {
      return matmul(in[0], in[1], {}, op);
    }
    MatMul sums = op;
    sums.output = ElementType{DType::int32};
    return matmul(raw(in[0]), raw(in[1]), {}, std::move(sums));
  };
}

constexpr auto convolution_entries = std::to_array<OperatorEntry>({
    {3, "CONV_2D", conv_2d},
    {4, "DEPTHWISE_CONV_2D", depthwise_conv_2d},
    {9, "FULLY_CONNECTED", fully_connected},
    {67, "TRANSPOSE_CONV", transpose_conv},
    {126, "BATCH_MATMUL", batch_matmul},
    {132, "CONV_3D", conv_3d},
    {141, "CONV_3D_TRANSPOSE", conv_3d_transpose},
    {custom_code, "Convolution2DTransposeBias", transpose_conv_with_bias},
});

}  // namespace

std::span<const OperatorEntry> convolution_operators() { return convolution_entries; }

}  // namespace falconet::tflite
