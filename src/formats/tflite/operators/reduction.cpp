// Operators that work along whole axes: reductions, ARG_MIN and ARG_MAX, CUMSUM, softmax, L2 and
// local response normalisation, and TOPK_V2.

#include "ops/reduction/reduction.hpp"

#include <array>

#include "formats/tflite/operator.hpp"
#include "ops/reduction/dilation.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/selection.hpp"

namespace falconet::tflite {
namespace {

using namespace ops;

LayerTranslation reducing(Reduction kind, bool keeps_axes, std::optional<ElementType> output) {
  return [=](const Inputs& in) {
    // A scalar reduces to itself, whatever the axes.
    const Shape axes = in[0].rank() == 0 ? Shape() : in[1].integers();
    return reduce(kind, output ? in[0] : real_values(in[0]), axes, keeps_axes, output);
  };
}

/// The second input gives the axes. Options: keep_dims.
template <Reduction kind>
LayerTranslation parse_reduce(const Layer& layer) {
  return reducing(kind, layer.options.flag(0), if_quantised(layer.output()));
}

template <Reduction kind>
Value translate_arg_reduce(const Inputs& in) {
  return arg_reduce(kind, in[0], in[1].integer(), false);
}

/// The second input gives the axis. Options: exclusive, reverse.
LayerTranslation parse_cumsum(const Layer& layer) {
  Scan scan;
  scan.exclusive = layer.options.flag(0);
  scan.reverse = layer.options.flag(1);
  return [=](const Inputs& in) {
    Scan op = scan;
    op.axis = normalise_axis(in[1].integer(), in[0].rank());
    return in.graph().apply(op, {real_values(in[0])});
  };
}

/// The inputs are x, the initial value, and the window's sizes, strides and dilations. Options:
/// reduce_function.
LayerTranslation parse_reduce_window(const Layer& layer) {
  using enum Reduction;
  // The last two are "all" and "any".
  constexpr std::array functions{sum, product, min, max, min, max};
  const int code = layer.options.integer(0);
  if (code < 1 || code > std::ssize(functions)) {
    unsupported("its function, number {}, is unknown", code);
  }
  return [kind = functions[code - 1]](const Inputs& in) {
    const int rank = in[0].rank();
    return reduce_windows(kind, real_values(in[0]), real_values(in[1]),
                          integers_of(in[2], rank, "window"), integers_of(in[3], rank, "strides"),
                          integers_of(in[4], rank, "dilations"));
  };
}

/// softmax(beta * x) along the last axis. Options: beta.
LayerTranslation parse_softmax(const Layer& layer) {
  return [beta = layer.options.real(0), output = if_quantised(layer.output())](const Inputs& in) {
    return softmax(output ? in[0] : real_values(in[0]), -1, beta, output);
  };
}

Value translate_log_softmax(const Inputs& in) { return log_softmax(real_values(in[0]), -1); }

LayerTranslation parse_l2_normalisation(const Layer& layer) {
  return [fused_activation = FusedActivation(layer, layer.options.code(0))](const Inputs& in) {
    constexpr float epsilon = 1e-6F;
    return fused_activation(l2_normalise(real_values(in[0]), -1, epsilon));
  };
}

LayerTranslation parse_local_response_normalisation(const Layer& layer) {
  const int radius = layer.options.integer(0);
  const float bias = layer.options.real(1);
  const float alpha = layer.options.real(2);
  const float beta = layer.options.real(3);
  return [=](const Inputs& in) {
    return local_response_norm(real_values(in[0]), -1, radius, radius, bias, alpha, beta);
  };
}

Values translate_topk_v2(const Inputs& in) { return top_k(in[0], in[1].sym_integer(), -1); }

constexpr auto reduction_entries = std::to_array<OperatorEntry>({
    {11, "L2_NORMALIZATION", parse_l2_normalisation},
    {13, "LOCAL_RESPONSE_NORMALIZATION", parse_local_response_normalisation},
    {25, "SOFTMAX", parse_softmax},
    {40, "MEAN", parse_reduce<Reduction::mean>},
    {48, "TOPK_V2", no_options<translate_topk_v2>},
    {50, "LOG_SOFTMAX", no_options<translate_log_softmax>},
    {56, "ARG_MAX", ignoring_options<translate_arg_reduce<Reduction::arg_max>, 0>},
    {74, "SUM", parse_reduce<Reduction::sum>},
    {79, "ARG_MIN", ignoring_options<translate_arg_reduce<Reduction::arg_min>, 0>},
    {81, "REDUCE_PROD", parse_reduce<Reduction::product>},
    {82, "REDUCE_MAX", parse_reduce<Reduction::max>},
    {89, "REDUCE_MIN", parse_reduce<Reduction::min>},
    {91, "REDUCE_ANY", parse_reduce<Reduction::max>},
    {128, "CUMSUM", parse_cumsum},
    {140, "REDUCE_ALL", parse_reduce<Reduction::min>},
    {205, "REDUCE_WINDOW", parse_reduce_window},
});

}  // namespace

std::span<const OperatorEntry> reduction_operators() { return reduction_entries; }

}  // namespace falconet::tflite
