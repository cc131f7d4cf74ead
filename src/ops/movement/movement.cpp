// Reshaping, transposing, slicing, joining and repeating. Padding is in pad.cpp.

#include "ops/movement/movement.hpp"

#include <algorithm>
#include <numeric>

#include "ops/elementwise/quantise.hpp"
#include "ops/movement/copy.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {
namespace {

// Each part becomes a node, so an absurd number would exhaust memory.
constexpr int64_t max_parts = 1 << 20;

/// Finds where a per-axis quantisation's axis lies in the new shape. Throws if the reshape splits
/// or merges that axis.
ElementType reshaped_element(const Type& type, const SymShape& shape) {
  if (!type.is_per_axis()) return type;
  const int from = type.quantisation->axis;
  const SymInt outer = element_count(type.shape, 0, from);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == type.shape[from] && element_count(shape, 0, axis) == outer) {
      return with_quantised_axis(type, axis);
    }
  }
  unsupported("reshaping {} to {} would break up its quantised axis", type, shape);
}

/// Slices a per-axis quantisation's scales and zero points along with the data.
ElementType sliced_element(const Type& type, const std::vector<Range>& ranges) {
  if (!type.is_per_axis()) return type;
  Quantisation kept{.axis = type.quantisation->axis};
  const Range& range = ranges[kept.axis];
  if (range.count == 0) return {type.dtype};
  for (int64_t i = 0; i < range.count; ++i) {
    kept.scales.push_back(type.scale(range.start + i * range.step));
    kept.zero_points.push_back(type.zero_point(range.start + i * range.step));
  }
  return {type.dtype, share(std::move(kept))};
}

/// Fills a dense result with the elements of x that the strides pick.
Value strided(Value x, Type type, const SymShape& extents, SymInt offset, SymShape strides) {
  element_count(extents);  // Throws before the strides can overflow.
  return copy({x}, std::move(type),
              {{0, extents, offset, std::move(strides), 0, dense_strides(extents)}});
}

}  // namespace

std::string Transpose::attributes() const { return text("{}", order); }

std::vector<Type> Transpose::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 1);
  const Type& x = inputs[0].type();
  require(std::ssize(order) == x.rank(), "the order {} doesn't suit {}", order, x);
  Type result(x, SymShape(order.size()));
  uint32_t seen = 0;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int from = order[axis];
    require(from >= 0 && from < x.rank() && (seen >> from & 1) == 0,
            "the order {} must name each axis of {} once", order, x);
    seen |= 1U << from;
    result.shape[axis] = x.shape[from];
    if (x.is_per_axis() && x.quantisation->axis == from) {
      result.quantisation = with_quantised_axis(x, axis).quantisation;
    }
  }
  return {std::move(result)};
}

Values Transpose::decompose(const Values& inputs) const {
  const Type type = result_types(inputs).front();
  const SymShape dense = dense_strides(inputs[0].shape());
  SymShape strides;
  for (const int axis : order) strides.push_back(dense[axis]);
  return {strided(inputs[0], type, type.shape, 0, std::move(strides))};
}

Range Range::python(SymInt start, SymInt stop, SymInt step, SymInt extent) {
  require(step != 0, "a slice's step can't be 0");
  const auto place = [&](SymInt position) -> SymInt {
    if (position < 0) position += extent;
    return step > 0 ? std::clamp<SymInt>(position, 0, extent)
                    : std::clamp<SymInt>(position, -1, extent - 1);
  };
  const SymInt first = place(start);
  const SymInt span = place(stop) - first;
  if (step > 0 ? span <= 0 : span >= 0) return {};
  const SymInt count = (step > 0 ? span - 1 : span + 1) / step + 1;
  return {first, count, count == 1 ? SymInt(1) : step};
}

std::string Slice::attributes() const {
  std::string line;
  for (const Range& range : ranges) {
    line += text("[{} from {} by {}]", range.count, range.start, range.step);
  }
  return line;
}

SharedOp Slice::rebound(const SymIntUpdate& update) const {
  auto op = std::make_shared<Slice>(*this);
  for (Range& range : op->ranges) {
    update(range.start);
    update(range.count);
    update(range.step);
  }
  return op;
}

std::vector<Type> Slice::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 1);
  const Type& x = inputs[0].type();
  require(std::ssize(ranges) == x.rank(), "{} ranges can't slice {}", ranges.size(), x);
  SymShape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto [start, count, step] = ranges[axis];
    const auto is_inside = [&](SymInt at) { return at >= 0 && at < x.shape[axis]; };
    require(count == 0 || (count > 0 && (step != 0 || count == 1) && is_inside(start) &&
                           is_inside(checked_add(start, checked_mul(count - 1, step)))),
            "{} positions from {} in steps of {} don't fit axis {} of {}", count, start, step, axis,
            x);
    shape.push_back(count);
  }
  return {Type(sliced_element(x, ranges), std::move(shape))};
}

