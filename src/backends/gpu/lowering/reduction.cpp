// Lowers Reduce, Softmax and Normalise. Their kernels share row_reduction.cl.

#include "ops/reduction/reduction.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/gpu/lowering/supported_ops.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/reduction/normalisation.hpp"

namespace falconet::gpu {
namespace {

using ops::Reduction;

/// A tensor seen as [outer, extent, inner], whose middle axis is reduced. A row is the `extent`
/// elements that have the same outer and inner positions.
struct ReductionShape {
  int64_t outer;
  int64_t extent;
  int64_t inner;
};

/// Splits a reduction into one for each group of adjacent axes, innermost first. Each has the shape
/// that the ones before it leave.
std::vector<ReductionShape> split_reduction(Shape shape, const std::vector<int>& axes) {
  const auto is_reduced = [&](int axis) {
    return shape[axis] == 1 || std::ranges::binary_search(axes, axis);
  };
  const auto rank = static_cast<int>(shape.size());
  std::vector<ReductionShape> reductions;
  for (int end = rank, begin = end; end > 0; end = begin - 1) {
    for (begin = end; begin > 0 && is_reduced(begin - 1);) --begin;
    const int64_t extent = element_count(shape, begin, end);
    if (extent > 1)
      reductions.push_back(
          {element_count(shape, 0, begin), extent, element_count(shape, end, rank)});
    std::fill(shape.begin() + begin, shape.begin() + end, 1);
  }
  if (reductions.empty()) reductions.push_back({element_count(shape), 1, 1});
  return reductions;
}

/// Decides how many threads share each of `rows` rows of `length` elements, and sets the parameters
/// of row_reduction.cl to match. `subgroup_size` is 0 if subgroups are not to be used.
std::vector<Variant> assign_rows_to_threads(Dispatch& dispatch, const ReductionShape& shape,
                                            int64_t rows, int64_t length, int subgroup_size,
                                            const DispatchBuilder& builder) {
  int threads = builder.group_size();
  // If inner > 1, adjacent rows are adjacent in memory, so giving them to adjacent threads
  // coalesces the loads. That leaves fewer threads for each row, which a very long row can't
  // afford.
  const int64_t side_by_side =
      length > max_loop_iterations / 4 ? 1 : std::min<int64_t>(shape.inner, 32);
  const auto max_slices =
      std::max<int64_t>(threads / static_cast<int64_t>(std::bit_floor<uint64_t>(side_by_side)), 1);
  const auto slices =
      std::min(max_slices, static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(length, 4))));
  // A row that fills a subgroup gets a work-group to itself. Going no lower than 32 threads keeps
  // the number of programs down.
  if (subgroup_size > 1 && shape.inner == 1 && slices >= std::max(subgroup_size, 32)) {
    threads = static_cast<int>(slices);
    dispatch.define("SUBGROUPS", 1);
  }
  dispatch.set("rows", rows);
  dispatch.set("extent", shape.extent);
  dispatch.set("inner", shape.inner);
  dispatch.set("slices", slices);
  dispatch.set("slice_step", shape.inner == 1 ? 1 : threads / slices);
  dispatch.set("row_step", shape.inner == 1 ? slices : 1);
  return {{"", [=](Dispatch& it) { it.launch(ceil_div(rows, threads / slices), threads); }}};
}

bool is_arg_reduction(Reduction kind) {
  return kind == Reduction::arg_min || kind == Reduction::arg_max;
}
bool is_sum_or_mean(Reduction kind) { return kind == Reduction::sum || kind == Reduction::mean; }

/// Defines the operation and its identity for reduce_combine.cl.
void describe_operation(Dispatch& dispatch, const ops::Reduce& op, DType dtype) {
  const bool integers = !is_float(dtype);
  const bool largest = op.kind == Reduction::max || op.kind == Reduction::arg_max;
  dispatch.define("INTEGERS", integers);
  dispatch.define("LARGEST", largest);
  dispatch.define("ARG_REDUCTION", is_arg_reduction(op.kind));
  dispatch.set("last_of_ties", op.last_of_ties);
  const bool multiplies = op.kind == Reduction::product;
  dispatch.define("COMBINE(a, b)", is_sum_or_mean(op.kind)
                                       ? (integers ? "int_add(a, b)" : "(a + b)")
                                   : multiplies ? (integers ? "int_mul(a, b)" : "(a * b)")
                                                : "(beats(b, a) ? b : a)");
  dispatch.define("COMBINE_SUBGROUP", is_sum_or_mean(op.kind) ? "subgroupAdd"
                                      : multiplies            ? "subgroupMul"
                                      : largest               ? "subgroup_max"
                                                              : "subgroup_min");
  const double extreme = integers  ? (largest ? INT32_MIN : INT32_MAX)
                         : largest ? -HUGE_VAL
                                   : HUGE_VAL;
  const double identity = is_sum_or_mean(op.kind) ? 0 : multiplies ? 1 : extreme;
  if (integers) return dispatch.set("identity", static_cast<int64_t>(identity));
  dispatch.set_float("identity", static_cast<float>(identity));
}

/// Tells the kernel how a total becomes a result: it is divided by `count`, and requantised if
/// there is a `quantised_result`. `count` is 1 except in the last pass of a mean.
void describe_result(Dispatch& dispatch, const Type& x, const Type* quantised_result,
                     int64_t count) {
  dispatch.set("divisor",
               is_float(x.dtype) ? std::bit_cast<int32_t>(static_cast<float>(count)) : count);
  if (quantised_result == nullptr) return;
  dispatch.define("QUANTISES", 1);
  set_result_range(dispatch, *quantised_result);
  dispatch.set_float("multiplier", ops::sum_multiplier(x.scale() / static_cast<double>(count),
                                                       quantised_result->scale()));
}

