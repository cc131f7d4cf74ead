// Layers that rearrange, select or make elements, and those that only route a tensor.

#include "ops/movement/movement.hpp"

#include <array>

#include "formats/armnn/layer.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/strided_slice.hpp"

namespace falconet::armnn {
namespace {

using namespace ops;

/// Descriptor: targetShape, in which one extent may be -1.
LayerTranslation parse_reshape(Layer& layer) {
  return [shape = layer.descriptor().integers(0)](const Values& in) {
    return reshape(raw(in[0]), shape);
  };
}

/// Descriptor: dimMappings, which has the source of each axis of the result.
LayerTranslation parse_transpose(Layer& layer) {
  return [order = unsigned_list(layer.descriptor(), 0)](const Values& in) {
    return transpose(raw(in[0]), order);
  };
}

/// Descriptor: dimMappings, which has the destination of each axis of the input.
LayerTranslation parse_permute(Layer& layer) {
  const Shape destinations = unsigned_list(layer.descriptor(), 0);
  Shape order(destinations.size(), -1);
  for (int64_t axis = 0; axis < std::ssize(order); ++axis) {
    const int64_t destination = destinations[axis];
    require(destination < std::ssize(order) && order[destination] < 0, "{} is no permutation",
            destinations);
    order[destination] = axis;
  }
  return [order](const Values& in) { return transpose(raw(in[0]), order); };
}

/// Descriptor: axis, numGroups.
LayerTranslation parse_channel_shuffle(Layer& layer) {
  const Table descriptor = layer.descriptor();
  const int64_t groups = unsigned_field(descriptor, 1);
  return [groups, axis = unsigned_field(descriptor, 0)](const Values& in) {
    const Value x = in[0];
    require(groups > 0 && x.dim(axis) % groups == 0, "axis {} doesn't divide into {} groups", axis,
            groups);
    SymShape shape = x.shape();
    shape[axis] /= groups;
    shape.insert(shape.begin() + axis, groups);
    return reshape(move_axis(reshape(x, shape), axis, axis + 1), x.shape());
  };
}

/// Descriptor: m_Multiples.
LayerTranslation parse_tile(Layer& layer) {
  return [repeats = unsigned_list(layer.descriptor(), 0)](const Values& in) {
    return tile(in[0], repeats);
  };
}

Value translate_reverse(const Values& in) { return reverse(in[0], in[1].integers()); }

/// A size of -1 takes the rest of its axis.
Value box_of(Value x, const Shape& starts, const Shape& sizes) {
  require(std::ssize(starts) == x.rank() && std::ssize(sizes) == x.rank(),
          "a view of {} from {} doesn't suit {}", sizes, starts, x.type());
  std::vector<Range> ranges;
  for (int axis = 0; axis < x.rank(); ++axis) {
    ranges.push_back(
        {starts[axis], sizes[axis] == -1 ? x.dim(axis) - starts[axis] : SymInt(sizes[axis])});
  }
  return slice(x, std::move(ranges));
}

/// Descriptor: begin, size. The sizes are unsigned, but older parsers store TFLite's -1 in them.
LayerTranslation parse_slice(Layer& layer) {
  const Table descriptor = layer.descriptor();
  return [starts = unsigned_list(descriptor, 0), sizes = descriptor.integers(1)](const Values& in) {
    return box_of(raw(in[0]), starts, sizes);
  };
}

/// Descriptor: begin, end, stride, beginMask, endMask, shrinkAxisMask, ellipsisMask, newAxisMask,
/// dataLayout.
LayerTranslation parse_strided_slice(Layer& layer) {
  const Table descriptor = layer.descriptor();
  descriptor.ignore({8});  // The lists are in the order of the axes, whatever the layout.
  const auto mask = [&](int field) { return descriptor.scalar<uint32_t>(field); };
  const SliceMasks masks{.begin = mask(3),
                         .end = mask(4),
                         .ellipsis = mask(6),
                         .new_axis = mask(7),
                         .shrink_axis = mask(5)};
  return [masks, begins = descriptor.integers(0), ends = descriptor.integers(1),
          steps = descriptor.integers(2)](const Values& in) {
    return strided_slice(raw(in[0]), begins, ends, steps, masks);
  };
}

/// Reads a list of UintVectors.
std::vector<Shape> unsigned_lists(const Table& table, int field) {
  std::vector<Shape> lists;
  for (const Table& list : table.tables(field)) lists.push_back(unsigned_list(list, 0));
  return lists;
}

/// Descriptor: origins, viewSizes, hasAxis, axis. The first is a Concat's descriptor.
LayerTranslation parse_splitter(Layer& layer) {
  const Table descriptor = layer.descriptor();
  descriptor.ignore({2, 3});  // The views give the axis.
  const std::vector<Shape> origins = unsigned_lists(descriptor.table(0), 3);
  const std::vector<Shape> sizes = unsigned_lists(descriptor, 1);
  require(origins.size() == sizes.size(), "it has {} origins, but {} sizes", origins.size(),
          sizes.size());
  return [=](const Values& in) {
    Values views;
    for (size_t i = 0; i < origins.size(); ++i) {
      views.push_back(box_of(in[0], origins[i], sizes[i]));
    }
    return views;
  };
}

/// An input of a Concat, and where it lies in the result.
struct PlacedInput {
  Value value;
  Shape origin;
};

/// Joins inputs whose origins are equal before `axis`. Arm NN can tile a result along several axes.
Value assemble(const std::vector<PlacedInput>& inputs, int axis) {
  if (axis == inputs.front().value.rank()) {
    require(inputs.size() == 1, "two of its inputs start at {}", inputs.front().origin);
    return inputs.front().value;
  }
  std::map<int64_t, std::vector<PlacedInput>> bands;
  for (const PlacedInput& input : inputs) bands[input.origin[axis]].push_back(input);
  Values parts;
  SymInt end = 0;
  for (const auto& [start, band] : bands) {
    if (start != end) unsupported("its inputs overlap or leave a gap along axis {}", axis);
    parts.push_back(assemble(band, axis + 1));
    end += parts.back().dim(axis);
  }
  return concat(parts, axis);
}

Values rescaled(Values parts, const ElementType& element) {
  for (Value& part : parts) part = rescale(part, element);
  return parts;
}

/// Descriptor: concatAxis, numViews, numDimensions, viewOrigins. Arm NN goes by the origins, and
/// its users often leave the axis at 0. The origins mean nothing if an input's shape is open.
LayerTranslation parse_concat(Layer& layer) {
  const Table descriptor = layer.descriptor();
  descriptor.ignore({1, 2});  // The origins give both numbers.
  const int64_t axis = unsigned_field(descriptor, 0);
  const std::vector<Shape> origins = unsigned_lists(descriptor, 3);
  require(!origins.empty() && origins.size() == layer.inputs.size(),
          "it has {} inputs, but {} origins", layer.inputs.size(), origins.size());
  const bool is_fixed = std::ranges::all_of(layer.inputs, &DeclaredType::is_fixed);
  return [=, element = layer.output().element](const Values& in) {
    const Values parts = rescaled(in, element);
    if (!is_fixed) return concat(parts, axis);
    std::vector<PlacedInput> inputs;
    for (size_t i = 0; i < parts.size(); ++i) {
      require(std::ssize(origins[i]) == parts[0].rank() && parts[i].rank() == parts[0].rank(),
              "its inputs and their origins must all have one rank");
      inputs.push_back({parts[i], origins[i]});
    }
    return assemble(inputs, 0);
  };
}

/// Descriptor: axis, numInputs, inputShape. The axis may be negative, as a Slice's size may.
LayerTranslation parse_stack(Layer& layer) {
  const Table descriptor = layer.descriptor();
  descriptor.ignore({1, 2});  // The inputs give both.
  require(!layer.inputs.empty(), "it has no inputs");
  return [axis = descriptor.integer(0), element = layer.output().element](const Values& in) {
    return stack(rescaled(in, element), axis);
  };
}

/// Descriptor: padList, padValue, paddingMode. A quantised tensor's padValue is the stored integer.
LayerTranslation parse_pad(Layer& layer) {
  const Table descriptor = layer.descriptor();
  const Margins margins(descriptor, 0);
  const double fill = descriptor.real(1);
  const PadMode mode = choose(std::array{PadMode::constant, PadMode::reflect, PadMode::symmetric},
                              descriptor, 2, "mode");
  return [=, element = layer.output().element](const Values& in) {
    const Value x = rescale(in[0], element);
    return pad(x, margins.before, margins.after, mode, scalar_like(x, fill));
  };
}

/// Descriptor: axis.
LayerTranslation parse_gather(Layer& layer) {
  return [axis = layer.descriptor().integer(0)](const Values& in) {
    return gather(in[0], in[1], axis);
  };
}

Value translate_gather_nd(const Values& in) { return gather_nd(in[0], in[1]); }

/// The inputs are x or else the shape of a tensor of zeros, the indices and the updates.
/// Descriptor: m_Function, m_InputEnabled, m_Axis, m_AxisEnabled.
LayerTranslation parse_scatter_nd(Layer& layer) {
  const Table descriptor = layer.descriptor();
  if (descriptor.flag(3)) unsupported("scattering along an axis isn't supported, as in Arm NN");
  descriptor.ignore({2});
  using enum Combine;
  const Combine combine =
      choose(std::array{replace, add, add, max, min}, descriptor, 0, "function");
  const bool subtracts = descriptor.code(0) == 2;
  return [=, has_input = descriptor.flag(1, true)](const Values& in) {
    const Value updates = real_values(in[2]);
    const Value x = has_input ? real_values(in[0])
                              : filled(updates.graph(), {updates.dtype(), in[0].sym_integers()}, 0);
    return scatter_nd(x, in[1], subtracts ? -updates : updates, combine);
  };
}

/// The input is the result's shape, which needn't be read if the file declares it. Descriptor:
/// value.
LayerTranslation parse_fill(Layer& layer) {
  return [value = layer.descriptor().real(0), declared = layer.output()](const Values& in) {
    const SymShape shape = declared.is_fixed() ? SymShape(*declared.shape) : in[0].sym_integers();
    const Value element = in[0].graph().scalar(value, DType::float32);
    return broadcast(requantise(element, declared.element), shape);
  };
}

Value translate_rank(const Values& in) { return in[0].graph().scalar(in[0].rank(), DType::int32); }

Value translate_shape(const Values& in) {
  return in[0].graph().shape_tensor({DType::int64, {in[0].rank()}}, in[0].shape());
}

/// Arm NN has no kernel for Switch or Merge, so they follow TensorFlow, whose graphs they came
/// from. Switch passes its first input to its second output if the predicate holds, and else to its
/// first.
Values translate_switch(const Values& in) {
  return real_values(in[1]).real() != 0 ? Values{{}, in[0]} : Values{in[0], {}};
}

LayerTranslation parse_merge(Layer& layer) {
  layer.ends_branch = true;
  return [](const Values& in) { return in[0] ? in[0] : in[1]; };
}

LayerTranslation parse_output(Layer& layer) {
  layer.ends_branch = true;
  return [](const Values& in) {
    require(static_cast<bool>(in[0]), "it lies on the branch that a Switch hasn't taken");
    return in[0];
  };
}

constexpr auto movement_entries = std::to_array<LayerEntry>({
    {11, "Output", 1, parse_output},
    {12, "Permute", 1, parse_permute},
    {14, "Reshape", 1, parse_reshape},
    {22, "Pad", 1, parse_pad},
    {28, "StridedSlice", 1, parse_strided_slice},
    {29, "Gather", 2, parse_gather},
    {31, "Merger", varying, parse_concat},
    {33, "Splitter", 1, parse_splitter},
    {39, "Merge", 2, parse_merge},
    {40, "Switch", 2, no_descriptor<translate_switch>},
    {41, "Concat", varying, parse_concat},
    {46, "Stack", varying, parse_stack},
    {49, "Slice", 1, parse_slice},
    {56, "Transpose", 1, parse_transpose},
    {58, "Fill", 1, parse_fill},
    {59, "Rank", 1, no_descriptor<translate_rank>},
    {63, "Shape", 1, no_descriptor<translate_shape>},
    {65, "ChannelShuffle", 1, parse_channel_shuffle},
    {68, "GatherNd", 2, no_descriptor<translate_gather_nd>},
    {71, "ReverseV2", 2, no_descriptor<translate_reverse>},
    {72, "Tile", 1, parse_tile},
    {73, "ScatterNd", 3, parse_scatter_nd},
});

}  // namespace

std::span<const LayerEntry> movement_layers() { return movement_entries; }

}  // namespace falconet::armnn
