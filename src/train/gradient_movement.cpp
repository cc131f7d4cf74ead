// Gradients of the ops that move or resample elements. Each sends an output element's gradient
// back to the input position that it came from.

#include <algorithm>
#include <utility>

#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/copy.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "train/gradient_rules.hpp"

namespace falconet::train {
namespace {

using namespace ops;

Value zeros_for(Value g, const Shape& shape) { return filled(g.graph(), {g.dtype(), shape}, 0); }

Value pad_axis(Value x, int axis, int64_t before, int64_t after, PadMode mode = PadMode::constant) {
  Shape befores(x.rank());
  Shape afters(x.rank());
  befores[axis] = before;
  afters[axis] = after;
  return pad(x, befores, afters, mode);
}

/// Adds each row of `updates` to the row of zeros that its index names.
Value add_rows(int64_t rows, Value indices, Value updates) {
  Scatter op;
  op.combine = Combine::add;
  return updates.graph().apply(
      op, {zeros_for(updates, {rows, updates.dim(1)}), reshape(indices, {-1}), updates});
}

/// A dense copy of the strided view of x with these extents, offset and strides.
Value box_of(Value x, const Shape& extents, int64_t offset, const Shape& strides) {
  return copy({x}, {x.dtype(), extents},
              {{0, extents, offset, strides, 0, dense_strides(extents)}});
}

/// Whether the strides visit each of `size` elements once.
bool is_permutation(const Shape& extents, const Shape& strides, int64_t size) {
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t i = 0; i < extents.size(); ++i) {
    if (extents[i] > 1) axes.emplace_back(std::abs(strides[i]), extents[i]);
  }
  std::ranges::sort(axes);
  int64_t covered = 1;
  for (const auto& [stride, extent] : axes) {
    if (stride != covered) return false;
    covered *= extent;
  }
  return covered == size;
}

Value region_gradient(Value g, const CopyRegion& region, const Shape& source) {
  Shape extents = region.extents;
  for (size_t i = 0; i < extents.size(); ++i) {
    if (region.source_strides[i] == 0) extents[i] = 1;
  }
  const Value sums =
      sum_to(box_of(g, region.extents, region.target_offset, region.target_strides), extents);
  const int64_t size = element_count(source);
  if (is_permutation(extents, region.source_strides, size)) {
    return copy(
        {sums}, {g.dtype(), source},
        {{0, extents, 0, dense_strides(extents), region.source_offset, region.source_strides}});
  }
  const Value positions = box_of(iota(g.graph(), size, DType::int64), extents, region.source_offset,
                                 region.source_strides);
  return reshape(add_rows(size, positions, reshape(sums, {-1, 1})), source);
}

}  // namespace

Value unslice(Value g, int axis, Range range, int64_t extent) {
  if (range.count == 1) range.step = 1;
  if (range.step < 0) {
    g = reverse(g, {axis});
    range = {range.start + (range.count - 1) * range.step, range.count, -range.step};
  }
  Shape shape = g.shape();
  shape[axis] *= range.step;
  if (range.step > 1) {
    const Value rows = reshape(g, {-1, 1, element_count(shape, axis + 1, g.rank())});
    g = reshape(pad_axis(rows, 1, 0, range.step - 1), shape);
  }
  return pad_axis(g, axis, range.start, extent - range.start - shape[axis]);
}

ResizeAxis transposed(const ResizeAxis& table, int64_t extent) {
  std::vector<std::vector<std::pair<int32_t, float>>> readers(extent);
  size_t taps = 1;
  for (size_t i = 0; i < table.sources.size(); ++i) {
    const float weight = table.weights.empty() ? 1 : table.weights[i];
    if (weight == 0) continue;
    auto& list = readers[table.sources[i]];
    list.emplace_back(static_cast<int32_t>(i / table.taps), weight);
    taps = std::max(taps, list.size());
  }
  ResizeAxis result{table.axis, static_cast<int>(taps), {}, {}};
  for (auto& list : readers) {
    list.resize(taps, {list.empty() ? 0 : list.back().first, 0.0F});
    for (const auto& [source, weight] : list) {
      result.sources.push_back(source);
      result.weights.push_back(weight);
    }
  }
  return result;
}