std::vector<int> axes_of(const Node& node) {
  const auto* softmax = node.as<ops::Softmax>();
  return softmax != nullptr ? std::vector{softmax->axis} : node.as<ops::Normalise>()->axes;
}

}  // namespace

Refusal refuse_reduce(const Node& node, const driver::Limits& limits) {
  const auto& op = *node.as<ops::Reduce>();
  const Type& x = node.inputs[0].type();
  const Type& result = node.outputs[0].type();
  if (is_fp32_or_fp16(x.dtype) || is_small_integer(x.dtype) || x.dtype == DType::int32) {
    const int64_t count = x.size() / result.size();
    const bool is_exact_sum =
        op.kind == Reduction::mean || (op.kind == Reduction::sum && x.is_quantised());
    if (is_exact_sum && !is_float(x.dtype) &&
        (!is_small_integer(x.dtype) || !is_small_integer(result.dtype) ||
         count << 8 * size_of(x.dtype) > INT32_MAX)) {
      return "its sums could pass 32 bits";
    }
    if (is_arg_reduction(op.kind) && count > max_loop_iterations * std::min(limits.threads, 64))
      return "the axis is too long";
    // A partial total has 32 bits, and each pass at least halves the number of elements.
    if (static_cast<size_t>(x.size()) * 2 > limits.buffer_size)
      return "its totals are beyond the buffer limit";
    return std::nullopt;
  }
  return text("it can't reduce {}", x.dtype);
}

void lower_reduce(const Node& node, DispatchBuilder& builder) {
  const auto& op = *node.as<ops::Reduce>();
  const Type& x = node.inputs[0].type();
  const Type& result = node.outputs[0].type();
  const bool requantises = is_sum_or_mean(op.kind) && x.is_quantised();
  std::vector<ReductionShape> reductions = split_reduction(x.shape, op.axes);
  Value from = node.inputs[0];
  for (size_t current = 0; current < reductions.size();) {
    ReductionShape& shape = reductions[current];
    // A long row is cut into chunks, so that many work-groups can share it. The next pass then
    // reduces the chunks' totals.
    constexpr int64_t chunk_size = 4096;
    const int64_t chunks = is_arg_reduction(op.kind) ? 1 : ceil_div(shape.extent, chunk_size);
    const bool is_last = chunks == 1 && current + 1 == reductions.size();
    const int64_t count = shape.outer * chunks * shape.inner;

    Dispatch dispatch(text("reduce {}", from.dtype()),
                      {"reduce_combine", "row_reduction", "reduce"}, node.origins);
    dispatch.read("x", from);
    describe_operation(dispatch, op, x.dtype);
    dispatch.set("x_zero_point", requantises && from == node.inputs[0] ? x.zero_point() : 0);
    dispatch.set("chunks", chunks);
    dispatch.set("chunk_size", ceil_div(shape.extent, chunks));
    describe_result(dispatch, x, is_last && requantises ? &result : nullptr,
                    is_last && op.kind == Reduction::mean ? x.size() / result.size() : SymInt(1));
    const auto variants = assign_rows_to_threads(
        dispatch, shape, count, ceil_div(shape.extent, chunks),
        is_arg_reduction(op.kind) ? 0 : builder.limits.subgroup_size, builder);
    if (is_last) return builder.add_with_maps(std::move(dispatch), node, variants);
    from = builder.context.graph.temporary(
        {is_float(x.dtype) ? DType::float32 : DType::int32, {count}});
    builder.add(std::move(dispatch), from, variants);
    shape.extent = chunks;
    if (chunks == 1) ++current;
  }
}

Refusal refuse_normalise(const Node& node, const driver::Limits& limits) {
  const Type& x = node.inputs[0].type();
  if (!is_fp32_or_fp16(x.dtype) &&
      !(is_8_bit(x.dtype) && is_small_integer(node.outputs[0].dtype()))) {
    return text("it can't normalise {}", x.dtype);
  }
  const std::vector<ReductionShape> reductions = split_reduction(x.shape, axes_of(node));
  if (reductions.size() > 1) return "the axes aren't neighbours";
  if (reductions[0].extent > max_loop_iterations * std::min(limits.threads, 32))
    return "the axis is too long";
  return std::nullopt;
}

void lower_normalise(const Node& node, DispatchBuilder& builder) {
  const Type& x = node.inputs[0].type();
  const Type& result = node.outputs[0].type();
  const auto* softmax = node.as<ops::Softmax>();
  Dispatch dispatch(text("{} {}", softmax != nullptr ? "softmax" : "normalise", x.dtype),
                    {"normalise_combine", "row_reduction", "normalise"}, node.origins);
  dispatch.read("x", node.inputs[0]);
  dispatch.define("SOFTMAX", softmax != nullptr);
  dispatch.define("INTEGERS", !is_float(x.dtype));
  if (softmax == nullptr) {
    dispatch.set_float("epsilon", node.as<ops::Normalise>()->epsilon);
    dispatch.set("centred", node.as<ops::Normalise>()->centred);
  } else if (is_float(x.dtype)) {
    dispatch.set_float("beta", softmax->beta);
  } else {
    builder.add_table(dispatch, ops::softmax_table(x.scale(), softmax->beta));
    dispatch.set_float("multiplier", 1 / result.scale() * 0x1p-62F);
    set_result_range(dispatch, result);
  }
  const ReductionShape shape = split_reduction(x.shape, axes_of(node)).front();
  const auto variants = assign_rows_to_threads(dispatch, shape, shape.outer * shape.inner,
                                               shape.extent, builder.limits.subgroup_size, builder);
  builder.add_with_maps(std::move(dispatch), node, variants);
}

}  // namespace falconet::gpu
