// The convolutions, FullyConnected and BatchMatMul.

#include <array>

#include "formats/armnn/layer.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::armnn {
namespace {

using namespace ops;

/// Makes the layer's inputs x, the weights and the bias, which may be absent. Older files hold the
/// last two in fields 2 and 3 of the layer. The file's feature version isn't a guide to that, as it
/// changed for FullyConnected a year before the convolutions followed.
void add_weights(Layer& layer, bool has_bias) {
  if (layer.inputs.size() != 1) {
    const size_t needed = has_bias ? 3 : 2;
    require(layer.inputs.size() == needed, "it has {} inputs, but needs {}", layer.inputs.size(),
            needed);
    layer.table().ignore({2});
  } else {
    layer.add_constant(layer.table(), 2, "weights");
  }
  if (has_bias && layer.inputs.size() == 1) {
    layer.add_constant(layer.table(), 3, "bias");
  } else {
    layer.skip_constant(layer.table(), 3);
  }
}

/// The descriptor starts with padLeft, padRight, padTop and padBottom, and for three axes padFront
/// and padBack. The strides and then any dilations follow, in the order x, y, z.
Window convolution_window(const Table& descriptor, int axes, bool has_dilations) {
  Window window;
  for (int axis = axes - 1; axis >= 0; --axis) {
    window.push_back(
        {.stride = unsigned_field(descriptor, 2 * axes + axis),
         .dilation = has_dilations ? unsigned_field(descriptor, 3 * axes + axis, 1) : 1,
         .before = unsigned_field(descriptor, 2 * axis),
         .after = unsigned_field(descriptor, 2 * axis + 1)});
  }
  verify(window);
  return window;
}

/// After the window, the descriptor has biasEnabled and dataLayout. `arrange` brings the weights to
/// Conv's layout, [out, window..., in / groups]. The number of groups follows from the channels.
LayerTranslation convolution(Layer& layer, int axes,
                             std::function<Value(Value weights, const Layout& layout)> arrange) {
  const Table descriptor = layer.descriptor();
  Conv op;
  op.window = convolution_window(descriptor, axes, true);
  op.output = if_quantised(layer.output().element);
  add_weights(layer, descriptor.flag(4 * axes));
  const Layout layout(descriptor, 4 * axes + 1, axes == 2 ? Layout::nchw : Layout::ndhwc);
  return [=](const Values& in) {
    const Value x = layout.to_channels_last(in[0]);
    const Value weights = arrange(in[1], layout);
    Conv grouped = op;
    grouped.groups = std::max<int64_t>(1, x.dim(-1) / std::max<int64_t>(1, weights.dim(-1)));
    return layout.from_channels_last(conv(x, weights, in[2], std::move(grouped)));
  };
}

/// The weights have the layout of the input, with the output channels in the batch's place.
LayerTranslation parse_convolution_2d(Layer& layer) {
  return convolution(layer, 2, [](Value weights, const Layout& layout) {
    return layout.to_channels_last(weights);
  });
}

/// The weights are [depth, height, width, in, out] in either layout.
LayerTranslation parse_convolution_3d(Layer& layer) {
  return convolution(layer, 3,
                     [](Value weights, const Layout&) { return move_axis(weights, -1, 0); });
}

/// The weights are [1, height, width, out] in either layout, or in older files [multiplier, in,
/// height, width].
LayerTranslation parse_depthwise_convolution_2d(Layer& layer) {
  if (!layer.has_old_depthwise_layout) {
    return convolution(
        layer, 2, [](Value weights, const Layout&) { return transpose(weights, {3, 1, 2, 0}); });
  }
  // The scales are those of the output channels, which no one axis of the old layout runs over. So
  // they are taken off the weights, and put back when those are arranged.
  const auto scales = std::make_shared<SharedQuantisation>();
  LayerTranslation translation = convolution(layer, 2, [scales](Value weights, const Layout&) {
    const Value moved = transpose(weights, {1, 0, 2, 3});
    const Value arranged = reshape(moved, {-1, moved.dim(2), moved.dim(3), 1});
    return *scales ? marked(arranged, *scales) : arranged;
  });
  if (Type& weights = layer.constants.front().tensor.type; weights.is_per_axis()) {
    *scales = share({weights.quantisation->scales, weights.quantisation->zero_points, 0});
    weights.quantisation = nullptr;
  }
  return translation;
}

/// Descriptor: the window without dilations, biasEnabled, dataLayout. The serialiser drops the
/// output shape that a descriptor may have, so the declared shape decides where the result ends.
LayerTranslation parse_transpose_convolution_2d(Layer& layer) {
  const Table descriptor = layer.descriptor();
  ConvTranspose op;
  op.window = convolution_window(descriptor, 2, false);
  op.output = if_quantised(layer.output().element);
  add_weights(layer, descriptor.flag(6));
  const Layout layout(descriptor, 7, Layout::nchw);
  return [=, declared = layer.output().shape.value_or(Shape())](const Values& in) {
    const Value x = layout.to_channels_last(in[0]);
    const Value weights = layout.to_channels_last(in[1]);
    ConvTranspose sized = op;
    for (int axis = 0; axis < 2 && declared.size() == 4; ++axis) {
      const int64_t extent = declared[axis + (layout.is_channels_first() ? 2 : 1)];
      if (extent < 0) continue;
      SymWindowAxis& along = sized.window[axis];
      along.after = checked_add(checked_mul(x.dim(axis + 1) - 1, along.stride),
                                weights.dim(axis + 1) - along.before - extent);
    }
    return layout.from_channels_last(conv_transpose(x, weights, in[2], std::move(sized)));
  };
}

/// Descriptor: biasEnabled, transposeWeightsMatrix, constantWeights.
LayerTranslation parse_fully_connected(Layer& layer) {
  const Table descriptor = layer.descriptor();
  descriptor.ignore({2});  // The layer that the weights come from says whether they are constant.
  add_weights(layer, descriptor.flag(0));
  MatMul op;
  op.transpose_b = descriptor.flag(1);
  op.output = if_quantised(layer.output().element);
  return [op, declared = layer.output()](const Values& in) {
    require(in[1].rank() == 2, "its weights must have rank 2, but are {}", in[1].type());
    const Value y =
        matmul(reshape(in[0], {-1, in[1].dim(op.transpose_b ? 1 : 0)}), in[1], in[2], op);
    // A layer that came from TFLite may keep the leading axes of its input.
    return declared.is_fixed() && declared.shape->size() > 2 ? reshape(y, *declared.shape) : y;
  };
}

/// The transposed matrix of cofactors, which is what Arm NN means by the adjoint. The
/// Faddeev-LeVerrier recurrence needs no pivots, so it suits singular matrices too. It loses
/// precision as they grow, and so is computed in float64 and for small ones only.
Value adjugate(Value x) {
  constexpr int64_t largest = 16;
  const int64_t size = x.dim(-1);
  require(x.dim(-2) == size, "only a square matrix has an adjoint, and not {}", x.type());
  if (size > largest) unsupported("the adjoint of more than {} rows isn't supported", largest);
  const Value a = cast(real_values(x), DType::float64);
  const Value rows = iota(x.graph(), size, DType::int32, 0, 2);
  const Value identity =
      cast(map(Scalar::equal, {rows, iota(x.graph(), size, DType::int32)}), DType::float64);
  Value result = broadcast(identity, a.shape());
  for (int64_t k = 1; k < size; ++k) {
    const Value product = matmul(a, result);
    const Value trace = reduce(Reduction::sum, product * identity, {-2, -1}, true);
    result = trace / static_cast<double>(k) * identity - product;
  }
  return cast(result, DType::float32);
}

/// Descriptor: transposeX, transposeY, adjointX, adjointY, dataLayoutX, dataLayoutY. In a
/// channels-last layout, the matrices lie in the two axes before the last.
LayerTranslation parse_batch_matmul(Layer& layer) {
  const Table descriptor = layer.descriptor();
  MatMul op;
  op.transpose_a = descriptor.flag(0);
  op.transpose_b = descriptor.flag(1);
  op.output = if_quantised(layer.output().element);
  const std::array adjoints = {descriptor.flag(2), descriptor.flag(3)};
  const bool are_last = Layout(descriptor, 4, Layout::nchw).is_channels_first();
  require(Layout(descriptor, 5, Layout::nchw).is_channels_first() == are_last,
          "one of its inputs is channels-first, and the other channels-last");
  return [=](const Values& in) {
    const auto operand = [&](size_t i) {
      const Value x = are_last ? in[i] : move_axis(in[i], -1, -3);
      return adjoints[i] ? adjugate(x) : x;
    };
    const Value a = operand(0);
    const Value product = matmul(a, operand(1), {}, op);
    return are_last ? product : move_axis(product, -3, -1);
  };
}

constexpr auto contraction_entries = std::to_array<LayerEntry>({
    {6, "Convolution2d", varying, parse_convolution_2d},
    {7, "DepthwiseConvolution2d", varying, parse_depthwise_convolution_2d},
    {8, "FullyConnected", varying, parse_fully_connected},
    {44, "TransposeConvolution2d", varying, parse_transpose_convolution_2d},
    {66, "Convolution3d", varying, parse_convolution_3d},
    {69, "BatchMatMul", 2, parse_batch_matmul},
});

}  // namespace

std::span<const LayerEntry> contraction_layers() { return contraction_entries; }

}  // namespace falconet::armnn
