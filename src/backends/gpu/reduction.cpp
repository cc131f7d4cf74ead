// Reduce, Softmax and Normalise, each along the lines of an array seen as [outer, extent, inner].

#include "ops/reduction/reduction.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/gpu/layers.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/reduction/normalisation.hpp"

namespace falconet::gpu {
namespace {

using ops::Reduction;

struct Lines {
  int64_t outer;
  int64_t extent;
  int64_t inner;
};

/// One for each run of neighbouring axes, innermost first, with the runs before it reduced to 1.
std::vector<Lines> runs_of(Shape shape, const std::vector<int>& axes) {
  const auto is_reduced = [&](int axis) {
    return shape[axis] == 1 || std::ranges::binary_search(axes, axis);
  };
  const auto rank = static_cast<int>(shape.size());
  std::vector<Lines> runs;
  for (int end = rank, begin = end; end > 0; end = begin - 1) {
    for (begin = end; begin > 0 && is_reduced(begin - 1);) --begin;
    const int64_t extent = element_count(shape, begin, end);
    if (extent > 1)
      runs.push_back({element_count(shape, 0, begin), extent, element_count(shape, end, rank)});
    std::fill(shape.begin() + begin, shape.begin() + end, 1);
  }
  if (runs.empty()) runs.push_back({element_count(shape), 1, 1});
  return runs;
}

/// Shares lines of `length` elements among the threads of lines.cl.
std::vector<Variant> share_lines(Dispatch& dispatch, const Lines& shape, int64_t lines,
                                 int64_t length, const Lowering& lowering) {
  const int threads = lowering.group_size();
  // Lines that lie side by side are read best by neighbouring threads, unless they are too long.
  const int64_t side_by_side = length > max_turns / 4 ? 1 : std::min<int64_t>(shape.inner, 32);
  const auto most =
      std::max<int64_t>(threads / static_cast<int64_t>(std::bit_floor<uint64_t>(side_by_side)), 1);
  const auto slices =
      std::min(most, static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(length, 4))));
  dispatch.set("lines", lines);
  dispatch.set("extent", shape.extent);
  dispatch.set("inner", shape.inner);
  dispatch.set("slices", slices);
  dispatch.set("slice_step", shape.inner == 1 ? 1 : threads / slices);
  dispatch.set("line_step", shape.inner == 1 ? slices : 1);
  return {{"", [=](Dispatch& it) { it.launch(ceil_div(lines, threads / slices), threads); }}};
}

bool gives_positions(Reduction kind) {
  return kind == Reduction::arg_min || kind == Reduction::arg_max;
}
bool adds(Reduction kind) { return kind == Reduction::sum || kind == Reduction::mean; }

void describe_operation(Dispatch& dispatch, const ops::Reduce& op, DType dtype) {
  const bool integers = !is_float(dtype);
  const bool largest = op.kind == Reduction::max || op.kind == Reduction::arg_max;
  dispatch.define("INTEGERS", integers);
  dispatch.define("LARGEST", largest);
  dispatch.define("POSITIONS", gives_positions(op.kind));
  dispatch.set("last_of_ties", op.last_of_ties);
  const bool multiplies = op.kind == Reduction::product;
  dispatch.define("JOIN(a, b)", adds(op.kind) ? (integers ? "int_add(a, b)" : "(a + b)")
                                : multiplies  ? (integers ? "int_mul(a, b)" : "(a * b)")
                                              : "(beats(b, a) ? b : a)");
  const double extreme = integers  ? (largest ? INT32_MIN : INT32_MAX)
                         : largest ? -HUGE_VAL
                                   : HUGE_VAL;
  const double identity = adds(op.kind) ? 0 : multiplies ? 1 : extreme;
  if (integers) return dispatch.set("identity", static_cast<int64_t>(identity));
  dispatch.set_float("identity", static_cast<float>(identity));
}

/// What the last pass does with its totals. `count` is 1 for the other passes.
void describe_ending(Dispatch& dispatch, const Type& x, const Type* quantised_result,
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
  if (is_real(x.dtype) || is_narrow(x.dtype) || x.dtype == DType::int32) {
    const int64_t count = x.size() / result.size();
    const bool is_exact_sum =
        op.kind == Reduction::mean || (op.kind == Reduction::sum && x.is_quantised());
    if (is_exact_sum && !is_float(x.dtype) &&
        (!is_narrow(x.dtype) || !is_narrow(result.dtype) ||
         count << 8 * size_of(x.dtype) > INT32_MAX)) {
      return "its sums could pass 32 bits";
    }
    if (gives_positions(op.kind) && count > max_turns * std::min(limits.threads, 64))
      return "the axis is too long";
    // Partial totals have 32 bits, and a pass at least halves their count.
    if (static_cast<size_t>(x.size()) * 2 > limits.buffer_size)
      return "its totals are beyond the buffer limit";
    return std::nullopt;
  }
  return text("it can't reduce {}", x.dtype);
}

