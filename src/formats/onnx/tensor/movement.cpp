// Operators that rearrange elements in a fixed pattern: Slice, Split, Concat, Transpose, Pad,
// CenterCropPad, Expand, Tile, DepthToSpace and SpaceToDepth.

#include "ops/movement/movement.hpp"

#include <algorithm>
#include <numeric>

#include "formats/onnx/shared_translations.hpp"
#include "ops/movement/blocks.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// Normalises and checks the axes that a list of `count` numbers applies to. If none are given,
/// they are the first `count` axes.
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
  for (const SymInt extent : x.shape()) ranges.push_back({0, extent});
  return ranges;
}

Value translate_slice(const LayerContext& layer) {
  const Value x = layer.input(0);
  const SymShape starts = layer.extents(1, "starts");
  const SymShape ends = layer.extents(2, "ends");
  const std::vector<int64_t> axes =
      distinct_axes(layer.input_or_attribute(3, "axes"), starts.size(), x.rank());
  const std::vector<int64_t> steps =
      layer.input(4) ? layer.input(4).integers() : std::vector<int64_t>(axes.size(), 1);
  require(ends.size() == starts.size() && steps.size() == starts.size(),
          "it has {} starts, {} ends and {} steps", starts.size(), ends.size(), steps.size());
  std::vector<Range> ranges = whole(x);
  for (size_t i = 0; i < axes.size(); ++i) {
    // A start before the axis is clamped to its first element even for a negative step, where
    // Python would give an empty slice.
    const SymInt extent = x.dim(axes[i]);
    ranges[axes[i]] = Range::python(std::max(starts[i], -extent), ends[i], steps[i], extent);
  }
  return slice(x, std::move(ranges));
}

Values translate_split(const LayerContext& layer) {
  const int64_t axis = layer.integer("axis", 0);
  SymShape extents = layer.extents(1, "split");
  const int64_t parts =
      extents.empty() ? layer.integer("num_outputs", layer.output_count()) : std::ssize(extents);
  require(parts == layer.output_count() && parts > 0, "it makes {} parts, but has {} outputs",
          parts, layer.output_count());
  if (extents.empty()) {
    const SymInt extent = layer.input(0).dim(axis);
    require(layer.opset >= 18 || extent % parts == 0, "{} doesn't divide into {} equal parts",
            extent, parts);
    const SymInt each = ceil_div(extent, parts);
    for (int64_t i = 0; i < parts; ++i) {
      extents.push_back(std::clamp<SymInt>(extent - i * each, 0, each));
    }
  }
  return split(layer.input(0), axis, extents);
}

Value translate_transpose(const LayerContext& layer) {
  std::vector<int64_t> reversed(layer.input(0).rank());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return transpose(layer.input(0), layer.integers("perm", std::move(reversed)));
}

Value translate_pad(const LayerContext& layer) {
  const Value x = layer.input(0);
  const SymShape amounts = layer.extents(1, layer.opset < 2 ? "paddings" : "pads");
  const size_t count = layer.input(3) ? int64_t{layer.input(3).size()} : x.rank();
  require(amounts.size() == 2 * count, "it has {} pads, but needs two for each of {} axes",
          amounts.size(), count);
  const std::vector<int64_t> axes =
      distinct_axes(layer.input_or_attribute(3, "axes"), count, x.rank());
  SymShape before(x.rank());
  SymShape after(x.rank());
  for (size_t i = 0; i < count; ++i) {
    before[axes[i]] = amounts[i];
    after[axes[i]] = amounts[count + i];
  }
  const auto mode = layer.choice<PadMode>("mode", {{"constant", PadMode::constant},
                                                   {"edge", PadMode::edge},
                                                   {"reflect", PadMode::reflect},
                                                   {"wrap", PadMode::wrap}});
  Value fill;
  if (mode == PadMode::constant) {
    if (layer.input(2) && layer.input(2).size() > 0) fill = reshape(layer.input(2), {});
    if (layer.has("value")) fill = layer.graph.scalar(layer.real("value"), x.dtype());
  } else {
    layer.ignore({"value"});
  }
  return pad(x, std::move(before), std::move(after), mode, fill);
}

Value translate_centre_crop_pad(const LayerContext& layer) {
  const Value x = layer.input(0);
  const SymShape target = layer.input(1).sym_integers();
  const std::vector<int64_t> axes = distinct_axes(layer.integers("axes"), target.size(), x.rank());
  SymShape before(x.rank());
  SymShape after(x.rank());
  element_count(target);  // Throws unless the extents are within limits.
  for (size_t i = 0; i < axes.size(); ++i) {
    const SymInt growth = target[i] - x.dim(axes[i]);
    before[axes[i]] = growth / 2;
    after[axes[i]] = growth - growth / 2;
  }
  return pad(x, std::move(before), std::move(after));
}

template <Value (*move_op)(Value, int64_t, bool)>
Value move_blocks(const LayerContext& layer) {
  const bool blocks_innermost = layer.choice<bool>("mode", {{"DCR", false}, {"CRD", true}});
  return channels_first(
      move_op(channels_last(layer.input(0)), layer.integer("blocksize"), blocks_innermost));
}

Value translate_concat(const LayerContext& layer) {
  return concat_skipping_empty(layer.inputs,
                               layer.opset < 4 ? layer.integer("axis", 1) : layer.integer("axis"));
}

}  // namespace

Value concat_skipping_empty(Values parts, int64_t axis) {
  require(!parts.empty(), "there is nothing to concatenate");
  const Value reference_part = std::ranges::max(
      parts, {}, [](Value part) { return std::pair(part.size() > 0, part.rank()); });
  const int along = normalise_axis(axis, reference_part.rank());
  for (Value& part : parts) {
    if (part.size() > 0) continue;
    SymShape shape = reference_part.shape();
    shape[along] = along < part.rank() ? part.dim(along) : SymInt(0);
    // A part whose new shape wouldn't be empty is left as it is, so that `concat` reports it.
    if (element_count(shape) == 0) part = reshape(part, std::move(shape));
  }
  return concat(parts, along);
}

OperatorTable movement_operators() {
  return {
      {"CenterCropPad", translate_centre_crop_pad},
      {"Concat", translate_concat},
      {"DepthToSpace", move_blocks<depth_to_space>},
      {"Expand",
       [](const LayerContext& layer) {
         return broadcast(layer.input(0),
                          broadcast_shapes(layer.input(0).shape(), layer.input(1).sym_integers()));
       }},
      {"Pad", translate_pad},
      {"Slice", translate_slice},
      {"SpaceToDepth", move_blocks<space_to_depth>},
      {"Split", translate_split},
      {"Tile",
       [](const LayerContext& layer) {
         return tile(layer.input(0), layer.input(1).sym_integers());
       }},
      {"Transpose", translate_transpose},
  };
}

}  // namespace falconet::onnx
