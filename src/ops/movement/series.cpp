#include "ops/movement/series.hpp"
#include "ir/shape_tensor.hpp"
#include "ir/shape_trace.hpp"

#include <cmath>

#include "ir/carry.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"
#include "ops/reduction/selection.hpp"

namespace falconet::ops {
namespace {

/// The count is a function of the limit's bits, so a limit that follows an open dimension, as the
/// number of frames of synthesised speech does, needs no guard.
SymInt float_range_count(Value start, Value limit, Value delta, DType precision) {
  const auto steps_to = [first = start.real(), step = delta.real(), precision,
                         type = Type(limit.dtype(), {})](int64_t bits) {
    const auto rounded = [&](double x) {
      return precision == DType::float32 ? static_cast<float>(x) : x;
    };
    const double end = load_real(elements_of(type, {bits}).data(), type.dtype, 0);
    return std::max(std::ceil(rounded(rounded(end - first) / step)), 0.0);
  };
  const SymInt bits = limit.sym_bits();
  const double steps = steps_to(bits.hint());
  require(steps <= max_elements, "it would have {} elements", steps);
  return ShapeTrace::apply(
      text("range {} {} {} {}", start.real(), delta.real(), limit.dtype(), precision), {bits},
      static_cast<int64_t>(steps), [steps_to](std::span<const int64_t> operands) {
        const double count = steps_to(operands[0]);
        return count <= max_elements ? std::optional(static_cast<int64_t>(count)) : std::nullopt;
      });
}

SymInt range_count(Value start, Value limit, Value delta, DType precision) {
  require(delta.real() != 0, "its step is 0");
  if (is_integer(start.dtype()) && delta.integer() == 1) {
    // This is the usual range of positions, whose length keeps its formula.
    const SymInt first = start.sym_integer();
    const SymInt end = limit.sym_integer();
    if (first >= 0 && end <= max_elements) return end > first ? end - first : SymInt(0);
  }
  if (is_float(start.dtype())) return float_range_count(start, limit, delta, precision);

  // The distance between two int64 may not fit in one.
  const bool rises = delta.integer() > 0;
  const int64_t low = rises ? start.integer() : limit.integer();
  const int64_t high = rises ? limit.integer() : start.integer();
  const auto step = static_cast<uint64_t>(delta.integer());
  if (low >= high) return 0;
  const uint64_t distance = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  const uint64_t count = (distance - 1) / (rises ? step : -step) + 1;
  require(count <= max_elements, "it would have {} elements", count);
  return count;
}

Value sorting_order(Value x) { return top_k(x, x.dim(-1), -1, false)[1]; }

/// For each element of a matrix, the number of distinct smaller elements in its row.
Value dense_ranks(Value x) {
  const SymInt count = x.dim(1);
  const Values sorted = top_k(x, count, 1, false);
  const Value repeats = map(
      Scalar::equal, {slice(sorted[0], 1, {1, count - 1}), slice(sorted[0], 1, {0, count - 1})});
  const Value rises = pad(1.0 - cast(repeats, DType::int64), {0, 1}, {0, 0});
  Scan running_sum;
  running_sum.axis = 1;
  const Value ranks = x.graph().apply(running_sum, {rises});
  return scatter_elements(ranks, sorted[1], ranks, 1, Combine::replace);
}

/// The dense rank of each whole column, in lexicographic order. Each round halves the number of
/// rows, by combining the ranks in each pair of rows into one key.
Value column_ranks(Value x) {
  const SymInt count = x.dim(1);
  if (x.size() == 0) return filled(x.graph(), {DType::int64, {count}}, 0);
  Value ranks = dense_ranks(x.dtype() == DType::boolean ? cast(x, DType::uint8) : x);
  while (ranks.dim(0) > 1) {
    const Value pairs = reshape(pad(ranks, {0, 0}, {ranks.dim(0) % 2, 0}), {-1, 2, count});
    ranks = dense_ranks(take(pairs, 1, 0) * static_cast<double>(count) + take(pairs, 1, 1));
  }
  return reshape(ranks, {count});
}

}  // namespace

Value range(Value start, Value limit, Value delta, DType precision) {
  const SymInt count = range_count(start, limit, delta, precision);
  const Value first = widened(reshape(start, {}));
  const Value steps = iota(start.graph(), count, first.dtype());
  return cast(steps * widened(reshape(delta, {})) + first, start.dtype());
}

Value reverse_sequence(Value x, Value lengths, int64_t time_axis, int64_t batch_axis) {
  const int time = normalise_axis(time_axis, x.rank());
  const int batch = normalise_axis(batch_axis, x.rank());
  require(time != batch, "axis {} can't be both the time and the batch", time);
  lengths = reshape(cast(lengths, DType::int64), {x.dim(batch), 1});
  const Value steps = iota(x.graph(), x.dim(time), DType::int64, 1, 2);
  const Value sources = select(map(Scalar::less, {steps, lengths}), lengths - 1.0 - steps, steps);
  return move_axis(gather(move_axis(x, batch, 0), sources, time < batch ? time + 1 : time, 1), 0,
                   batch);
}

Value multinomial(Value logits, int64_t samples, std::optional<uint64_t> seed, DType dtype) {
  require(logits.rank() == 2 && logits.dim(1) > 0, "its input must be [batch, classes]");
  Graph& graph = logits.graph();
  const SymInt classes = logits.dim(1);
  Scan running_sum;
  running_sum.axis = 1;
  const Value sums =
      unsqueeze(graph.apply(running_sum, {softmax(cast(logits, DType::float32), 1)}), {1});
  Random uniform;
  uniform.shape = {logits.dim(0), samples, 1};
  uniform.seed = seed;
  // The sampled class is the number of cumulative probabilities that a uniform draw reaches.
  const Value draws = graph.apply(std::move(uniform), {}) * slice(sums, 2, {classes - 1, 1});
  const Value passed = map(Scalar::less_equal, {slice(sums, 2, {0, classes - 1}), draws});
  return reduce(Reduction::sum, cast(passed, dtype), {2}, false);
}

Unique unique(Value x, int64_t axis, bool sorted) {
  Graph& graph = x.graph();
  const SymInt count = x.dim(axis);
  const Value positions = iota(graph, count, DType::int64);
  if (count == 0) return {x, positions, positions, positions};

  Value inverse = column_ranks(reshape(move_axis(raw(x), axis, -1), {x.size() / count, count}));
  inverse = carried(inverse);
  const Type per_kind(DType::int64, {reduce(Reduction::max, inverse, {0}, false).integer() + 1});
  Value firsts = scatter_elements(filled(graph, per_kind, static_cast<double>(count)), inverse,
                                  positions, 0, Combine::min);
  if (!sorted) {
    const Value order = sorting_order(firsts);
    firsts = gather(firsts, order, 0);
    inverse = gather(sorting_order(order), inverse, 0);
  }
  const Value counts = scatter_elements(filled(graph, per_kind, 0), inverse,
                                        filled(graph, positions.type(), 1), 0, Combine::add);
  return {gather(x, firsts, axis), firsts, counts, inverse};
}

}  // namespace falconet::ops