Values Slice::decompose(const Values& inputs) const {
  const Type type = result_types(inputs).front();
  SymShape strides = dense_strides(inputs[0].shape());
  SymInt offset = 0;
  for (size_t axis = 0; axis < ranges.size(); ++axis) {
    if (ranges[axis].count > 0) offset += ranges[axis].start * strides[axis];
    if (ranges[axis].count > 1) strides[axis] *= ranges[axis].step;
  }
  return {strided(inputs[0], type, type.shape, offset, std::move(strides))};
}

std::string Concat::attributes() const { return text("axis {}", axis); }

std::vector<Type> Concat::result_types(const Values& inputs) const {
  require(!inputs.empty(), "there is nothing to concatenate");
  expect_axis(*this, axis, inputs[0]);
  Type result = inputs[0].type();
  for (const Value& part : std::span(inputs).subspan(1)) {
    bool fits = part.type().element() == result.element() && part.rank() == result.rank();
    for (int other = 0; fits && other < result.rank(); ++other) {
      fits = other == axis || part.shape()[other] == result.shape[other];
    }
    require(fits, "{} and {} can't be joined along axis {}", inputs[0].type(), part.type(), axis);
    result.shape[axis] = checked_add(result.shape[axis], part.shape()[axis]);
  }
  return {std::move(result)};
}

Values Concat::decompose(const Values& inputs) const {
  const Type type = result_types(inputs).front();
  const SymInt rows = element_count(type.shape, 0, axis);
  const SymInt row = element_count(type.shape, axis, type.rank());
  std::vector<CopyRegion> regions;
  SymInt offset = 0;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const SymInt width = element_count(inputs[i].shape(), axis, type.rank());
    regions.push_back({i, {rows, width}, 0, {width, 1}, offset, {row, 1}});
    offset += width;
  }
  return {copy(inputs, type, regions)};
}

Value reshape(Value x, SymShape shape) {
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    require(std::ranges::count(shape, -1) == 1, "the shape {} has more than one -1", shape);
    *open = 1;
    const SymInt rest = element_count(shape);
    *open = -1;
    require(rest > 0 && x.size() % rest == 0, "{} can't be reshaped to {}", x.type(), shape);
    *open = x.size() / rest;
  }
  require(element_count(shape) == x.size(), "{} can't be reshaped to {}: their sizes differ",
          x.type(), shape);
  ElementType element = reshaped_element(x.type(), shape);
  return view(x, Type(std::move(element), std::move(shape)));
}

Value bitcast(Value x, Type type) {
  if (size_of(type.dtype) <= size_of(x.dtype())) return view(x, std::move(type));
  // A tensor is aligned only for its own element type, so it is copied before it is viewed as a
  // wider one.
  Copy aligned;
  aligned.type = x.type();
  aligned.regions = {{0, {x.size()}, 0, {1}, 0, {1}}};
  return view(x.graph().apply(std::move(aligned), {x}), std::move(type));
}

Value squeeze(Value x, const std::vector<int64_t>& axes) {
  SymShape shape = x.shape();
  for (const int64_t axis : axes) {
    require(x.dim(axis) == 1, "axis {} of {} can't be squeezed: its extent isn't 1", axis,
            x.type());
    shape[normalise_axis(axis, x.rank())] = -1;
  }
  std::erase(shape, -1);
  return reshape(x, std::move(shape));
}

Value unsqueeze(Value x, const std::vector<int64_t>& axes) {
  require(axes.size() <= max_rank, "{} new axes are more than a tensor can have", axes.size());
  const std::vector<int> added = sorted_axes(axes, x.rank() + static_cast<int>(axes.size()));
  require(added.size() == axes.size(), "the new axes {} name one twice", axes);
  SymShape shape = x.shape();
  for (const int axis : added) shape.insert(shape.begin() + axis, 1);
  return reshape(x, std::move(shape));
}

Value transpose(Value x, const std::vector<int64_t>& order) {
  Transpose op;
  bool moves = std::ssize(order) != x.rank();
  for (const int64_t axis : order) {
    const int from = normalise_axis(axis, x.rank());
    moves |= from != std::ssize(op.order);
    op.order.push_back(from);
  }
  return moves ? x.graph().apply(std::move(op), {x}) : x;
}

Value move_axis(Value x, int64_t from, int64_t to) {
  const int moved = normalise_axis(from, x.rank());
  std::vector<int64_t> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + moved);
  order.insert(order.begin() + normalise_axis(to, x.rank()), moved);
  return transpose(x, order);
}