Values reshape_gradient(const GradientContext& b) {
  if (b.node.inputs[0].dtype() != b.node.outputs[0].dtype()) {
    unsupported("reading {} as {} has no gradient; freeze the weights that come before it",
                b.node.inputs[0].type(), b.node.outputs[0].type());
  }
  return {reshape(b.g, b.shape())};
}

Values transpose_gradient(const GradientContext& b) {
  const std::vector<int>& order = b.op<Transpose>().order;
  std::vector<int64_t> back(order.size());
  for (int64_t axis = 0; axis < std::ssize(order); ++axis) back[order[axis]] = axis;
  return {transpose(b.g, back)};
}

Values slice_gradient(const GradientContext& b) {
  Value g = b.g;
  for (int axis = 0; axis < g.rank(); ++axis) {
    g = unslice(g, axis, b.op<Slice>().ranges[axis], b.shape()[axis]);
  }
  return {g};
}

Values concat_gradient(const GradientContext& b) {
  const int axis = b.op<Concat>().axis;
  Shape extents;
  for (const Value& part : b.node.inputs) extents.push_back(part.dim(axis));
  return split(b.g, axis, extents);
}

Values pad_gradient(const GradientContext& b) {
  const auto& op = b.op<Pad>();
  if (op.mode == PadMode::constant) {
    std::vector<Range> inside;
    for (int axis = 0; axis < b.g.rank(); ++axis)
      inside.push_back({op.before[axis], b.shape()[axis]});
    const Value inner = slice(b.g, inside);
    if (!b.wants(1)) return {inner};
    return {inner, reshape(sum_to(b.g, {}) - sum_to(inner, {}), b.shape(1))};
  }
  std::vector<ResizeAxis> tables;
  for (int axis = 0; axis < b.g.rank(); ++axis) {
    const int64_t extent = b.shape()[axis];
    if (b.g.dim(axis) == extent) continue;
    const Value positions = iota(b.g.graph(), extent, DType::int64);
    const Shape from = pad_axis(positions, 0, op.before[axis], op.after[axis], op.mode).integers();
    tables.push_back(transposed({axis, 1, {from.begin(), from.end()}, {}}, extent));
  }
  return {resize(b.g, std::move(tables))};
}

Values copy_gradient(const GradientContext& b) {
  Values results(b.node.inputs.size());
  for (const CopyRegion& region : b.op<Copy>().regions) {
    if (!b.wants(region.input)) continue;
    Value& sum = results[region.input];
    sum = plus(sum, region_gradient(b.g, region, b.shape(region.input)));
  }
  return results;
}

Values gather_gradient(const GradientContext& b) {
  const auto& op = b.op<Gather>();
  const Shape& x = b.shape();
  const int64_t batch = element_count(x, 0, op.batch_axes);
  const int64_t outer = element_count(x, op.batch_axes, op.axis);
  const int64_t extent = x[op.axis];
  const int64_t inner = element_count(x, op.axis + 1, static_cast<int>(x.size()));
  Value indices = reshape(b.node.inputs[1], {batch, -1});
  if (batch > 1) {
    const Value is_negative = map(Scalar::less, {indices, scalar_like(indices, 0)});
    const auto span = static_cast<double>(extent);
    indices = select(is_negative, indices + span, indices) +
              iota(b.g.graph(), batch, indices.dtype(), 0, 2) * span;
  }
  const Value updates = transpose(reshape(b.g, {batch, outer, -1, inner}), {0, 2, 1, 3});
  const Value sums = add_rows(batch * extent, indices, reshape(updates, {-1, outer * inner}));
  return {reshape(transpose(reshape(sums, {batch, extent, outer, inner}), {0, 2, 1, 3}), x)};
}

Values top_k_gradient(const GradientContext& b) {
  return {scatter_elements(zeros_for(b.g, b.shape()), b.node.outputs[1], b.g, -1, Combine::add)};
}

Values resize_gradient(const GradientContext& b) {
  Shape shape = b.shape();
  std::vector<ResizeAxis> tables;
  for (const ResizeAxis& table : b.op<Resize>().axes) {
    tables.push_back(transposed(table, std::exchange(shape[table.axis], table.extent())));
  }
  std::ranges::reverse(tables);
  return {resize(b.g, std::move(tables))};
}

}  // namespace falconet::train
