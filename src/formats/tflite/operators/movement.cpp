// Operators that rearrange elements by amounts that are known while specialising.

#include "ops/movement/movement.hpp"

#include <array>
#include <numeric>

#include "formats/tflite/operator.hpp"
#include "ops/movement/blocks.hpp"
#include "ops/reduction/dilation.hpp"

namespace falconet::tflite {
namespace {

using namespace ops;

/// The reader expands sparse weights.
Value same(const Inputs& in) { return in[0]; }

/// Where the wanted shape has a 0, its -1 takes what the other extents that aren't 0 leave.
Shape closed_for_empty(Shape shape, Shape input) {
  const auto open = std::ranges::find(shape, -1);
  if (open == shape.end() || std::ranges::count(shape, 0) == 0) return shape;
  Shape rest = shape;
  std::erase_if(rest, [](int64_t extent) { return extent == 0 || extent == -1; });
  std::erase(input, 0);
  *open = element_count(input) / element_count(rest);
  return shape;
}

/// The shape is an input if that is a vector, and else an option, in which [0] means a scalar.
Rule reshaping(const Layer& layer) {
  Shape option = layer.options.integers(0);
  if (option.empty()) option = layer.output().shape;
  if (option == Shape{0}) option.clear();
  return [=](const Inputs& in) {
    const bool is_input = in[1] && in[1].rank() == 1;
    return reshape(in[0], closed_for_empty(is_input ? in[1].integers() : option, in[0].shape()));
  };
}

Rule squeezing(const Layer& layer) {
  return [axes = layer.options.integers(0)](const Inputs& in) {
    if (!axes.empty()) return squeeze(in[0], axes);
    Shape shape = in[0].shape();
    std::erase(shape, 1);
    return reshape(in[0], std::move(shape));
  };
}

Value expanded(const Inputs& in) { return unsqueeze(in[0], {in[1].integer()}); }
Value permuted(const Inputs& in) { return transpose(in[0], in[1].integers()); }
Value reversed(const Inputs& in) { return reverse(in[0], in[1].integers()); }
Value tiled(const Inputs& in) { return tile(in[0], in[1].integers()); }
Value broadcast_to(const Inputs& in) { return broadcast(in[0], in[1].integers()); }

Values rescaled(const Inputs& in, const ElementType& element) {
  Values parts;
  for (const Value& part : in.all()) parts.push_back(rescale(part, element));
  return parts;
}

Rule concatenation(const Layer& layer) {
  const int axis = layer.options.integer(0);
  const Ending ending(layer, layer.options.code(1));
  return [=](const Inputs& in) {
    const Values parts = rescaled(in, ending.element);
    return ending(in[0].rank() == 0 ? stack(parts, axis) : concat(parts, axis));
  };
}

Rule packing(const Layer& layer) {
  layer.options.ignore({0});  // values_count is the number of inputs.
  return [axis = layer.options.integer(1), element = layer.output().element()](const Inputs& in) {
    return stack(rescaled(in, element), axis);
  };
}

Rule unpacking(const Layer& layer) {
  layer.options.ignore({0});  // num is the number of outputs.
  return [axis = layer.options.integer(1), count = std::ssize(layer.outputs)](const Inputs& in) {
    require(in[0].dim(axis) == count, "axis {} must have the extent {}, one for each output", axis,
            count);
    return unstack(in[0], axis);
  };
}

Rule even_splitting(const Layer& layer) {
  layer.options.ignore({0});  // num_splits is the number of outputs.
  require(!layer.outputs.empty(), "it has no outputs");
  return [count = std::ssize(layer.outputs)](const Inputs& in) {
    const int64_t axis = in[0].integer();
    return split(in[1], axis, Shape(count, in[1].dim(axis) / count));
  };
}

Value sliced(const Inputs& in) {
  const Value x = in[0];
  const Shape starts = integers_of(in[1], x.rank(), "begin");
  const Shape sizes = integers_of(in[2], x.rank(), "size");
  std::vector<Range> ranges;
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(starts[axis] >= 0, "it begins at {}, which is negative", starts);
    ranges.push_back({starts[axis], sizes[axis] == -1 ? x.dim(axis) - starts[axis] : sizes[axis]});
  }
  return slice(x, std::move(ranges));
}

/// One size may be -1, which takes the rest.
Values uneven_split(const Inputs& in) {
  const int64_t axis = in[2].integer();
  Shape sizes = in[1].integers();
  if (const auto open = std::ranges::find(sizes, -1); open != sizes.end()) {
    *open = 0;
    const int64_t taken = std::accumulate(sizes.begin(), sizes.end(), int64_t{0}, checked_add);
    require(taken >= 0, "its sizes {} are negative", sizes);
    *open = in[0].dim(axis) - taken;
  }
  return split(in[0], axis, sizes);
}

/// NumPy's indexing. Bit i of each mask describes entry i of the inputs begin, end and strides.
struct StridedSlice {
  uint32_t open_begins;
  uint32_t open_ends;
  uint32_t ellipses;
  uint32_t new_axes;
  uint32_t dropped_axes;
  /// Whether an end counts from its begin.
  bool ends_are_offsets;

  static bool has(uint32_t mask, size_t entry) { return (mask >> entry & 1) != 0; }

