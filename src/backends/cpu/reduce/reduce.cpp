// Lowers Reduce, with one step for each group of adjacent reduced axes.

#include <algorithm>

#include "backends/cpu/lowerings.hpp"
#include "backends/cpu/parallel_step.hpp"
#include "backends/cpu/reduce/reduce_kernels.hpp"
#include "ops/elementwise/quantise.hpp"

namespace falconet::cpu {
namespace {

using ops::Reduction;

bool is_sum(Reduction kind) { return kind == Reduction::sum || kind == Reduction::mean; }
bool is_arg(Reduction kind) { return kind == Reduction::arg_min || kind == Reduction::arg_max; }

bool has_simd_reduction(const ops::Reduce& op, const Type& x, const Type& result,
                        size_t step_count) {
  if (!fits_lanes(x.dtype) || x.size() == 0 || op.kind == Reduction::product) return false;
  const int64_t count = x.size() / result.size();
  if (is_arg(op.kind)) return !op.last_of_ties && count < INT32_MAX / 2;
  // A quantised sum that took several steps would round more than once.
  return !is_sum(op.kind) ||
         (sums_in_lanes(x, count, result) && (step_count == 1 || !x.is_quantised()));
}

void add_reduce_step(const Node& node, StepBuilder& builder, const AxisView& shape, Value x,
                     Value result) {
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
      kernels<ReduceKernels>(builder.target.isa).choose(kind, x.dtype(), shape.inner == 1);
  const int64_t units = shape.outer * ceil_div(shape.inner, tuning::reduce_strip_columns);
  const Workload load{units, time_for(shape.size(), tuning::reduce_element_ns) +
                                 time_for(units, tuning::reduce_strip_ns)};
  Step& step = add_parallel_step(
      builder, node, "reduce", load, [=](const Buffers& buffers, IndexRange share) {
        reduce(job, buffers.inputs[0], buffers.outputs[0], share.begin, share.end);
      });
  step.inputs = {x};
  step.outputs = {result};
}

}  // namespace

void lower_reduce(const Node& node, StepBuilder& builder) {
  const auto& op = *node.as<ops::Reduce>();
  Value x = node.inputs[0];
  const auto groups = adjacent_axis_groups(op.axes, x.shape());
  if (!has_simd_reduction(op, x.type(), node.outputs[0].type(), groups.size())) {
    return lower_to_reference(node, builder);
  }
  // The outermost axes go first, since columns reduce faster than short rows do.
  for (const auto& group : groups) {
    Type reduced = x.type();
    std::fill(reduced.shape.begin() + group.first, reduced.shape.begin() + group.second, 1);
    const Value result =
        &group == &groups.back() ? node.outputs[0] : builder.context.graph.temporary(reduced);
    add_reduce_step(node, builder, AxisView(x.shape(), group.first, group.second), x, result);
    x = result;
  }
}

}  // namespace falconet::cpu
