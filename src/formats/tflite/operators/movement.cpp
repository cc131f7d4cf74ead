// Operators that rearrange elements in a pattern that is known while planning: reshaping, slicing,
// splitting, joining, padding, transposing, tiling, and moving blocks between space and depth or
// batch.

#include "ops/movement/movement.hpp"

#include <array>
#include <numeric>

#include "formats/tflite/operator.hpp"
#include "ops/movement/blocks.hpp"
#include "ops/movement/strided_slice.hpp"
#include "ops/reduction/dilation.hpp"

namespace falconet::tflite {
namespace {

using namespace ops;

/// DENSIFY has nothing to do, since the reader expands sparse weights.
Value translate_densify(const Inputs& in) { return in[0]; }

/// Resolves the -1 in the new shape of an empty tensor, where dividing the sizes would be 0 / 0.
/// The extents of 0 are left out of both sizes.
SymShape resolve_for_empty(SymShape shape, SymShape input) {
  const auto open = std::ranges::find(shape, -1);
  if (open == shape.end() || std::ranges::count(shape, 0) == 0) return shape;
  SymShape rest = shape;
  std::erase_if(rest, [](SymInt extent) { return extent == 0 || extent == -1; });
  std::erase(input, 0);
  *open = element_count(input) / element_count(rest);
  return shape;
}

/// The new shape is the second input if that is a vector. Otherwise it is the option new_shape, in
/// which [0] means a scalar.
LayerTranslation parse_reshape(const Layer& layer) {
  SymShape option = layer.options.integers(0);
  if (option.empty()) option = layer.output().shape;
  if (option == SymShape{0}) option.clear();
  return [=](const Inputs& in) {
    const bool is_input = in[1] && in[1].rank() == 1;
    return reshape(in[0],
                   resolve_for_empty(is_input ? in[1].sym_integers() : option, in[0].shape()));
  };
}

/// Options: squeeze_dims.
LayerTranslation parse_squeeze(const Layer& layer) {
  return [axes = layer.options.integers(0)](const Inputs& in) {
    if (!axes.empty()) return squeeze(in[0], axes);
    SymShape shape = in[0].shape();
    std::erase(shape, 1);
    return reshape(in[0], std::move(shape));
  };
}

Value translate_expand_dims(const Inputs& in) { return unsqueeze(in[0], {in[1].integer()}); }
Value translate_transpose(const Inputs& in) { return transpose(in[0], in[1].integers()); }
Value translate_reverse_v2(const Inputs& in) { return reverse(in[0], in[1].integers()); }
Value translate_tile(const Inputs& in) { return tile(in[0], in[1].sym_integers()); }
Value translate_broadcast_to(const Inputs& in) { return broadcast(in[0], in[1].sym_integers()); }

Values rescaled(const Inputs& in, const ElementType& element) {
  Values parts;
  for (const Value& part : in.all()) parts.push_back(rescale(part, element));
  return parts;
}

/// Options: axis, fused_activation_function.
LayerTranslation parse_concatenation(const Layer& layer) {
  const int axis = layer.options.integer(0);
  const FusedActivation fused_activation(layer, layer.options.code(1));
  return [=](const Inputs& in) {
    const Values parts = rescaled(in, fused_activation.output_type);
    return fused_activation(in[0].rank() == 0 ? stack(parts, axis) : concat(parts, axis));
  };
}

/// Options: values_count, axis.
LayerTranslation parse_pack(const Layer& layer) {
  layer.options.ignore({0});  // values_count is the number of inputs.
  return [axis = layer.options.integer(1), element = layer.output().element()](const Inputs& in) {
    return stack(rescaled(in, element), axis);
  };
}

/// Options: num, axis.
LayerTranslation parse_unpack(const Layer& layer) {
  layer.options.ignore({0});  // num is the number of outputs.
  return [axis = layer.options.integer(1), count = std::ssize(layer.outputs)](const Inputs& in) {
    require(in[0].dim(axis) == count, "axis {} must have the extent {}, one for each output", axis,
            count);
    return unstack(in[0], axis);
  };
}

/// The axis is the first input, and the tensor the second.
LayerTranslation parse_split(const Layer& layer) {
  layer.options.ignore({0});  // num_splits is the number of outputs.
  require(!layer.outputs.empty(), "it has no outputs");
  return [count = std::ssize(layer.outputs)](const Inputs& in) {
    const int64_t axis = in[0].integer();
    return split(in[1], axis, SymShape(count, in[1].dim(axis) / count));
  };
}

Value translate_slice(const Inputs& in) {
  const Value x = in[0];
  const SymShape starts = integers_of(in[1], x.rank(), "begin");
  const SymShape sizes = integers_of(in[2], x.rank(), "size");
  std::vector<Range> ranges;
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(starts[axis] >= 0, "it begins at {}, which is negative", starts);
    ranges.push_back({starts[axis], sizes[axis] == -1 ? x.dim(axis) - starts[axis] : sizes[axis]});
  }
  return slice(x, std::move(ranges));
}

/// The inputs are x, the sizes and the axis. One size may be -1, which takes the rest.
Values translate_split_v(const Inputs& in) {
  const int64_t axis = in[2].integer();
  SymShape sizes = in[1].sym_integers();
  if (const auto open = std::ranges::find(sizes, -1); open != sizes.end()) {
    *open = 0;
    const SymInt taken =
        std::accumulate(sizes.begin(), sizes.end(), SymInt(), checked_add<SymInt, SymInt>);
    require(taken >= 0, "its sizes {} are negative", sizes);
    *open = in[0].dim(axis) - taken;
  }
  return split(in[0], axis, sizes);
}

/// Options: begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask, offset.
LayerTranslation parse_strided_slice(const Layer& layer) {
  const auto mask = [&](int field) { return layer.options.scalar<uint32_t>(field); };
  const SliceMasks masks{mask(0), mask(1), mask(2), mask(3), mask(4), layer.options.flag(5)};
  return [masks](const Inputs& in) {
    return strided_slice(in[0], in[1].sym_integers(), integers_of(in[2], in[1].size(), "end"),
                         integers_of(in[3], in[1].size(), "strides"), masks);
  };
}

/// The padding before and after each axis, from an input of [axes, 2].
struct Paddings {
  Paddings(Value amounts, int64_t axes) {
    const SymShape pairs = integers_of(amounts, 2 * axes, "paddings");
    require(std::ranges::all_of(pairs, [](SymInt amount) { return amount >= 0; }),
            "its paddings {} are negative", pairs);
    for (int64_t axis = 0; axis < axes; ++axis) {
      before.push_back(pairs[2 * axis]);
      after.push_back(pairs[2 * axis + 1]);
    }
  }