  Range range(size_t entry, int64_t begin, int64_t end, int64_t step, int64_t extent) const {
    if (has(open_begins, entry)) begin = step > 0 ? 0 : -1;
    if (begin < 0 && begin >= -extent) begin += extent;
    if (has(dropped_axes, entry)) return {begin, 1};
    if (ends_are_offsets) end = checked_add(end, std::clamp<int64_t>(begin, 0, extent));
    if (has(open_ends, entry)) end = step > 0 ? extent : -extent - 1;
    return Range::python(begin, end, step, extent);
  }

  Value operator()(const Inputs& in) const {
    const Value x = in[0];
    const size_t count = in[1].size();
    require(count < 32, "it has {} indices, but at most 31 are allowed", count);
    const Shape begins = in[1].integers();
    const Shape ends = integers_of(in[2], in[1].size(), "end");
    const Shape steps = integers_of(in[3], in[1].size(), "strides");
    int64_t spare = x.rank();
    for (size_t entry = 0; entry < count; ++entry) spare -= has(ellipses | new_axes, entry) ? 0 : 1;
    require(spare >= 0, "it has more indices than its input has axes");

    std::vector<Range> ranges;
    Shape shape;
    const auto next_extent = [&] { return x.shape()[ranges.size()]; };
    const auto keep_spare_axes = [&] {
      for (; spare > 0; --spare) ranges.push_back({0, shape.emplace_back(next_extent())});
    };
    for (size_t entry = 0; entry < count; ++entry) {
      if (has(ellipses, entry)) {
        keep_spare_axes();
      } else if (has(new_axes, entry)) {
        shape.push_back(1);
      } else {
        ranges.push_back(range(entry, begins[entry], ends[entry], steps[entry], next_extent()));
        if (!has(dropped_axes, entry)) shape.push_back(ranges.back().count);
      }
    }
    keep_spare_axes();
    return reshape(slice(x, std::move(ranges)), std::move(shape));
  }
};

Rule strided_slicing(const Layer& layer) {
  const auto mask = [&](int field) { return layer.options.scalar<uint32_t>(field); };
  return StridedSlice{mask(0), mask(1), mask(2), mask(3), mask(4), layer.options.flag(5)};
}

/// An input of [axes, 2], as its two columns.
struct Margins {
  Margins(Value amounts, int64_t axes) {
    const Shape pairs = integers_of(amounts, 2 * axes, "paddings");
    require(std::ranges::all_of(pairs, [](int64_t amount) { return amount >= 0; }),
            "its paddings {} are negative", pairs);
    for (int64_t axis = 0; axis < axes; ++axis) {
      before.push_back(pairs[2 * axis]);
      after.push_back(pairs[2 * axis + 1]);
    }
  }

  Shape before;
  Shape after;
};

Value padded(const Inputs& in) {
  const Margins margins(in[1], in[0].rank());
  return pad(in[0], margins.before, margins.after, PadMode::constant, in[2]);
}

Rule mirroring(const Layer& layer) {
  const int code = layer.options.code(0);
  if (code > 1) unsupported("its mode, number {}, is unknown", code);
  const PadMode mode = code == 0 ? PadMode::reflect : PadMode::symmetric;
  return [=](const Inputs& in) {
    const Margins margins(in[1], in[0].rank());
    return pad(in[0], margins.before, margins.after, mode);
  };
}

Value dilated(const Inputs& in) {
  return dilate(in[0], integers_of(in[1], in[0].rank(), "dilations"), in[2]);
}

template <Value (*exchange)(Value, int64_t, bool)>
Rule with_depth(const Layer& layer) {
  return [block = layer.options.integer(0)](const Inputs& in) {
    return exchange(in[0], block, false);
  };
}

template <Value (*exchange)(Value, const Shape&, const Shape&, const Shape&)>
Value with_batch(const Inputs& in) {
  const Margins margins(in[2], in[1].size());
  return exchange(in[0], in[1].integers(), margins.before, margins.after);
}

constexpr auto movement_entries = std::to_array<OperatorEntry>({
    {2, "CONCATENATION", concatenation},
    {5, "DEPTH_TO_SPACE", with_depth<depth_to_space>},
    {22, "RESHAPE", reshaping},
    {26, "SPACE_TO_DEPTH", with_depth<space_to_depth>},
    {34, "PAD", plain<padded>},
    {37, "BATCH_TO_SPACE_ND", plain<with_batch<batch_to_space>>},
    {38, "SPACE_TO_BATCH_ND", plain<with_batch<space_to_batch>>},
    {39, "TRANSPOSE", plain<permuted>},
    {43, "SQUEEZE", squeezing},
    {45, "STRIDED_SLICE", strided_slicing},
    {49, "SPLIT", even_splitting},
    {60, "PADV2", plain<padded>},
    {65, "SLICE", plain<sliced>},
    {69, "TILE", plain<tiled>},
    {70, "EXPAND_DIMS", plain<expanded>},
    {83, "PACK", packing},
    {88, "UNPACK", unpacking},
    {100, "MIRROR_PAD", mirroring},
    {102, "SPLIT_V", ignoring<uneven_split, 0>},
    {105, "REVERSE_V2", plain<reversed>},
    {124, "DENSIFY", plain<same>},
    {130, "BROADCAST_TO", plain<broadcast_to>},
    {203, "DILATE", plain<dilated>},
});

}  // namespace

std::span<const OperatorEntry> movement_operators() { return movement_entries; }

}  // namespace falconet::tflite
