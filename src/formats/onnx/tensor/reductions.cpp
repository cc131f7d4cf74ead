#include <limits>
#include <numeric>

#include "formats/onnx/operators.hpp"
#include "formats/onnx/precision.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

constexpr double infinite_bound = std::numeric_limits<double>::infinity();

std::vector<int64_t> reduced_axes(const Site& n) {
  std::vector<int64_t> axes = n.list(1, "axes");
  if (!n.flag("noop_with_empty_axes") && axes.empty()) {
    axes.resize(n[0].rank());
    std::iota(axes.begin(), axes.end(), 0);
  }
  return axes;
}

Value reduced(const Site& n, Reduction kind, Value x) {
  return reduce(kind, x, reduced_axes(n), n.flag("keepdims", true));
}

template <Reduction kind>
Value plain(const Site& n) {
  return reduced(n, kind, n[0]);
}

Value sum_of_squares(const Site& n, Value x) { return reduced(n, Reduction::sum, x * x); }

/// What to take from exponents so that none overflows: the largest, unless that isn't finite.
Value shift_for(Value largest) {
  const Value is_finite =
      map(Scalar::less, {map(Scalar::abs, {largest}), scalar_like(largest, infinite_bound)});
  return ops::select(is_finite, largest, scalar_like(largest, 0));
}

Value log_sum_exp(const Site& n) {
  const Value x = as_real(n[0]);
  const Value shift = shift_for(reduce(Reduction::max, x, reduced_axes(n), true));
  const Value sum = reduced(n, Reduction::sum, map(Scalar::exp, {x - shift}));
  return cast(map(Scalar::log, {sum}) + reshape(shift, sum.shape()), n[0].dtype());
}

/// No one shift suits every prefix, so this doubles the span of each partial result in turn.
Value running_log_sum_exp(const Site& n) {
  Value x = widened(n[0]);
  const int axis = normalise_axis(n.integer("axis", 0), x.rank());
  const int64_t extent = x.dim(axis);
  for (int64_t span = 1; span < extent; span *= 2) {
    const Value earlier = slice(x, axis, {0, extent - span});
    const Value later = slice(x, axis, {span, extent - span});
    const Value larger = map(Scalar::max, {earlier, later});
    const Value gap = map(Scalar::min, {earlier, later}) - shift_for(larger);
    const Value sum = larger + map(Scalar::log1p, {map(Scalar::exp, {gap})});
    x = concat({slice(x, axis, {0, span}), sum}, axis);
  }
  return cast(x, n[0].dtype());
}

template <Reduction kind>
Value position_of(const Site& n) {
  return arg_reduce(kind, n[0], n.integer("axis", 0), n.flag("keepdims", true),
                    n.flag("select_last_index"));
}

template <Reduction kind>
Value running(const Site& n) {
  Scan op;
  op.kind = kind;
  op.axis = normalise_axis(n[1].integer(), n[0].rank());
  op.exclusive = n.flag("exclusive");
  op.reverse = n.flag("reverse");
  return cast(n.graph.apply(op, {widened(n[0])}), n[0].dtype());
}

}  // namespace

Rules reduction_rules() {
  return {
      {"ArgMax", position_of<Reduction::arg_max>},
      {"ArgMin", position_of<Reduction::arg_min>},
      {"CumProd", running<Reduction::product>},
      {"CumSum", running<Reduction::sum>},
      {"LogCumSumExp", running_log_sum_exp},
      {"ReduceL1",
       [](const Site& n) { return reduced(n, Reduction::sum, map(Scalar::abs, {n[0]})); }},
      {"ReduceL2",
       [](const Site& n) {
         return cast(map(Scalar::sqrt, {sum_of_squares(n, as_real(n[0]))}), n[0].dtype());
       }},
      {"ReduceLogSum",
       [](const Site& n) {
         return cast(map(Scalar::log, {reduced(n, Reduction::sum, as_real(n[0]))}), n[0].dtype());
       }},
      {"ReduceLogSumExp", log_sum_exp},
      {"ReduceMax", plain<Reduction::max>},
      {"ReduceMean", plain<Reduction::mean>},
      {"ReduceMin", plain<Reduction::min>},
      {"ReduceProd", plain<Reduction::product>},
      {"ReduceSum", plain<Reduction::sum>},
      {"ReduceSumSquare",
       [](const Site& n) { return cast(sum_of_squares(n, widened(n[0])), n[0].dtype()); }},
  };
}

}  // namespace falconet::onnx
