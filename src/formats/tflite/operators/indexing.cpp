// Operators that move elements by indices that come from data: gathers, scatters, embedding
// lookups, segment reductions, DYNAMIC_UPDATE_SLICE, REVERSE_SEQUENCE, WHERE and UNIQUE.

#include "ops/movement/indexing.hpp"

#include <array>
#include <cmath>
#include <limits>

#include "formats/tflite/operator.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/movement.hpp"
#include "ops/movement/series.hpp"
#include "ops/reduction/reduction.hpp"
#include "ops/reduction/selection.hpp"

namespace falconet::tflite {
namespace {

using namespace ops;

/// Options: axis, batch_dims.
LayerTranslation parse_gather(const Layer& layer) {
  return [axis = layer.options.integer(0), batch = layer.options.integer(1)](const Inputs& in) {
    return gather(in[0], in[1], axis, batch);
  };
}

Value translate_gather_nd(const Inputs& in) { return gather_nd(in[0], in[1]); }

LayerTranslation parse_embedding_lookup(const Layer& layer) {
  return [dtype = layer.output().dtype](const Inputs& in) {
    const Value table = weights_for(dtype, in[1]);
    // A backend then reads the rows as they are stored, even in 4 bits.
    const bool is_compact = is_float(dtype) && table.is_constant() && !in[0].is_constant();
    return gather(is_compact ? dequantise(table) : table, in[0], 0);
  };
}

/// A vector that broadcasts along the first axis of a tensor of that rank.
Value as_column(Value x, int rank) {
  SymShape shape(std::max(rank, 1), 1);
  shape[0] = x.size();
  return reshape(x, std::move(shape));
}

/// Inputs: the wanted keys, the table's keys and its rows. Outputs: the rows, which are zeros for a
/// key that is missing, and whether each was found.
Values translate_hashtable_lookup(const Inputs& in) {
  require_rank(in[1], 1, "keys");
  const Value matches = map(Scalar::equal, {as_column(raw(in[0]), 2), raw(in[1])});
  const Value found = reduce(Reduction::max, matches, {1}, false);
  const Value rows = gather(raw(in[2]), arg_reduce(Reduction::arg_max, matches, 1, false), 0);
  return {ops::select(as_column(found, rows.rank()), rows, scalar_like(rows, 0)), found};
}

/// Adds each update to a tensor of zeros.
Value summed_into(SymShape shape, Value indices, Value updates) {
  const Value zeros = filled(updates.graph(), {updates.dtype(), std::move(shape)}, 0);
  return scatter_nd(zeros, indices, updates, Combine::add);
}

Value translate_scatter_nd(const Inputs& in) { return summed_into(in[2].integers(), in[0], in[1]); }

/// `leading`, followed by x's extents from `axis` on.
SymShape followed_by(SymShape leading, Value x, int axis) {
  require(axis <= x.rank(), "{} needs at least {} axes", x.type(), axis);
  leading.insert(leading.end(), x.shape().begin() + axis, x.shape().end());
  return leading;
}

/// The inputs are a sparse tensor of row numbers (as its values, coordinates and shape), a weight
/// for each, and the table. The weighted rows are combined along the sparse tensor's last axis.
/// Options: combiner.
LayerTranslation parse_embedding_lookup_sparse(const Layer& layer) {
  enum Combiner : uint8_t { sum, mean, root_of_squares };
  const int combiner = layer.options.code(0);
  if (combiner > root_of_squares) unsupported("its combiner, number {}, is unknown", combiner);
  return [=](const Inputs& in) {
    require_rank(in[1], 2, "indices");
    SymShape bags = integers_of(in[2], in[1].dim(1), "dense shape");
    const Value places = slice(in[1], 1, {0, std::ssize(bags) - 1});
    bags.pop_back();
    const Value rows = real_values(gather(in[4], in[0], 0));
    const Value weights = as_column(in[3], rows.rank());
    const auto total = [&](Value terms) {
      return summed_into(followed_by(bags, terms, 1), places, terms);
    };
    const Value sums = total(rows * weights);
    if (combiner == sum) return sums;
    const Value divisors =
        combiner == mean ? total(weights) : map(Scalar::sqrt, {total(weights * weights)});
    const Value is_used = cast(total(filled(in.graph(), weights.type(), 1)), DType::boolean);
    return ops::select(is_used, sums / divisors, sums);
  };
}

/// Inputs: indices of rank 0 to 2, the shape, one value or one for each index, and the default.
Value densified(const Inputs& in) {
  const Value indices = in[0].rank() == 2 ? in[0] : as_column(in[0], 2);
  const Value background = broadcast(reshape(in[3], {}), in[1].integers());
  return scatter_nd(background, indices, broadcast(in[2], {indices.dim(0)}), Combine::replace);
}

LayerTranslation parse_sparse_to_dense(const Layer& layer) {
  layer.options.ignore({0});  // validate_indices asks only for a check of their order.
  return densified;
}

/// The segment ids are sorted, so the last one tells how many segments there are.
Value translate_segment_sum(const Inputs& in) {
  require_rank(in[1], 1, "segment numbers");
  const int64_t count = in[1].size() == 0 ? 0 : checked_add(take(in[1], 0, -1).integer(), 1);
  return summed_into(followed_by({count}, in[0], 1), as_column(in[1], 2), real_values(in[0]));
}

/// The result for an empty segment. For an integer type, storing it saturates it to that type's
/// limit.
double identity_of(Combine combine, DType dtype) {
  const double largest = dtype == DType::float64 ? std::numeric_limits<double>::max()
                                                 : std::numeric_limits<float>::max();
  if (combine == Combine::min) return largest;
  if (combine == Combine::max) return -largest;
  return combine == Combine::mul ? 1 : 0;
}

/// Elements with a negative segment number go to an extra first row, which is dropped.
template <Combine combine>
Value unsorted_segments(const Inputs& in) {
  const Value x = real_values(in[0]);
  const int64_t count = in[2].integer();
  const Type rows(x.dtype(), followed_by({checked_add(count, 1)}, x, in[1].rank()));
  const Value numbers = clamp(cast(raw(in[1]), DType::int64) + 1.0, 0, HUGE_VAL);
  const Value initial = filled(in.graph(), rows, identity_of(combine, x.dtype()));
  return slice(scatter_nd(initial, unsqueeze(numbers, {-1}), x, combine), 0, {1, count});
}

/// The inputs are x, the update and its start along each axis. The starts are clamped so that the
/// update fits. They aren't read while planning, since a KV cache is written at another place in
/// each run. Trailing axes that the update covers whole are scattered as rows.
Value translate_dynamic_update_slice(const Inputs& in) {
  const Value x = in[0];
  const Value update = in[1];
  require_rank(update, x.rank(), "update");
  require(in[2].shape() == SymShape{x.rank()}, "it needs a start for each axis");
  int axes = x.rank();
  while (axes > 0 && update.dim(axes - 1) == x.dim(axes - 1)) --axes;
  Value rows = in.graph().scalar(0, DType::int64);
  for (int axis = 0; axis < axes; ++axis) {
    const SymInt room = x.dim(axis) - update.dim(axis);
    require(room >= 0, "its update is larger than its input along axis {}", axis);
    rows = rows * extent_like(rows, x.dim(axis)) +
           iota(in.graph(), update.dim(axis), DType::int64, axis, axes) +
           clamp(cast(take(raw(in[2]), 0, axis), DType::int64), 0, static_cast<double>(room));
  }
  const Value flat = reshape(x, followed_by({element_count(x.shape(), 0, axes)}, x, axes));
  return reshape(scatter_nd(flat, unsqueeze(rows, {-1}), update, Combine::replace), x.shape());
}

/// Options: seq_dim, batch_dim.
LayerTranslation parse_reverse_sequence(const Layer& layer) {
  return [time = layer.options.integer(0), batch = layer.options.integer(1)](const Inputs& in) {
    return reverse_sequence(in[0], raw(in[1]), time, batch);
  };
}

Value translate_where(const Inputs& in) { return non_zero(raw(in[0])); }

Values translate_unique(const Inputs& in) {
  require_rank(in[0], 1, "input");
  const Unique found = unique(in[0], 0, false);
  return {found.values, found.inverse};
}

constexpr auto indexing_entries = std::to_array<OperatorEntry>({
    {7, "EMBEDDING_LOOKUP", parse_embedding_lookup},
    {10, "HASHTABLE_LOOKUP", no_options<translate_hashtable_lookup>},
    {33, "EMBEDDING_LOOKUP_SPARSE", parse_embedding_lookup_sparse},
    {36, "GATHER", parse_gather},
    {68, "SPARSE_TO_DENSE", parse_sparse_to_dense},
    {103, "UNIQUE", ignoring_options<translate_unique, 0>},
    {107, "GATHER_ND", no_options<translate_gather_nd>},
    {109, "WHERE", no_options<translate_where>},
    {112, "REVERSE_SEQUENCE", parse_reverse_sequence},
    {122, "SCATTER_ND", no_options<translate_scatter_nd>},
    {125, "SEGMENT_SUM", no_options<translate_segment_sum>},
    {151, "DYNAMIC_UPDATE_SLICE", no_options<translate_dynamic_update_slice>},
    {153, "UNSORTED_SEGMENT_PROD", no_options<unsorted_segments<Combine::mul>>},
    {154, "UNSORTED_SEGMENT_MAX", no_options<unsorted_segments<Combine::max>>},
    {155, "UNSORTED_SEGMENT_SUM", no_options<unsorted_segments<Combine::add>>},
    {157, "UNSORTED_SEGMENT_MIN", no_options<unsorted_segments<Combine::min>>},
});

}  // namespace

std::span<const OperatorEntry> indexing_operators() { return indexing_entries; }

}  // namespace falconet::tflite
