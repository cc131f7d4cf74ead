// Layers that work along whole axes: reductions, softmax and the normalisations.

#include <array>
#include <cmath>
#include <numeric>

#include "formats/armnn/layer.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::armnn {
namespace {

using namespace ops;

/// An empty list of axes means all of them.
LayerTranslation reducing(const Layer& layer, Reduction kind, const Shape& axes, bool keeps_axes) {
  return [=, output = if_quantised(layer.output().element)](const Values& in) {
    Shape all(in[0].rank());
    std::iota(all.begin(), all.end(), 0);
    return reduce(kind, output ? in[0] : real_values(in[0]), axes.empty() ? all : axes, keeps_axes,
                  output);
  };
}

/// Descriptor: axis, keepDims.
LayerTranslation parse_mean(Layer& layer) {
  const Table descriptor = layer.descriptor();
  return reducing(layer, Reduction::mean, descriptor.integers(0), descriptor.flag(1));
}

/// Descriptor: keepDims, axis, reduceOperation.
LayerTranslation parse_reduce(Layer& layer) {
  const Table descriptor = layer.descriptor();
  using enum Reduction;
  const Reduction kind =
      choose(std::array{sum, max, mean, min, product}, descriptor, 2, "operation");
  return reducing(layer, kind, descriptor.integers(1), descriptor.flag(0));
}

/// Descriptor: argMinMaxFunction, axis.
LayerTranslation parse_arg_min_max(Layer& layer) {
  const Table descriptor = layer.descriptor();
  const Reduction kind =
      choose(std::array{Reduction::arg_min, Reduction::arg_max}, descriptor, 0, "function");
  return [kind, axis = descriptor.integer(1)](const Values& in) {
    return arg_reduce(kind, in[0], axis, false);
  };
}

/// Descriptor: beta, axis.
LayerTranslation parse_softmax(Layer& layer) {
  const Table descriptor = layer.descriptor();
  return [beta = descriptor.real(0), axis = descriptor.integer(1, -1),
          output = if_quantised(layer.output().element)](const Values& in) {
    return softmax(output ? in[0] : real_values(in[0]), axis, beta, output);
  };
}

/// Descriptor: beta, axis.
LayerTranslation parse_log_softmax(Layer& layer) {
  const Table descriptor = layer.descriptor();
  const double beta = descriptor.scalar<float>(0, 1);
  return [beta, axis = descriptor.integer(1, -1)](const Values& in) {
    const Value x = widened(real_values(in[0]));
    return log_softmax(beta == 1 ? x : x * beta, axis);
  };
}

/// Descriptor: eps, dataLayout. The layer holds the mean, the variance, beta and gamma.
LayerTranslation parse_batch_normalisation(Layer& layer) {
  const Table descriptor = layer.descriptor();
  // They are in ONNX's order, in which training knows the statistics.
  layer.add_constant(layer.table(), 5, "gamma");
  layer.add_constant(layer.table(), 4, "beta");
  layer.add_constant(layer.table(), 2, "mean");
  layer.add_constant(layer.table(), 3, "variance");
  const int axis = Layout(descriptor, 1, Layout::nhwc).is_channels_first() ? 1 : -1;
  return [axis, epsilon = descriptor.real(0)](const Values& in) {
    Values real = in;
    std::ranges::transform(in, real.begin(), real_values);
    return batch_norm(real[0], axis, real[1], real[2], real[3], real[4], epsilon);
  };
}

/// Descriptor: gamma, beta, eps, dataLayout.
LayerTranslation parse_instance_normalisation(Layer& layer) {
  const Table descriptor = layer.descriptor();
  const double gamma = descriptor.real(0);
  const double beta = descriptor.real(1);
  const int64_t first = Layout(descriptor, 3, Layout::nhwc).is_channels_first() ? 2 : 1;
  return [=, epsilon = descriptor.real(2)](const Values& in) {
    require(in[0].rank() == 4, "its input must have rank 4");
    return normalise(widened(real_values(in[0])), {first, first + 1}, epsilon) * gamma + beta;
  };
}

/// Descriptor: dataLayout, eps. Arm NN compares eps with the sum of squares rather than its root,
/// and treats an input of lower rank as if it had leading axes of extent 1.
LayerTranslation parse_l2_normalisation(Layer& layer) {
  const Table descriptor = layer.descriptor();
  const int axis = Layout(descriptor, 0, Layout::nchw).is_channels_first() ? -3 : -1;
  return [axis, epsilon = std::sqrt(descriptor.scalar<float>(1, 1e-12F))](const Values& in) {
    SymShape shape = in[0].shape();
    shape.insert(shape.begin(), std::max(4 - in[0].rank(), 0), 1);
    return reshape(l2_normalise(reshape(real_values(in[0]), shape), axis, epsilon), in[0].shape());
  };
}

/// x / (k + alpha * s)^beta, where s sums the squares in a square around each pixel.
Value normalise_within_channels(Value x, int64_t radius, double k, double alpha, double beta) {
  const SymWindowAxis along{.size = 2 * radius + 1, .before = radius, .after = radius};
  Pool window;
  window.kind = Pooling::average;
  window.window = {along, along};
  window.counted_padding.assign(2, {radius, radius});
  const auto side = static_cast<double>(along.size);
  const Value base = pool(x * x, std::move(window)) * (alpha * side * side) + k;
  return x * map(Scalar::pow, {base, scalar_like(base, -beta)});
}

/// Local response normalisation. Descriptor: normChannelType, normMethodType, normSize, alpha,
/// beta, k, dataLayout.
LayerTranslation parse_normalisation(Layer& layer) {
  const Table descriptor = layer.descriptor();
  const bool is_across = choose(std::array{true, false}, descriptor, 0, "channel type");
  if (descriptor.code(1) != 0) unsupported("only LocalBrightness is supported, as in Arm NN");
  const int64_t radius = unsigned_field(descriptor, 2) / 2;
  const float alpha = descriptor.real(3);
  const float beta = descriptor.real(4);
  const float k = descriptor.real(5);
  const Layout layout(descriptor, 6, Layout::nchw);
  return [=](const Values& in) {
    const Value x = layout.to_channels_last(widened(real_values(in[0])));
    return layout.from_channels_last(
        is_across ? local_response_norm(x, -1, radius, radius, k, alpha, beta)
                  : normalise_within_channels(x, radius, k, alpha, beta));
  };
}

constexpr auto reduction_entries = std::to_array<LayerEntry>({
    {4, "BatchNormalization", 1, parse_batch_normalisation},
    {15, "Softmax", 1, parse_softmax},
    {21, "Normalization", 1, parse_normalisation},
    {30, "Mean", 1, parse_mean},
    {32, "L2Normalization", 1, parse_l2_normalisation},
    {48, "ArgMinMax", 1, parse_arg_min_max},
    {51, "InstanceNormalization", 1, parse_instance_normalisation},
    {52, "LogSoftmax", 1, parse_log_softmax},
    {61, "Reduce", 1, parse_reduce},
});

}  // namespace

std::span<const LayerEntry> reduction_layers() { return reduction_entries; }

}  // namespace falconet::armnn
