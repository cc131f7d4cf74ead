// The 2-D, depthwise, 3-D and transposed convolutions, FULLY_CONNECTED and BATCH_MATMUL.

#include <array>

#include "formats/tflite/custom_options.hpp"
#include "formats/tflite/operator.hpp"
#include "formats/tflite/operators/window_options.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/elementwise/round_activations.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::tflite {
namespace {

using namespace ops;

/// Some converters write an empty tensor for a bias that is left out.
Value bias_of(Value bias) { return bias && bias.size() > 0 ? bias : Value(); }

/// Every 2-D options table starts with padding, stride_w and stride_h. `dilations_field` is the
/// number of dilation_w_factor, which dilation_h_factor follows.
WindowOptions window_2d(const Layer& layer, std::optional<int> dilations_field) {
  const Table& options = layer.options;
  const auto axis = [&](int offset) {
    return SymWindowAxis{
        .stride = options.integer(1 + offset),
        .dilation = dilations_field ? options.integer(*dilations_field + offset, 1) : 1};
  };
  return {{axis(1), axis(0)}, is_same_padding(options.code(0)), layer.expects_elements};
}

/// Conv3DOptions: padding, stride_d, stride_w, stride_h, fused_activation_function, and the
/// dilations in the same order as the strides.
WindowOptions window_3d(const Layer& layer) {
  const Table& options = layer.options;
  const auto axis = [&](int offset) {
    return SymWindowAxis{.stride = options.integer(1 + offset),
                         .dilation = options.integer(5 + offset, 1)};
  };
  return {{axis(0), axis(2), axis(1)}, is_same_padding(options.code(0)), layer.expects_elements};
}

/// The inputs are x, the weights and the bias. `order` transposes the weights to Conv's layout,
/// [out, window..., in / groups]. The number of groups follows from the channels.
LayerTranslation convolution(WindowOptions window_options, FusedActivation fused_activation,
                             SymShape order) {
  return [=](const Inputs& in) {
    const Value x = in[0];
    require_rank(in[1], static_cast<int>(order.size()), "weights");
    const Value weights = transpose(weights_for(x.dtype(), in[1]), order);
    Conv op;
    op.window = window_options.sized_by(weights).over(x.shape());
    op.groups = std::max<int64_t>(1, x.dim(-1) / std::max<int64_t>(1, weights.dim(-1)));
    op.output = if_quantised(fused_activation.output_type);
    const bool rounds = is_dynamic_range(weights) && op.groups == 1 && x.rank() == 4;
    return fused_activation(
        conv(rounds ? round_to_8_bits(x, 1) : x, weights, bias_of(in[2]), std::move(op)));
  };
}

/// Options: padding, stride_w, stride_h, fused_activation_function, the two dilations, and
/// quantized_bias_type.
LayerTranslation parse_conv_2d(const Layer& layer) {
  layer.options.ignore({6});  // The bias tensor gives quantized_bias_type.
  return convolution(window_2d(layer, 4), {layer, layer.options.code(3)}, {0, 1, 2, 3});
}

/// Options: padding, stride_w, stride_h, depth_multiplier, fused_activation_function, and the two
/// dilations. The weights are [1, height, width, out].
LayerTranslation parse_depthwise_conv_2d(const Layer& layer) {
  layer.options.ignore({3});  // The shapes give depth_multiplier.
  return convolution(window_2d(layer, 5), {layer, layer.options.code(4)}, {3, 1, 2, 0});
}

LayerTranslation parse_conv_3d(const Layer& layer) {
  return convolution(window_3d(layer), {layer, layer.options.code(4)}, {4, 0, 1, 2, 3});
}

/// TFLite defines a transposed convolution by the forward convolution that would map a tensor of
/// the shape `output` to x. So the padding before is that one's, and the padding after is whatever
/// gives exactly that shape.
Value transposed(Value x, Value weights, Value bias, const WindowOptions& window_options,
                 const SymShape& output, const ElementType& element) {
  ConvTranspose op;
  op.window = window_options.sized_by(weights).over(output);
  require_rank(x, weights.rank(), "input");
  require(output.back() == weights.dim(0), "its output of {} doesn't suit the weights {}", output,
          weights.type());
  for (int axis = 1; axis < x.rank() - 1; ++axis) {
    SymWindowAxis& along = op.window[axis - 1];
    along.after = checked_add(checked_mul(x.dim(axis) - 1, along.stride),
                              along.reach() - along.before - output[axis]);
  }
  op.output = if_quantised(element);
  return conv_transpose(x, weights, bias_of(bias), std::move(op));
}

/// Converters often write the output's shape as a constant. If x has been resized and that shape
/// hasn't followed, the result would silently be cropped or padded, so this refuses it.
void require_resized_together(Value x, const SymShape& output, const Window& window,
                              const SymShape& declared_x, const SymShape& declared_output) {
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
LayerTranslation transposed_convolution(const Layer& layer, WindowOptions window_options,
                                        FusedActivation fused_activation, SymShape order) {
  const SymShape declared_x = layer.inputs.size() > 2 ? layer.inputs[2].shape : SymShape();
  return [=, declared_output = layer.output().shape](const Inputs& in) {
    require_rank(in[1], static_cast<int>(order.size()), "weights");
    const SymShape output = integers_of(in[0], std::ssize(order), "output shape");
    const Value weights = transpose(in[1], order);
    require_resized_together(in[2], output, window_options.sized_by(weights).over(output),
                             declared_x, declared_output);
    return fused_activation(
        transposed(in[2], weights, in[3], window_options, output, fused_activation.output_type));
  };
}

/// Options: padding, stride_w, stride_h, fused_activation_function, quantized_bias_type.
LayerTranslation parse_transpose_conv(const Layer& layer) {
  layer.options.ignore({4});  // The bias tensor gives quantized_bias_type.
  return transposed_convolution(layer, window_2d(layer, {}), {layer, layer.options.code(3)},
                                {0, 1, 2, 3});
}

LayerTranslation parse_conv_3d_transpose(const Layer& layer) {
  return transposed_convolution(layer, window_3d(layer), {layer, layer.options.code(4)},
                                {3, 0, 1, 2, 4});
}

/// MediaPipe's Convolution2DTransposeBias, whose options are a struct of padding, stride_w and
/// stride_h. LiteRT takes the output's extents from the file, whereas MediaPipe computes them. So
/// the file's are used for the input extents that it declares, and MediaPipe's formula for any
/// others.
LayerTranslation parse_convolution_2d_transpose_bias(const Layer& layer) {
  const SymShape options = struct_options(layer.custom_options, 3);
  const WindowOptions window_options{{{.stride = options[2]}, {.stride = options[1]}},
                                     is_same_struct_padding(options[0])};
  verify(window_options.window);
  const SymShape input = layer.inputs.empty() ? SymShape() : layer.inputs[0].shape;
  return [=, declared = layer.output()](const Inputs& in) {
    const Value x = in[0];
    require_rank(x, 4, "input");
    const Window window = window_options.sized_by(in[1]).window;
    SymShape output{x.dim(0), 0, 0, in[1].dim(0)};
    for (const int axis : {1, 2}) {
      const SymWindowAxis& along = window[axis - 1];
      const SymInt steps = x.dim(axis) - 1;
      const int64_t tail = window_options.same
                               ? std::min<int64_t>(along.size, steps % along.stride + 1)
                               : along.size;
      const bool is_declared =
          input.size() == 4 && declared.rank() == 4 && input[axis] == x.dim(axis);
      output[axis] =
          is_declared ? declared.shape[axis] : checked_add(checked_mul(steps, along.stride), tail);
    }
    return transposed(x, in[1], in[2], window_options, output, declared);
  };
}

/// Undoes the weights format SHUFFLED4x16INT8: blocks of 4 rows by 16 columns, whose uint8 values
/// have their top bit flipped.
Value unshuffled(Value weights) {
  require(weights.dtype() == DType::uint8 && weights.dim(0) % 4 == 0 && weights.dim(1) % 16 == 0,
          "shuffled weights are uint8 in blocks of 4 by 16, but these are {}", weights.type());
  const Value blocks =
      reshape(as_symmetric_int8(weights), {weights.dim(0) / 4, weights.dim(1) / 16, 4, 16});
  return reshape(transpose(blocks, {0, 2, 1, 3}), weights.shape());
}

/// x * weights^T + bias. Options: fused_activation_function, weights_format, keep_num_dims,
/// asymmetric_quantize_inputs, quantized_bias_type, quant_spec.
LayerTranslation parse_fully_connected(const Layer& layer) {
  // As in LiteRT's default kernels, float inputs are rounded asymmetrically whatever
  // asymmetric_quantize_inputs says. The bias tensor gives quantized_bias_type.
  layer.options.ignore({3, 4});
  const FusedActivation fused_activation(layer, layer.options.code(0));
  const int format = layer.options.code(1);
  if (format > 1) unsupported("its weights' format, number {}, is unknown", format);
  if (layer.options.bytes(5).size() > 0) unsupported("its option quant_spec isn't supported");
  const bool keeps_axes = layer.options.flag(2);
  // With shuffled weights there is a second output, which LiteRT uses as scratch space.
  const bool has_workspace = layer.outputs.size() == 2;
  return [=, is_blockwise = layer.has_blockwise_weights](const Inputs& in) {
    const Value x = in[0];
    require_rank(in[1], 2, "weights");
    const Value weights = format == 1 ? unshuffled(in[1]) : weights_for(x.dtype(), in[1]);
    MatMul op;
    op.transpose_b = true;
    op.output = if_quantised(fused_activation.output_type);
    Value rows = keeps_axes && x.rank() >= 2 ? x : reshape(x, {-1, weights.dim(1)});
    if (is_blockwise ? repays_rounding(weights) : is_dynamic_range(weights))
      rows = round_to_8_bits(rows, -1);
    Value y = fused_activation(matmul(rows, weights, bias_of(in[2]), std::move(op)));
    if (keeps_axes && x.rank() < 2) y = squeeze(y, {0});
    return has_workspace ? Values{y, x} : Values{y};
  };
}

/// Options: adj_x, adj_y, asymmetric_quantize_inputs. With 8-bit inputs, an int32 output holds the
/// accumulators of their raw integers.
LayerTranslation parse_batch_matmul(const Layer& layer) {
  layer.options.ignore({2});  // asymmetric_quantize_inputs, as for FULLY_CONNECTED.
  MatMul op;
  op.transpose_a = layer.options.flag(0);
  op.transpose_b = layer.options.flag(1);
  op.output = if_quantised(layer.output());
  const bool outputs_accumulators = layer.output().dtype == DType::int32;
  return [=](const Inputs& in) {
    if (!outputs_accumulators || !is_8_bit(in[0].dtype())) {
      const bool rounds = is_dynamic_range(in[1]) && !op.transpose_a;
      return matmul(rounds ? round_to_8_bits(in[0], -1) : in[0], in[1], {}, op);
    }
    MatMul sums = op;
    sums.output = ElementType{DType::int32};
    return matmul(raw(in[0]), raw(in[1]), {}, std::move(sums));
  };
}

constexpr auto convolution_entries = std::to_array<OperatorEntry>({
    {3, "CONV_2D", parse_conv_2d},
    {4, "DEPTHWISE_CONV_2D", parse_depthwise_conv_2d},
    {9, "FULLY_CONNECTED", parse_fully_connected},
    {67, "TRANSPOSE_CONV", parse_transpose_conv},
    {126, "BATCH_MATMUL", parse_batch_matmul},
    {132, "CONV_3D", parse_conv_3d},
    {141, "CONV_3D_TRANSPOSE", parse_conv_3d_transpose},
    {custom_code, "Convolution2DTransposeBias", parse_convolution_2d_transpose_bias},
});

}  // namespace

std::span<const OperatorEntry> convolution_operators() { return convolution_entries; }

}  // namespace falconet::tflite
