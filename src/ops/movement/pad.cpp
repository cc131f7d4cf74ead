// Pad, and its decomposition into the regions of a Copy.

#include <algorithm>

#include "ops/movement/copy.hpp"
#include "ops/movement/movement.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {
namespace {

// Mirroring all of eight axes needs 3^8 = 6,561 regions. Only padding that is thousands of times as
// wide as its axis exceeds this limit.
constexpr size_t max_regions = 1 << 16;

/// Returns the longest evenly spaced range of input positions that a padded axis holds from
/// `position` on. Position 0 is the input's first element, so the padding before it has negative
/// positions.
Range source_range_from(SymInt position, SymInt extent, PadMode mode) {
  if (extent == 1) return {0, max_elements, 0};
  if (mode == PadMode::edge) {
    if (position < 0) return {0, -position, 0};
    return position < extent ? Range{0, extent} : Range{extent - 1, max_elements, 0};
  }
  const SymInt period = mode == PadMode::wrap        ? extent
                        : mode == PadMode::symmetric ? 2 * extent
                                                     : 2 * extent - 2;
  const SymInt phase = (position % period + period) % period;
  if (phase < extent) return {phase, extent - phase};
  return {period - phase - (mode == PadMode::symmetric ? 1 : 0), period - phase, -1};
}

/// The regions for a mode that repeats the input: one for each combination of the axes' ranges.
std::vector<CopyRegion> repeating_regions(const Pad& op, const SymShape& inner,
                                          const SymShape& outer) {
  std::vector<CopyRegion> regions{{0, inner, 0, dense_strides(inner), 0, dense_strides(outer)}};
  for (size_t axis = 0; axis < inner.size(); ++axis) {
    std::vector<CopyRegion> parts;
    for (SymInt at = 0; at < outer[axis];) {
      const Range sources = source_range_from(at - op.before[axis], inner[axis], op.mode);
      const SymInt count = std::min(sources.count, outer[axis] - at);
      for (CopyRegion part : regions) {
        part.extents[axis] = count;
        part.source_offset += sources.start * part.source_strides[axis];
        part.source_strides[axis] *= sources.step;
        part.target_offset += at * part.target_strides[axis];
        parts.push_back(std::move(part));
      }
      if (parts.size() > max_regions) {
        fail(Error::Kind::limit, "padding {} to {} repeats it more than {} times", inner, outer,
             max_regions);
      }
      at += count;
    }
    regions = std::move(parts);
  }
  return regions;
}

/// The regions for constant padding. It fills a slab on each side of each axis in turn, and copies
/// the input into what is left.
std::vector<CopyRegion> constant_regions(const Pad& op, const SymShape& inner,
                                         const SymShape& outer) {
  std::vector<CopyRegion> regions;
  CopyRegion box{1, outer, 0, SymShape(inner.size(), 0), 0, dense_strides(outer)};
  for (size_t axis = 0; axis < inner.size(); ++axis) {
    box.extents[axis] = op.before[axis];
    regions.push_back(box);
    box.target_offset += op.before[axis] * box.target_strides[axis];
    box.extents[axis] = op.after[axis];
    regions.emplace_back(box).target_offset += inner[axis] * box.target_strides[axis];
    box.extents[axis] = inner[axis];
  }
  box.input = 0;
  box.source_strides = dense_strides(inner);
  regions.push_back(std::move(box));
  return regions;
}

/// The raw element that represents 0 in x's type.
Value real_zero(Value x) {
  const Type& type = x.type();
  if (type.is_per_axis()) {
    const auto& zeros = type.quantisation->zero_points;
    if (std::ranges::count(zeros, zeros.front()) != std::ssize(zeros)) {
      unsupported("{} can't be padded with zeros, since its zero points differ", type);
    }
  }
  return filled(x.graph(), {type.dtype, {}}, type.zero_point());
}

}  // namespace

std::string Pad::attributes() const {
  constexpr std::array modes{"constant", "edge", "reflect", "symmetric", "wrap"};
  return text("{} before {} after {}", modes.at(static_cast<size_t>(mode)), before, after);
}

SharedOp Pad::rebound(const SymIntUpdate& update) const {
  auto op = std::make_shared<Pad>(*this);
  std::ranges::for_each(op->before, update);
  std::ranges::for_each(op->after, update);
  return op;
}

std::vector<Type> Pad::result_types(const Values& inputs) const {
  const bool constant = mode == PadMode::constant;
  expect_inputs(*this, inputs, constant ? 2 : 1, constant ? 0 : 1);
  const Type& x = inputs[0].type();
  require(std::ssize(before) == x.rank() && std::ssize(after) == x.rank(),
          "the padding {} and {} doesn't suit {}", before, after, x);
  if (constant) {
    require(inputs[1].size() == 1 && inputs[1].dtype() == x.dtype,
            "{} must be padded with one element of its type, not with {}", x, inputs[1].type());
  }
  Type result = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(before[axis] >= 0 && after[axis] >= 0, "the padding {} and {} is negative", before,
            after);
    result.shape[axis] = checked_add(x.shape[axis], checked_add(before[axis], after[axis]));
    require(constant || x.shape[axis] > 0 || result.shape[axis] == 0,
            "axis {} of {} has no elements to pad it with", axis, x);
  }
  return {std::move(result)};
}

Values Pad::decompose(const Values& inputs) const {
  const Type type = result_types(inputs).front();
  const SymShape& inner = inputs[0].shape();
  if (mode == PadMode::constant) {
    return {copy(inputs, type, constant_regions(*this, inner, type.shape))};
  }
  return {copy({inputs[0]}, type, repeating_regions(*this, inner, type.shape))};
}

Value pad(Value x, SymShape before, SymShape after, PadMode mode, Value fill) {
  require(std::ssize(before) == x.rank() && std::ssize(after) == x.rank(),
          "the padding {} and {} doesn't suit {}", before, after, x.type());
  std::vector<Range> kept;
  bool grows = false;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const SymInt extent = x.dim(axis);
    const SymInt total = checked_add(extent, checked_add(before[axis], after[axis]));
    require(total >= 0, "the padding {} and {} crops more than {} has", before, after, x.type());
    const SymInt start = -std::clamp<SymInt>(before[axis], -extent, 0);
    const SymInt stop = extent + std::clamp<SymInt>(after[axis], start - extent, 0);
    kept.push_back({start, stop - start});
    before[axis] = std::clamp<SymInt>(before[axis], 0, total);
    after[axis] = total - before[axis] - (stop - start);
    grows |= total > stop - start;
  }
  const Value cropped = slice(x, std::move(kept));
  if (!grows) return cropped;

  Pad op;
  op.before = std::move(before);
  op.after = std::move(after);
  op.mode = mode;
  if (mode != PadMode::constant) return x.graph().apply(std::move(op), {cropped});
  return x.graph().apply(std::move(op), {cropped, fill ? fill : real_zero(x)});
}

}  // namespace falconet::ops