Value slice(Value x, std::vector<Range> ranges) {
  const auto is_whole = [](const Range& range, SymInt extent) {
    return range.start == 0 && range.count == extent && (range.step == 1 || extent == 1);
  };
  if (std::ranges::equal(ranges, x.shape(), is_whole)) return x;
  Slice op;
  op.ranges = std::move(ranges);
  return x.graph().apply(std::move(op), {x});
}

Value slice(Value x, int64_t axis, Range range) {
  std::vector<Range> ranges;
  for (const SymInt extent : x.shape()) ranges.push_back({0, extent});
  ranges[normalise_axis(axis, x.rank())] = range;
  return slice(x, std::move(ranges));
}

Value take(Value x, int64_t axis, SymInt position) {
  const SymInt extent = x.dim(axis);
  require(position >= -extent && position < extent, "index {} is out of range for axis {} of {}",
          position, axis, x.type());
  return squeeze(slice(x, axis, {position < 0 ? position + extent : position, 1}), {axis});
}

Values split(Value x, int64_t axis, const SymShape& extents) {
  require(std::accumulate(extents.begin(), extents.end(), SymInt(), checked_add<SymInt, SymInt>) ==
              x.dim(axis),
          "the parts {} don't add up to axis {} of {}", extents, axis, x.type());
  Values parts;
  SymInt start = 0;
  for (const SymInt extent : extents) {
    parts.push_back(slice(x, axis, {start, extent}));
    start += extent;
  }
  return parts;
}

Values unstack(Value x, int64_t axis) {
  if (x.dim(axis) > max_parts) {
    fail(Error::Kind::limit, "axis {} of {} would make more than {} tensors", axis, x.type(),
         max_parts);
  }
  const int64_t count = x.dim(axis);
  Values parts;
  for (int64_t i = 0; i < count; ++i) parts.push_back(take(x, axis, i));
  return parts;
}

Value reverse(Value x, const std::vector<int64_t>& axes) {
  std::vector<Range> ranges;
  for (const SymInt extent : x.shape()) ranges.push_back({0, extent});
  for (const int axis : sorted_axes(axes, x.rank())) {
    ranges[axis] = {x.dim(axis) - 1, x.dim(axis), -1};
  }
  return slice(x, std::move(ranges));
}

Value concat(const Values& parts, int64_t axis) {
  require(!parts.empty(), "there is nothing to concatenate");
  Concat op;
  op.axis = normalise_axis(axis, parts[0].rank());
  Values kept = parts;
  if (std::erase_if(kept, [](Value part) { return part.size() == 0; }) > 0) {
    op.result_types(parts);  // The empty parts have to fit too.
  }
  if (kept.size() == 1) return kept[0];
  return parts[0].graph().apply(std::move(op), kept.empty() ? parts : kept);
}

Value stack(const Values& parts, int64_t axis) {
  Values slices;
  for (const Value& part : parts) slices.push_back(unsqueeze(part, {axis}));
  return concat(slices, axis);
}

Value broadcast(Value x, const SymShape& shape) {
  if (x.shape() == shape) return x;
  require(broadcast_shapes(x.shape(), shape) == shape, "{} can't be broadcast to {}", x.type(),
          shape);
  Type type(x.type(), shape);
  if (type.is_per_axis()) {
    const int axis = type.quantisation->axis + type.rank() - x.rank();
    type.quantisation = with_quantised_axis(type, axis).quantisation;
  }
  return strided(x, std::move(type), shape, 0, broadcast_strides(x.shape(), shape));
}

Value tile(Value x, const SymShape& repeats) {
  require(std::ssize(repeats) == x.rank() &&
              std::ranges::all_of(repeats, [](SymInt count) { return count >= 0; }),
          "{} can't be tiled by {}", x.type(), repeats);
  const SymShape dense = dense_strides(x.shape());
  SymShape shape;
  SymShape extents;
  SymShape strides;
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape.push_back(checked_mul(repeats[axis], x.dim(axis)));
    extents.insert(extents.end(), {repeats[axis], x.dim(axis)});
    strides.insert(strides.end(), {0, dense[axis]});
  }
  return strided(x, Type(x.type(), std::move(shape)), extents, 0, std::move(strides));
}

Value filled(Graph& graph, Type type, double number) {
  const Value element =
      type.dtype == DType::complex64
          ? bitcast(graph.reals({number, 0}, {DType::float32, {2}}), {DType::complex64, {}})
          : graph.scalar(number, type.dtype);
  return marked(broadcast(element, type.shape), std::move(type.quantisation));
}

}  // namespace falconet::ops