void lower_reduce(const Node& node, Lowering& lowering) {
  const auto& op = *node.as<ops::Reduce>();
  const Type& x = node.inputs[0].type();
  const Type& result = node.outputs[0].type();
  const bool requantises = adds(op.kind) && x.is_quantised();
  std::vector<Lines> runs = runs_of(x.shape, op.axes);
  Value from = node.inputs[0];
  for (size_t run = 0; run < runs.size();) {
    Lines& lines = runs[run];
    // A long line is cut up, so that many groups can work on it.
    constexpr int64_t chunk_size = 4096;
    const int64_t chunks = gives_positions(op.kind) ? 1 : ceil_div(lines.extent, chunk_size);
    const bool is_last = chunks == 1 && run + 1 == runs.size();
    const int64_t count = lines.outer * chunks * lines.inner;

    Dispatch dispatch(text("reduce {}", from.dtype()), {"reduce_total", "lines", "reduce"},
                      node.origins);
    dispatch.read("x", from);
    describe_operation(dispatch, op, x.dtype);
    dispatch.set("x_zero_point", requantises && from == node.inputs[0] ? x.zero_point() : 0);
    dispatch.set("chunks", chunks);
    dispatch.set("chunk_size", ceil_div(lines.extent, chunks));
    describe_ending(dispatch, x, is_last && requantises ? &result : nullptr,
                    is_last && op.kind == Reduction::mean ? x.size() / result.size() : 1);
    const auto variants =
        share_lines(dispatch, lines, count, ceil_div(lines.extent, chunks), lowering);
    if (is_last) return lowering.add_with_maps(std::move(dispatch), node, variants);
    from = lowering.context.graph.temporary(
        {is_float(x.dtype) ? DType::float32 : DType::int32, {count}});
    lowering.add(std::move(dispatch), from, variants);
    lines.extent = chunks;
    if (chunks == 1) ++run;
  }
}

Refusal refuse_normalise(const Node& node, const driver::Limits& limits) {
  const Type& x = node.inputs[0].type();
  if (!is_real(x.dtype) && !(is_8_bit(x.dtype) && is_narrow(node.outputs[0].dtype()))) {
    return text("it can't normalise {}", x.dtype);
  }
  const std::vector<Lines> runs = runs_of(x.shape, axes_of(node));
  if (runs.size() > 1) return "the axes aren't neighbours";
  if (runs[0].extent > max_turns * std::min(limits.threads, 32)) return "the axis is too long";
  return std::nullopt;
}

void lower_normalise(const Node& node, Lowering& lowering) {
  const Type& x = node.inputs[0].type();
  const Type& result = node.outputs[0].type();
  const auto* softmax = node.as<ops::Softmax>();
  Dispatch dispatch(text("{} {}", softmax != nullptr ? "softmax" : "normalise", x.dtype),
                    {"normalise_total", "lines", "normalise"}, node.origins);
  dispatch.read("x", node.inputs[0]);
  dispatch.define("SOFTMAX", softmax != nullptr);
  dispatch.define("INTEGERS", !is_float(x.dtype));
  if (softmax == nullptr) {
    dispatch.set_float("epsilon", node.as<ops::Normalise>()->epsilon);
    dispatch.set("centred", node.as<ops::Normalise>()->centred);
  } else if (is_float(x.dtype)) {
    dispatch.set_float("beta", softmax->beta);
  } else {
    lowering.add_table(dispatch, ops::softmax_table(x.scale(), softmax->beta));
    dispatch.set_float("multiplier", 1 / result.scale() * 0x1p-62F);
    set_result_range(dispatch, result);
  }
  const Lines lines = runs_of(x.shape, axes_of(node)).front();
  const auto variants =
      share_lines(dispatch, lines, lines.outer * lines.inner, lines.extent, lowering);
  lowering.add_with_maps(std::move(dispatch), node, variants);
}

}  // namespace falconet::gpu
