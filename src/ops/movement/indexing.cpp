#include "ops/movement/indexing.hpp"

#include <algorithm>

#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/linear/compact_weights.hpp"
#include "ops/movement/copy.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/index_pattern.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {
namespace {

// Looking for a pattern in more constant indices than this would slow planning.
constexpr int64_t max_inspected = 1 << 20;

bool is_index(DType dtype) { return dtype == DType::int32 || dtype == DType::int64; }

Value as_indices(Value indices) {
  require(is_integer(indices.dtype()), "indices must be integers, but are {}", indices.type());
  if (indices.dtype() == DType::uint64) {
    // Otherwise the largest indices would wrap to negative int64, and count from the end.
    indices = clamp(indices, 0, 0x1p62);
  }
  return is_index(indices.dtype()) ? raw(indices) : cast(indices, DType::int64);
}

bool is_inspectable(Value indices) {
  return indices.is_constant() && indices.size() > 0 && indices.size() <= max_inspected;
}

/// Checks constant indices against an axis's extent, and makes the negative ones count from its
/// start.
std::vector<int64_t> positions_of(Value indices, SymInt extent) {
  std::vector<int64_t> positions = indices.integers();
  for (int64_t& position : positions) {
    require(position < 0 ? -extent <= position : position < extent,
            "index {} is out of range for an axis of extent {}", position, extent);
    if (position < 0) position += extent;
  }
  return positions;
}

/// Gathers by constant indices with a Slice or a Copy. Returns an absent Value unless they are
/// evenly spaced.
Value gather_evenly(Value x, Value indices, int axis, const Type& type) {
  if (indices.size() == 1) {
    return reshape(take(x, axis, indices.integer()), type.shape);
  }
  const std::vector<int64_t> positions = positions_of(indices, x.dim(axis));
  const int64_t count = indices.size();
  if (const auto steps = even_steps(positions, {count});
      steps && (count == 1 || (*steps)[0] != 0)) {
    return reshape(slice(x, axis, {positions[0], count, count == 1 ? 1 : (*steps)[0]}), type.shape);
  }
  const auto steps = even_steps(positions, indices.shape());
  if (!steps) return {};
  SymShape strides = dense_strides(x.shape());
  const int64_t inner = strides[axis];
  auto at = strides.erase(strides.begin() + axis);
  for (const int64_t step : *steps) at = strides.insert(at, step * inner) + 1;
  return copy({x}, type,
              {{0, type.shape, positions[0] * inner, strides, 0, dense_strides(type.shape)}});
}

/// Gathers along the axis of a per-axis quantisation. It dequantises only the gathered rows, which
/// matters for a large table of embeddings.
Value gather_across_scales(Value x, Value indices, int axis, int batch_axes) {
  // A constant table keeps a compact form, from which a backend reads just those rows.
  const bool is_table = x.is_constant() && axis == 0 && !indices.is_constant();
  if (batch_axes > 0 || is_table) return gather(dequantise(x), indices, axis, batch_axes);
  SymShape shape(x.rank(), 1);
  shape[axis] = x.dim(axis);
  const auto gathered = [&](const auto& numbers, DType dtype) {
    return gather(x.graph().reals({numbers.begin(), numbers.end()}, {dtype, shape}), indices, axis);
  };
  const Quantisation& quantisation = *x.type().quantisation;
  return map(Scalar::dequantise,
             {gather(raw(x), indices, axis), gathered(quantisation.scales, DType::float32),
              gathered(quantisation.zero_points, DType::int32)});
}

/// Turns coordinates along one axis into flat offsets. It looks them up in a table rather than
/// multiplying, so that Gather checks each coordinate against its own axis.
Value offsets_of(Value coordinates, SymInt extent, SymInt stride) {
  const Value positions = iota(coordinates.graph(), extent, DType::int64);
  return gather(stride == 1 ? positions : positions * extent_like(positions, stride), coordinates,
                0);
}

/// Turns the coordinates along the last axis of `indices` into flat positions in an array of
/// `shape`.
Value positions_nd(Value indices, const SymShape& shape) {
  if (shape.size() == 1) return as_indices(take(indices, -1, 0));
  if (shape.empty()) {
    return filled(indices.graph(),
                  {DType::int64, {indices.shape().begin(), indices.shape().end() - 1}}, 0);
  }
  const SymShape strides = dense_strides(shape);
  Value positions;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const Value offsets = offsets_of(take(indices, -1, axis), shape[axis], strides[axis]);
    positions = positions ? positions + offsets : offsets;
  }
  return positions;
}

