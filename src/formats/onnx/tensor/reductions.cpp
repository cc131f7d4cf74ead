// The Reduce operators, ArgMin and ArgMax, and the cumulative CumSum, CumProd and LogCumSumExp.

#include <limits>
#include <numeric>

#include "formats/onnx/float_promotion.hpp"
#include "formats/onnx/operators.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

constexpr double infinite_bound = std::numeric_limits<double>::infinity();

/// No axes means all of them, unless `noop_with_empty_axes` is set.
std::vector<int64_t> reduced_axes(const LayerContext& layer) {
  std::vector<int64_t> axes = layer.input_or_attribute(1, "axes");
  if (!layer.flag("noop_with_empty_axes") && axes.empty()) {
    axes.resize(layer.input(0).rank());
    std::iota(axes.begin(), axes.end(), 0);
  }
  return axes;
}

Value reduced(const LayerContext& layer, Reduction kind, Value x) {
  return reduce(kind, x, reduced_axes(layer), layer.flag("keepdims", true));
}

template <Reduction kind>
Value translate_reduce(const LayerContext& layer) {
  return reduced(layer, kind, layer.input(0));
}

Value sum_of_squares(const LayerContext& layer, Value x) {
  return reduced(layer, Reduction::sum, x * x);
}

/// What to subtract from x so that exp(x) can't overflow: the maximum, or 0 if that isn't finite.
Value shift_for(Value largest) {
  const Value is_finite =
      map(Scalar::less, {map(Scalar::abs, {largest}), scalar_like(largest, infinite_bound)});
  return ops::select(is_finite, largest, scalar_like(largest, 0));
}

/// log(sum(exp(x))), computed as max + log(sum(exp(x - max))).
Value translate_reduce_log_sum_exp(const LayerContext& layer) {
  const Value x = promoted_to_float(layer.input(0));
  const Value shift = shift_for(reduce(Reduction::max, x, reduced_axes(layer), true));
  const Value sum = reduced(layer, Reduction::sum, map(Scalar::exp, {x - shift}));
  return cast(map(Scalar::log, {sum}) + reshape(shift, sum.shape()), layer.input(0).dtype());
}

/// No single shift keeps every prefix from overflowing or underflowing, so CumSum can't be used.
/// This is a parallel prefix scan instead: each round combines elements twice as far apart, by
/// max(a, b) + log1p(exp(min(a, b) - max(a, b))).
Value translate_log_cum_sum_exp(const LayerContext& layer) {
  Value x = widened(layer.input(0));
  const int axis = normalise_axis(layer.integer("axis", 0), x.rank());
  const SymInt extent = x.dim(axis);
  for (int64_t span = 1; span < extent; span *= 2) {
    const Value earlier = slice(x, axis, {0, extent - span});
    const Value later = slice(x, axis, {span, extent - span});
    const Value larger = map(Scalar::max, {earlier, later});
    const Value gap = map(Scalar::min, {earlier, later}) - shift_for(larger);
    const Value sum = larger + map(Scalar::log1p, {map(Scalar::exp, {gap})});
    x = concat({slice(x, axis, {0, span}), sum}, axis);
  }
  return cast(x, layer.input(0).dtype());
}

template <Reduction kind>
Value translate_arg_reduce(const LayerContext& layer) {
  return arg_reduce(kind, layer.input(0), layer.integer("axis", 0), layer.flag("keepdims", true),
                    layer.flag("select_last_index"));
}

template <Reduction kind>
Value translate_cumulative(const LayerContext& layer) {
  Scan op;
  op.kind = kind;
  op.axis = normalise_axis(layer.input(1).integer(), layer.input(0).rank());
  op.exclusive = layer.flag("exclusive");
  op.reverse = layer.flag("reverse");
  return cast(layer.graph.apply(op, {widened(layer.input(0))}), layer.input(0).dtype());
}

}  // namespace

OperatorTable reduction_operators() {
  return {
      {"ArgMax", translate_arg_reduce<Reduction::arg_max>},
      {"ArgMin", translate_arg_reduce<Reduction::arg_min>},
      {"CumProd", translate_cumulative<Reduction::product>},
      {"CumSum", translate_cumulative<Reduction::sum>},
      {"LogCumSumExp", translate_log_cum_sum_exp},
      {"ReduceL1",
       [](const LayerContext& layer) {
         return reduced(layer, Reduction::sum, map(Scalar::abs, {layer.input(0)}));
       }},
      {"ReduceL2",
       [](const LayerContext& layer) {
         return cast(map(Scalar::sqrt, {sum_of_squares(layer, promoted_to_float(layer.input(0)))}),
                     layer.input(0).dtype());
       }},
      {"ReduceLogSum",
       [](const LayerContext& layer) {
         return cast(
             map(Scalar::log, {reduced(layer, Reduction::sum, promoted_to_float(layer.input(0)))}),
             layer.input(0).dtype());
       }},
      {"ReduceLogSumExp", translate_reduce_log_sum_exp},
      {"ReduceMax", translate_reduce<Reduction::max>},
      {"ReduceMean", translate_reduce<Reduction::mean>},
      {"ReduceMin", translate_reduce<Reduction::min>},
      {"ReduceProd", translate_reduce<Reduction::product>},
      {"ReduceSum", translate_reduce<Reduction::sum>},
      {"ReduceSumSquare",
       [](const LayerContext& layer) {
         return cast(sum_of_squares(layer, widened(layer.input(0))), layer.input(0).dtype());
       }},
  };
}

}  // namespace falconet::onnx
