// Reduce and Pool.

#include <algorithm>

#include "backends/cpu/reduction_kernels.hpp"
#include "backends/cpu/secondary.hpp"
#include "backends/cpu/split.hpp"
#include "ops/elementwise/quantise.hpp"

namespace falconet::cpu {
namespace {

using ops::Reduction;

/// Whether lanes can hold a sum of `count` elements, and store it as `result`.
bool sums_in_lanes(const ElementType& x, int64_t count, const ElementType& result) {
  if (x.dtype == DType::float32) return true;
  return x.is_quantised() && fits_lanes(x.dtype) && fits_lanes(result.dtype) &&
         count <= INT32_MAX / (highest_of(x.dtype) - lowest_of(x.dtype));
}

bool is_sum(Reduction kind) { return kind == Reduction::sum || kind == Reduction::mean; }
bool is_arg(Reduction kind) { return kind == Reduction::arg_min || kind == Reduction::arg_max; }

bool has_vector_form(const ops::Reduce& op, const Type& x, const Type& result, size_t stages) {
  if (!fits_lanes(x.dtype) || x.size() == 0 || op.kind == Reduction::product) return false;
  const int64_t count = x.size() / result.size();
  if (is_arg(op.kind)) return !op.last_of_ties && count < INT32_MAX / 2;
  // A quantised sum in stages would round more than once.
  return !is_sum(op.kind) ||
         (sums_in_lanes(x, count, result) && (stages == 1 || !x.is_quantised()));
}

void add_stage(const Node& node, Lowering& lowering, const Along& shape, Value x, Value result) {
  const Reduction kind = node.as<ops::Reduce>()->kind;
  ReduceJob job{shape,
                ResultFormat(is_sum(kind) ? result.type().element() : ElementType{x.dtype()})};
  job.largest = kind == Reduction::arg_max;
  if (is_sum(kind)) {
    const double divisor = kind == Reduction::mean ? static_cast<double>(shape.extent) : 1;
    job.offset = static_cast<int32_t>(-shape.extent * x.type().zero_point());
    job.multiplier = ops::sum_multiplier(x.type().scale() / divisor, result.type().scale());
  }
  const ReduceFunction reduce =
      kernels<ReduceKernels>(lowering.target.isa).choose(kind, x.dtype(), shape.inner == 1);
  const int64_t units = shape.outer * ceil_div(shape.inner, reduce_strip);
  const Workload load{units, time_for(shape.size(), 0.08) + time_for(units, 3)};
  Step& step =
      add_split_step(lowering, node, "reduce", load, [=](const Buffers& buffers, Span share) {
        reduce(job, buffers.inputs[0], buffers.outputs[0], share.begin, share.end);
      });
  step.inputs = {x};
  step.outputs = {result};
}

}  // namespace

void lower_reduce(const Node& node, Lowering& lowering) {
  const auto& op = *node.as<ops::Reduce>();
  Value x = node.inputs[0];
  const auto runs = adjacent_runs(op.axes, x.shape());
  if (!has_vector_form(op, x.type(), node.outputs[0].type(), runs.size())) {
    return lower_scalar(node, lowering);
  }
  // Outermost first, since columns reduce faster than short rows do.
  for (const auto& run : runs) {
    Type reduced = x.type();
    std::fill(reduced.shape.begin() + run.first, reduced.shape.begin() + run.second, 1);
    const Value result =
        &run == &runs.back() ? node.outputs[0] : lowering.context.graph.temporary(reduced);
    add_stage(node, lowering, Along(x.shape(), run.first, run.second), x, result);
    x = result;
  }
}

void lower_pool(const Node& node, Lowering& lowering) {
  const auto& op = *node.as<ops::Pool>();
  const Type& x = node.inputs[0].type();
  const Type& result = node.outputs[0].type();
  int64_t taps = 1;
  for (size_t axis = 0; axis < op.window.size(); ++axis)
    taps *= std::min(op.window[axis].size, x.shape[axis + 1]);
  const bool averages = op.kind == ops::Pooling::average;
  if (!fits_lanes(x.dtype) || op.kind == ops::Pooling::arg_max ||
      (averages && !sums_in_lanes(x, taps, result))) {
    return lower_scalar(node, lowering);
  }
  const int64_t channels = x.shape.back();
  PoolJob job{window_taps(op.window, x.shape, result.shape),
              counted_taps(op, x.shape, result.shape),
              channels,
              x.size(),
              x,
              result.scale(),
              ResultFormat(result)};
  const int64_t pixels = result.size() / channels;
  const int64_t vectors = pixels * ceil_div(channels, lowering.target.lanes());
  const Workload load{pixels, time_for(vectors, 1.5 + time_for(taps, 0.7)), taps * sizeof(int64_t),
                      table_bytes_of(job.taps, job.counted)};
  add_split_step(lowering, node, averages ? "average pool" : "max pool", load,
                 [pool = kernels<PoolKernels>(lowering.target.isa).choose(op.kind, x.dtype),
                  job = std::move(job)](const Buffers& buffers, Span share) {
                   pool(job, buffers.inputs[0], buffers.outputs[0], share.begin, share.end,
                        reinterpret_cast<int64_t*>(buffers.scratch));
                 });
}

}  // namespace falconet::cpu