/// Removes the last axes of `indices` where they span x and only repeat one index, as they do after
/// PyTorch's `index.expand(...)`. Each index that is left then names a whole row of x. The axes up
/// to `along` always stay.
Value without_repeating_axes(Value indices, const SymShape& x, int along) {
  const Node* node = indices.producer();
  while (node != nullptr && node->op->is_view()) node = node->inputs[0].producer();
  const Copy* op = node != nullptr ? node->as<Copy>() : nullptr;
  if (op == nullptr || op->regions.size() != 1 || op->type.dtype != indices.dtype()) return indices;
  CopyRegion region = op->regions[0];
  if (region.source_strides.back() != 0 || region.target_strides != dense_strides(region.extents))
    return indices;
  SymShape shape = indices.shape();
  SymInt& repeats = region.extents.back();
  for (int axis = indices.rank() - 1; axis > along; --axis) {
    if (shape[axis] != x[axis] || repeats % shape[axis] != 0) break;
    repeats = repeats / shape[axis];
    shape.pop_back();
  }
  if (std::ssize(shape) == indices.rank()) return indices;
  region.target_strides = dense_strides(region.extents);
  return copy(node->inputs, {indices.type().element(), shape}, {region});
}

/// The flat positions of the elements that `indices` names along one axis. If the result has fewer
/// axes than x, it counts positions among only so many of x's first axes, and each names a row.
Value element_positions(Value x, Value indices, int64_t axis) {
  const int along = normalise_axis(axis, x.rank());
  require(indices.rank() == x.rank(), "the indices {} need the rank of {}", indices.type(),
          x.type());
  for (int other = 0; other < x.rank(); ++other) {
    require(other == along || indices.dim(other) <= x.dim(other),
            "the indices {} reach outside axis {} of {}", indices.type(), other, x.type());
  }
  indices = without_repeating_axes(indices, x.shape(), along);
  const int rank = indices.rank();
  const SymShape strides = dense_strides(SymShape(x.shape().begin(), x.shape().begin() + rank));
  Value positions = offsets_of(indices, x.dim(along), strides[along]);
  for (int other = 0; other < rank; ++other) {
    if (other == along || indices.dim(other) == 1) continue;
    positions = positions + iota(x.graph(), indices.dim(other), DType::int64, other, rank) *
                                extent_like(positions, strides[other]);
  }
  return positions;
}

/// Scatters to `positions`, which index the first `axes` axes of x as if they were flattened.
Value scatter_flat(Value x, int axes, Value positions, Value updates, Combine combine) {
  require(updates.dtype() == x.dtype(), "the updates {} don't suit {}", updates.type(), x.type());
  if (updates.size() == 0) return x;
  if (x.dtype() == DType::boolean && combine == Combine::add) combine = Combine::max;
  if (x.dtype() == DType::boolean && combine == Combine::mul) combine = Combine::min;
  const SymInt rows = element_count(x.shape(), 0, axes);
  const SymInt width = element_count(x.shape(), axes, x.rank());

  auto box = is_inspectable(positions) ? as_box(positions_of(positions, rows),
                                                {x.shape().begin(), x.shape().begin() + axes})
                                       : std::nullopt;
  if (box) {
    for (int axis = axes; axis < x.rank(); ++axis) box->push_back({0, x.dim(axis)});
    if (combine != Combine::replace) {
      constexpr std::array operations{Scalar::add, Scalar::mul, Scalar::min, Scalar::max};
      const Value old = slice(raw(x), *box);
      updates = map(operations.at(static_cast<size_t>(combine) - 1),
                    {old, reshape(raw(updates), old.shape())});
    }
    return replace_box(x, *box, updates);
  }
  Scatter op;
  op.combine = combine;
  const SymInt count = positions.size();
  return view(x.graph().apply(op, {reshape(raw(x), {rows, width}), reshape(positions, {count}),
                                   reshape(raw(updates), {count, width})}),
              x.type());
}

}  // namespace

std::string Gather::attributes() const { return text("axis {} batch axes {}", axis, batch_axes); }

std::vector<Type> Gather::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 2);
  expect_axis(*this, axis, inputs[0]);
  const Type& x = inputs[0].type();
  const Type& indices = inputs[1].type();
  require(is_index(indices.dtype), "indices must be int32 or int64, but are {}", indices);
  require(batch_axes >= 0 && batch_axes <= std::min(axis, indices.rank()) &&
              std::equal(x.shape.begin(), x.shape.begin() + batch_axes, indices.shape.begin()),
          "{} and the indices {} don't share {} batch axes before axis {}", x, indices, batch_axes,
          axis);
  Type result = x;
  result.shape.insert(result.shape.erase(result.shape.begin() + axis),
                      indices.shape.begin() + batch_axes, indices.shape.end());
  require(x.size() > 0 || result.size() == 0, "every index is out of range for axis {} of {}", axis,
          x);
  if (x.is_per_axis() && x.quantisation->axis >= axis) {
    require(x.quantisation->axis > axis, "Gather can't mix the scales of {}", x);
    const int moved = x.quantisation->axis + result.rank() - x.rank();
    result.quantisation = with_quantised_axis(x, moved).quantisation;
  }
  return {std::move(result)};
}

