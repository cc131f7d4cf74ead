// Operators that work along whole axes: reductions, normalisations and sorting.

#include "ops/reduction/reduction.hpp"

#include <array>

#include "formats/tflite/operator.hpp"
#include "ops/reduction/dilation.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/selection.hpp"

namespace falconet::tflite {
namespace {

using namespace ops;

Rule reducing(Reduction kind, bool keeps_axes, std::optional<ElementType> output) {
  return [=](const Inputs& in) {
    // A scalar reduces to itself, whatever the axes.
    const Shape axes = in[0].rank() == 0 ? Shape() : in[1].integers();
    return reduce(kind, output ? in[0] : real(in[0]), axes, keeps_axes, output);
  };
}

template <Reduction kind>
Rule reduction(const Layer& layer) {
  return reducing(kind, layer.options.flag(0), if_quantised(layer.output()));
}

template <Reduction kind>
Value position_of(const Inputs& in) {
  return arg_reduce(kind, in[0], in[1].integer(), false);
}

Rule running_sum(const Layer& layer) {
  Scan scan;
  scan.exclusive = layer.options.flag(0);
  scan.reverse = layer.options.flag(1);
  return [=](const Inputs& in) {
    Scan op = scan;
    op.axis = normalise_axis(in[1].integer(), in[0].rank());
    return in.graph().apply(op, {real(in[0])});
  };
}

/// Its inputs are x, the initial value, and the window's sizes, strides and dilations.
Rule window_reduction(const Layer& layer) {
  using enum Reduction;
  // The last two are "all" and "any".
  constexpr std::array functions{sum, product, min, max, min, max};
  const int code = layer.options.integer(0);
  if (code < 1 || code > std::ssize(functions)) {
    unsupported("its function, number {}, is unknown", code);
  }
  return [kind = functions[code - 1]](const Inputs& in) {
    const int rank = in[0].rank();
    return reduce_windows(kind, real(in[0]), real(in[1]), integers_of(in[2], rank, "window"),
                          integers_of(in[3], rank, "strides"),
                          integers_of(in[4], rank, "dilations"));
  };
}

Rule soft_maximum(const Layer& layer) {
  return [beta = layer.options.real(0), output = if_quantised(layer.output())](const Inputs& in) {
    return softmax(output ? in[0] : real(in[0]), -1, beta, output);
  };
}

Value log_soft_maximum(const Inputs& in) { return log_softmax(real(in[0]), -1); }

Rule l2_normalisation(const Layer& layer) {
  return [ending = Ending(layer, layer.options.code(0))](const Inputs& in) {
    constexpr float epsilon = 1e-6F;
    return ending(l2_normalise(real(in[0]), -1, epsilon));
  };
}

Rule local_response_normalisation(const Layer& layer) {
  const int radius = layer.options.integer(0);
  const float bias = layer.options.real(1);
  const float alpha = layer.options.real(2);
  const float beta = layer.options.real(3);
  return [=](const Inputs& in) {
    return local_response_norm(real(in[0]), -1, radius, radius, bias, alpha, beta);
  };
}

Values top(const Inputs& in) { return top_k(in[0], in[1].integer(), -1); }

constexpr auto reduction_entries = std::to_array<OperatorEntry>({
    {11, "L2_NORMALIZATION", l2_normalisation},
    {13, "LOCAL_RESPONSE_NORMALIZATION", local_response_normalisation},
    {25, "SOFTMAX", soft_maximum},
    {40, "MEAN", reduction<Reduction::mean>},
    {48, "TOPK_V2", plain<top>},
    {50, "LOG_SOFTMAX", plain<log_soft_maximum>},
    {56, "ARG_MAX", ignoring<position_of<Reduction::arg_max>, 0>},
    {74, "SUM", reduction<Reduction::sum>},
    {79, "ARG_MIN", ignoring<position_of<Reduction::arg_min>, 0>},
    {81, "REDUCE_PROD", reduction<Reduction::product>},
    {82, "REDUCE_MAX", reduction<Reduction::max>},
    {89, "REDUCE_MIN", reduction<Reduction::min>},
    {91, "REDUCE_ANY", reduction<Reduction::max>},
    {128, "CUMSUM", running_sum},
    {140, "REDUCE_ALL", reduction<Reduction::min>},
    {205, "REDUCE_WINDOW", window_reduction},
});

}  // namespace

std::span<const OperatorEntry> reduction_operators() { return reduction_entries; }

}  // namespace falconet::tflite