  SymShape before;
  SymShape after;
};

Value translate_pad(const Inputs& in) {
  const Paddings paddings(in[1], in[0].rank());
  return pad(in[0], paddings.before, paddings.after, PadMode::constant, in[2]);
}

/// Options: mode.
LayerTranslation parse_mirror_pad(const Layer& layer) {
  const int code = layer.options.code(0);
  if (code > 1) unsupported("its mode, number {}, is unknown", code);
  const PadMode mode = code == 0 ? PadMode::reflect : PadMode::symmetric;
  return [=](const Inputs& in) {
    const Paddings paddings(in[1], in[0].rank());
    return pad(in[0], paddings.before, paddings.after, mode);
  };
}

Value translate_dilate(const Inputs& in) {
  return dilate(in[0], integers_of(in[1], in[0].rank(), "dilations"), in[2]);
}

/// DEPTH_TO_SPACE or SPACE_TO_DEPTH. Options: block_size.
template <Value (*move_op)(Value, int64_t, bool)>
LayerTranslation parse_depth_blocks(const Layer& layer) {
  return
      [block = layer.options.integer(0)](const Inputs& in) { return move_op(in[0], block, false); };
}

/// BATCH_TO_SPACE_ND or SPACE_TO_BATCH_ND. The inputs are x, the block's shape, and the crops or
/// paddings.
template <Value (*move_op)(Value, const SymShape&, const SymShape&, const SymShape&)>
Value translate_batch_blocks(const Inputs& in) {
  const Paddings paddings(in[2], in[1].size());
  return move_op(in[0], in[1].integers(), paddings.before, paddings.after);
}

constexpr auto movement_entries = std::to_array<OperatorEntry>({
    {2, "CONCATENATION", parse_concatenation},
    {5, "DEPTH_TO_SPACE", parse_depth_blocks<depth_to_space>},
    {22, "RESHAPE", parse_reshape},
    {26, "SPACE_TO_DEPTH", parse_depth_blocks<space_to_depth>},
    {34, "PAD", no_options<translate_pad>},
    {37, "BATCH_TO_SPACE_ND", no_options<translate_batch_blocks<batch_to_space>>},
    {38, "SPACE_TO_BATCH_ND", no_options<translate_batch_blocks<space_to_batch>>},
    {39, "TRANSPOSE", no_options<translate_transpose>},
    {43, "SQUEEZE", parse_squeeze},
    {45, "STRIDED_SLICE", parse_strided_slice},
    {49, "SPLIT", parse_split},
    {60, "PADV2", no_options<translate_pad>},
    {65, "SLICE", no_options<translate_slice>},
    {69, "TILE", no_options<translate_tile>},
    {70, "EXPAND_DIMS", no_options<translate_expand_dims>},
    {83, "PACK", parse_pack},
    {88, "UNPACK", parse_unpack},
    {100, "MIRROR_PAD", parse_mirror_pad},
    {102, "SPLIT_V", ignoring_options<translate_split_v, 0>},
    {105, "REVERSE_V2", no_options<translate_reverse_v2>},
    {124, "DENSIFY", no_options<translate_densify>},
    {130, "BROADCAST_TO", no_options<translate_broadcast_to>},
    {203, "DILATE", no_options<translate_dilate>},
});

}  // namespace

std::span<const OperatorEntry> movement_operators() { return movement_entries; }

}  // namespace falconet::tflite