std::string Scatter::attributes() const {
  constexpr std::array names{"replace", "add", "mul", "min", "max"};
  return names.at(static_cast<size_t>(combine));
}

std::vector<Type> Scatter::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 3);
  const Type& x = inputs[0].type();
  const Type& indices = inputs[1].type();
  const Type& updates = inputs[2].type();
  require(x.rank() == 2 && is_index(indices.dtype) && indices.rank() == 1 &&
              updates.dtype == x.dtype && updates.shape == SymShape{indices.shape[0], x.shape[1]},
          "the indices {} and updates {} don't suit {}", indices, updates, x);
  require(x.size() > 0 || updates.size() == 0, "every index is out of range for {}", x);
  const bool orders = combine == Combine::min || combine == Combine::max;
  require(
      combine == Combine::replace || is_number(x.dtype) || (orders && x.dtype == DType::boolean),
      "updates of {} can't be combined by {}", x.dtype, attributes());
  return {x};
}

Value gather(Value x, Value indices, int64_t axis, int64_t batch_axes) {
  indices = as_indices(indices);
  require(batch_axes >= -indices.rank() && batch_axes <= indices.rank(),
          "the indices {} can't have {} batch axes", indices.type(), batch_axes);
  Gather op;
  op.axis = normalise_axis(axis, x.rank());
  op.batch_axes = static_cast<int>(batch_axes < 0 ? batch_axes + indices.rank() : batch_axes);
  if (x.type().is_per_axis() && x.type().quantisation->axis == op.axis) {
    return gather_across_scales(x, indices, op.axis, op.batch_axes);
  }
  if (is_16_bit_float(x.dtype()) && compact_form_of(x) != nullptr) {
    return cast(x.graph().apply(op, {widened_weights(x), indices}), x.dtype());
  }
  if (op.batch_axes == 0 && !x.is_constant() && is_inspectable(indices)) {
    const Type type = op.result_types({x, indices}).front();
    type.verify();
    if (const Value picked = gather_evenly(x, indices, op.axis, type)) return picked;
  }
  return x.graph().apply(op, {x, indices});
}

Value gather_nd(Value x, Value indices, int64_t batch_axes) {
  require(
      batch_axes >= 0 && batch_axes < indices.rank() && batch_axes + indices.dim(-1) <= x.rank(),
      "the indices {} with {} batch axes don't suit {}", indices.type(), batch_axes, x.type());
  SymShape shape = x.shape();
  const auto first = shape.begin() + batch_axes;
  const SymShape indexed(first, first + indices.dim(-1));
  shape.insert(shape.erase(first, first + indices.dim(-1)), element_count(indexed));
  return gather(reshape(x, shape), positions_nd(indices, indexed), batch_axes, batch_axes);
}

Value scatter_nd(Value x, Value indices, Value updates, Combine combine) {
  require(indices.rank() > 0 && indices.dim(-1) <= x.rank(), "the indices {} don't suit {}",
          indices.type(), x.type());
  const int axes = static_cast<int>(indices.dim(-1));
  SymShape needed(indices.shape().begin(), indices.shape().end() - 1);
  needed.insert(needed.end(), x.shape().begin() + axes, x.shape().end());
  require(updates.shape() == needed, "the indices {} into {} need updates of {}, not {}",
          indices.type(), x.type(), needed, updates.shape());
  const Value positions = positions_nd(indices, {x.shape().begin(), x.shape().begin() + axes});
  return scatter_flat(x, axes, positions, updates, combine);
}

Value gather_elements(Value x, Value indices, int64_t axis) {
  const Value positions = element_positions(x, indices, axis);
  SymShape rows(x.shape().begin() + positions.rank(), x.shape().end());
  rows.insert(rows.begin(), element_count(x.shape(), 0, positions.rank()));
  return gather(reshape(x, rows), positions, 0);
}

Value scatter_elements(Value x, Value indices, Value updates, int64_t axis, Combine combine) {
  require(updates.shape() == indices.shape(), "the updates {} need the shape of the indices {}",
          updates.type(), indices.type());
  const Value positions = element_positions(x, indices, axis);
  return scatter_flat(x, positions.rank(), positions, updates, combine);
}

Value one_hot(Value indices, SymInt depth, int64_t axis, Value on, Value off) {
  require(depth >= 0, "a one-hot axis can't have the extent {}", depth);
  require(on.size() == 1 && off.size() == 1, "the on and off values are {} and {}, not one each",
          on.type(), off.type());
  const Value chosen = unsqueeze(as_indices(indices), {axis});
  const int along = normalise_axis(axis, chosen.rank());
  const Value positions = iota(indices.graph(), depth, chosen.dtype(), along, chosen.rank());
  return marked(
      select(map(Scalar::equal, {chosen, positions}), reshape(raw(on), {}), reshape(raw(off), {})),
      on.type().quantisation);
}

}  // namespace falconet::ops
