// Operators that rearrange elements in a way that their shapes decide.

#include "ops/movement/movement.hpp"

#include <algorithm>
#include <numeric>

#include "formats/onnx/nn/layers.hpp"
#include "ops/movement/blocks.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// The axes that a list of `count` numbers applies to: the given ones, or else the first.
std::vector<int64_t> distinct_axes(std::vector<int64_t> axes, size_t count, int rank) {
  if (axes.empty()) {
    axes.resize(count);
    std::iota(axes.begin(), axes.end(), 0);
  }
  require(axes.size() == count, "it has {} axes, but numbers for {}", axes.size(), count);
  std::vector<bool> seen(rank);
  for (int64_t& axis : axes) {
    axis = normalise_axis(axis, rank);
    require(!seen[axis], "axis {} is listed twice", axis);
    seen[axis] = true;
  }
  return axes;
}

std::vector<Range> whole(Value x) {
  std::vector<Range> ranges;
  for (const int64_t extent : x.shape()) ranges.push_back({0, extent});
  return ranges;
}

Value sliced(const Site& n) {
  const Value x = n[0];
  const std::vector<int64_t> starts = n.list(1, "starts");
  const std::vector<int64_t> ends = n.list(2, "ends");
  const std::vector<int64_t> axes = distinct_axes(n.list(3, "axes"), starts.size(), x.rank());
  const std::vector<int64_t> steps = n[4] ? n[4].integers() : std::vector<int64_t>(axes.size(), 1);
  require(ends.size() == starts.size() && steps.size() == starts.size(),
          "it has {} starts, {} ends and {} steps", starts.size(), ends.size(), steps.size());
  std::vector<Range> ranges = whole(x);
  for (size_t i = 0; i < axes.size(); ++i) {
    // Unlike Python, ONNX starts at the first element where a backward slice starts before it.
    const int64_t extent = x.dim(axes[i]);
    ranges[axes[i]] = Range::python(std::max(starts[i], -extent), ends[i], steps[i], extent);
  }
  return slice(x, std::move(ranges));
}

Values split_up(const Site& n) {
  const int64_t axis = n.integer("axis", 0);
  std::vector<int64_t> extents = n.list(1, "split");
  const int64_t parts =
      extents.empty() ? n.integer("num_outputs", n.output_count()) : std::ssize(extents);
  require(parts == n.output_count() && parts > 0, "it makes {} parts, but has {} outputs", parts,
          n.output_count());
  if (extents.empty()) {
    const int64_t extent = n[0].dim(axis);
    require(n.opset >= 18 || extent % parts == 0, "{} doesn't divide into {} equal parts", extent,
            parts);
    const int64_t each = ceil_div(extent, parts);
    for (int64_t i = 0; i < parts; ++i) {
      extents.push_back(std::clamp<int64_t>(extent - i * each, 0, each));
    }
  }
  return split(n[0], axis, extents);
}

Value transposed(const Site& n) {
  std::vector<int64_t> reversed(n[0].rank());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return transpose(n[0], n.integers("perm", std::move(reversed)));
}

Value padded(const Site& n) {
  const Value x = n[0];
  const std::vector<int64_t> amounts = n.list(1, n.opset < 2 ? "paddings" : "pads");
  const size_t count = n[3] ? n[3].size() : x.rank();
  require(amounts.size() == 2 * count, "it has {} pads, but needs two for each of {} axes",
          amounts.size(), count);
  const std::vector<int64_t> axes = distinct_axes(n.list(3, "axes"), count, x.rank());
  Shape before(x.rank());
  Shape after(x.rank());
  for (size_t i = 0; i < count; ++i) {
    before[axes[i]] = amounts[i];
    after[axes[i]] = amounts[count + i];
  }
  const auto mode = n.choice<PadMode>("mode", {{"constant", PadMode::constant},
                                               {"edge", PadMode::edge},
                                               {"reflect", PadMode::reflect},
                                               {"wrap", PadMode::wrap}});
  Value fill;
  if (mode == PadMode::constant) {
    if (n[2] && n[2].size() > 0) fill = reshape(n[2], {});
    if (n.has("value")) fill = n.graph.scalar(n.real("value"), x.dtype());
  } else {
    n.ignore({"value"});
  }
  return pad(x, std::move(before), std::move(after), mode, fill);
}

Value centre_crop_pad(const Site& n) {
  const Value x = n[0];
  const Shape target = n[1].integers();
  const std::vector<int64_t> axes = distinct_axes(n.integers("axes"), target.size(), x.rank());
  Shape before(x.rank());
  Shape after(x.rank());
  element_count(target);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t growth = target[i] - x.dim(axes[i]);
    before[axes[i]] = growth / 2;
    after[axes[i]] = growth - growth / 2;
  }
  return pad(x, std::move(before), std::move(after));
}

template <Value (*exchange)(Value, int64_t, bool)>
Value exchanged(const Site& n) {
  const bool blocks_innermost = n.choice<bool>("mode", {{"DCR", false}, {"CRD", true}});
  return channels_first(exchange(channels_last(n[0]), n.integer("blocksize"), blocks_innermost));
}

Value concatenated(const Site& n) {
  return concat_skipping_empty(n.inputs, n.opset < 4 ? n.integer("axis", 1) : n.integer("axis"));
}

}  // namespace

Value concat_skipping_empty(Values parts, int64_t axis) {
  require(!parts.empty(), "there is nothing to concatenate");
  const Value leader = std::ranges::max(
      parts, {}, [](Value part) { return std::pair(part.size() > 0, part.rank()); });
  const int along = normalise_axis(axis, leader.rank());
  for (Value& part : parts) {
    if (part.size() > 0) continue;
    Shape shape = leader.shape();
    shape[along] = along < part.rank() ? part.dim(along) : 0;
    // Otherwise the part claims room in the result that it has no elements for, which is an error.
    if (element_count(shape) == 0) part = reshape(part, std::move(shape));
  }
  return concat(parts, along);
}

Rules movement_rules() {
  return {
      {"CenterCropPad", centre_crop_pad},
      {"Concat", concatenated},
      {"DepthToSpace", exchanged<depth_to_space>},
      {"Expand",
       [](const Site& n) {
         return broadcast(n[0], broadcast_shapes(n[0].shape(), n[1].integers()));
       }},
      {"Pad", padded},
      {"Slice", sliced},
      {"SpaceToDepth", exchanged<space_to_depth>},
      {"Split", split_up},
      {"Tile", [](const Site& n) { return tile(n[0], n[1].integers()); }},
      {"Transpose", transposed},
  };
}

}  // namespace falconet::onnx
