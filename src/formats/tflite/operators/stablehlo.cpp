// The StableHLO operators that LiteRT has kernels for, by the StableHLO specification. CASE and
// COMPOSITE are in control_flow.cpp, and RNG_BIT_GENERATOR is in rng_bit_generator.cpp.

#include <array>

#include "formats/tflite/reader.hpp"
#include "formats/tflite/schema.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/dilation.hpp"

namespace falconet::tflite {
namespace {

using namespace ops;

/// StableHLO defines add and maximum on booleans as OR, and multiply and minimum as AND.
template <Scalar on_numbers, Scalar on_booleans>
Value arithmetic(const Inputs& in) {
  return map(in[0].dtype() == DType::boolean ? on_booleans : on_numbers,
             {real_values(in[0]), real_values(in[1])});
}

template <Scalar op>
Value bitwise(const Inputs& in) {
  return map(op, {raw(in[0]), raw(in[1])});
}

/// An option that has a number for each of x's axes, or is left out and means `otherwise`.
SymShape for_each_axis(const SymShape& option, Value x, int64_t otherwise, std::string_view name) {
  if (option.empty()) return SymShape(x.rank(), otherwise);
  require(std::ssize(option) == x.rank(), "its {}, {}, must have a number for each axis of {}",
          name, option, x.type());
  return option;
}

/// The inputs are x and the value to pad with. A negative amount at an edge crops. Options:
/// edge_padding_low, edge_padding_high, interior_padding.
LayerTranslation parse_stablehlo_pad(const Layer& layer) {
  const SymShape low = layer.options.list<int64_t>(0);
  const SymShape high = layer.options.list<int64_t>(1);
  SymShape dilations = layer.options.list<int64_t>(2);
  for (SymInt& interior : dilations) {
    require(interior >= 0, "its interior_padding has the negative amount {}", interior);
    interior = checked_add(interior, 1);
  }
  return [=](const Inputs& in) {
    const Value x = real_values(in[0]);
    const Value fill = real_values(in[1]);
    return pad(dilate(x, for_each_axis(dilations, x, 1, "interior_padding"), fill),
               for_each_axis(low, x, 0, "edge_padding_low"),
               for_each_axis(high, x, 0, "edge_padding_high"), PadMode::constant, fill);
  };
}

/// How the body subgraph of a scatter or a reduction combines the old value with the new one.
struct Combiner {
  /// Empty if it keeps the old value.
  std::optional<Combine> combine;
  /// Set for AND and OR, which are the minimum and the maximum only on booleans.
  bool needs_booleans = false;

  void check(Value x) const {
    if (needs_booleans && x.dtype() != DType::boolean) {
      unsupported("its body is a logical operator, which can't combine {}", x.dtype());
    }
  }
};

/// StableHLO allows any computation. Like LiteRT, this recognises a body of at most one operator.
Combiner read_body(const Layer& layer, int subgraph_field, size_t inputs) {
  if (layer.inputs.size() > inputs) unsupported("only one tensor at a time is supported");
  const int subgraph = layer.options.integer(subgraph_field);
  const SharedRegion region = layer.model->region(subgraph);
  require(region->inputs.size() == 2 && region->outputs.size() == 1,
          "its body must have 2 inputs and 1 output, but has {} and {}", region->inputs.size(),
          region->outputs.size());
  if (region->outputs[0] == region->inputs[0]) return {};
  if (region->outputs[0] == region->inputs[1]) return {Combine::replace};

  constexpr auto bodies = std::to_array<std::pair<std::string_view, Combiner>>({
      {"ADD", {Combine::add}},
      {"LOGICAL_AND", {Combine::min, true}},
      {"LOGICAL_OR", {Combine::max, true}},
      {"MAXIMUM", {Combine::max}},
      {"MINIMUM", {Combine::min}},
      {"MUL", {Combine::mul}},
      {"STABLEHLO_ADD", {Combine::add}},
      {"STABLEHLO_AND", {Combine::min, true}},
      {"STABLEHLO_MAXIMUM", {Combine::max}},
      {"STABLEHLO_MINIMUM", {Combine::min}},
      {"STABLEHLO_MULTIPLY", {Combine::mul}},
  });
  const std::vector<Table> tables =
      layer.model->subgraph(subgraph).tables(field::subgraph::operators);
  if (tables.size() == 1 && region->operators.size() == 1) {
    const Operator& op = region->operators.front();
    // ADD and MUL have a fused activation as their first option, and the others have no options.
    const bool is_plain = tables.front().table(field::op::options).code(0) == 0 &&
                          op.outputs == region->outputs &&
                          std::ranges::is_permutation(op.inputs, region->inputs);
    for (const auto& [kind, body] : bodies) {
      if (is_plain && kind == op.kind) return body;
    }
  }
  unsupported("its body must be one sum, product, minimum, maximum, AND or OR of its two inputs");
}

/// The inputs are x and the initial value, which also fills the padding and the base's dilation.
/// Options: window_dimensions, window_strides, base_dilations, window_dilations, padding, and the
/// body's subgraph.
LayerTranslation parse_stablehlo_reduce_window(const Layer& layer) {
  const Combiner body = read_body(layer, 5, 2);
  if (!body.combine || body.combine == Combine::replace) {
    unsupported("its body must combine its two inputs, but returns one of them");
  }
  // In the order of Combine, after `replace`.
  constexpr std::array kinds{Reduction::sum, Reduction::product, Reduction::min, Reduction::max};
  const Reduction kind = kinds.at(static_cast<size_t>(*body.combine) - 1);
  const SymShape sizes = layer.options.list<int64_t>(0);
  const SymShape strides = layer.options.list<int64_t>(1);
  const SymShape base_dilations = layer.options.list<int64_t>(2);
  const SymShape dilations = layer.options.list<int64_t>(3);
  const SymShape padding = layer.options.list<int64_t>(4);
  SymShape low;
  SymShape high;
  for (size_t i = 0; i < padding.size(); ++i) (i % 2 == 0 ? low : high).push_back(padding[i]);
  require(low.size() == high.size(), "its padding, {}, must be pairs", padding);
  return [=](const Inputs& in) {
    Value x = real_values(in[0]);
    const Value initial = real_values(in[1]);
    body.check(x);
    x = dilate(x, for_each_axis(base_dilations, x, 1, "base_dilations"), initial);
    x = pad(x, for_each_axis(low, x, 0, "low padding"), for_each_axis(high, x, 0, "high padding"),
            PadMode::constant, initial);
    return reduce_windows(kind, x, initial, sizes, for_each_axis(strides, x, 1, "window_strides"),
                          for_each_axis(dilations, x, 1, "window_dilations"));
  };
}

bool contains(const SymShape& axes, int64_t axis) { return std::ranges::count(axes, axis) > 0; }

void require_axes(const SymShape& axes, int64_t rank, std::string_view role) {
  const auto is_valid = [&](int64_t axis) {
    return axis >= 0 && axis < rank && std::ranges::count(axes, axis) == 1;
  };
  require(std::ssize(axes) <= rank && std::ranges::all_of(axes, is_valid),
          "its {}, {}, must be different axes of a tensor of rank {}", role, axes, rank);
}

/// StableHLO's gather reads a window of its operand at each of a batch of start indices, and its
/// scatter writes one. "The windows" below are the tensor that holds them all: a gather's result,
/// or a scatter's updates.
struct DimensionNumbers {
  /// offset_dims, or update_window_dims: the axes of the windows that run within one window. The
  /// others run over the batch of starts.
  SymShape window_axes;
  /// collapsed_slice_dims, or inserted_window_dims: the operand's axes along which a window has one
  /// element, and which the windows leave out.
  SymShape collapsed_axes;
  /// start_index_map, or scatter_dims_to_operand_dims: the operand's axis for each number of a
  /// start.
  SymShape start_axes;
  /// index_vector_dim: the axis of the indices along which a start lies. If it equals their rank, a
  /// start is one number.
  int64_t index_axis;

  /// Checks the numbers, and gives the indices as int64 [batch..., numbers of a start].
  Value starts(Value x, Value indices) const {
    require(is_integer(indices.dtype()) && index_axis >= 0 && index_axis <= indices.rank(),
            "its indices must be integers with the index_vector_dim {}, but are {}", index_axis,
            indices.type());
    indices = raw(indices);
    // The largest would otherwise wrap, and be negative.
    if (indices.dtype() == DType::uint64) indices = clamp(indices, 0, 0x1p62);
    indices = index_axis == indices.rank() ? unsqueeze(indices, {-1})
                                           : move_axis(indices, index_axis, -1);
    require_axes(collapsed_axes, x.rank(), "collapsed dimensions");
    require_axes(start_axes, x.rank(), "indexed dimensions");
    require_axes(window_axes, indices.rank() - 1 + std::ssize(window_axes), "window dimensions");
    require(std::ranges::is_sorted(window_axes) &&
                std::ssize(window_axes) + std::ssize(collapsed_axes) == x.rank(),
            "its window dimensions, {}, must rise, with one for each axis of {} but {}",
            window_axes, x.type(), collapsed_axes);
    require(indices.dim(-1) == std::ssize(start_axes),
            "its indices have {} numbers each, but it indexes the dimensions {}", indices.dim(-1),
            start_axes);
    return cast(indices, DType::int64);
  }

  /// The axes of the windows, with those of the batch first.
  SymShape batch_first(int64_t rank) const {
    SymShape order;
    for (int64_t axis = 0; axis < rank; ++axis) {
      if (!contains(window_axes, axis)) order.push_back(axis);
    }
    order.insert(order.end(), window_axes.begin(), window_axes.end());
    return order;
  }
};

/// Where the windows lie in the operand, which is viewed as a matrix. The trailing axes that every
/// window covers whole form its rows, so that one index moves a whole row.
struct WindowRows {
  /// A gather moves a window that sticks out back inside, and a scatter drops what sticks out.
  enum class Outside : uint8_t { clamped, dropped };

  WindowRows(const SymShape& operand, const SymShape& window, Value starts,
             const SymShape& start_axes, Outside outside) {
    int axes = static_cast<int>(operand.size());
    while (axes > 0 && window[axes - 1] == operand[axes - 1] && !contains(start_axes, axes - 1))
      --axes;
    count = element_count(operand, 0, axes);
    width = element_count(operand, axes, static_cast<int>(operand.size()));
    Graph& graph = starts.graph();
    SymShape column(axes + 1, 1);
    column[0] = element_count(starts.shape(), 0, starts.rank() - 1);
    positions = filled(graph, {DType::int64, column}, 0);
    Value is_inside = graph.scalar(1, DType::boolean);
    for (int axis = 0; axis < axes; ++axis) {
      const auto extent = static_cast<double>(operand[axis]);
      const auto size = static_cast<double>(window[axis]);
      Value along = iota(graph, window[axis], DType::int64, axis + 1, axes + 1);
      if (contains(start_axes, axis)) {
        const int64_t number = std::ranges::find(start_axes, axis) - start_axes.begin();
        const Value start = reshape(take(starts, -1, number), column);
        // A start that is dropped is clamped too, so that no sum overflows.
        along = along + (outside == Outside::clamped ? clamp(start, 0, extent - size)
                                                     : clamp(start, -size, extent));
        is_inside = map(Scalar::bit_and,
                        {is_inside, map(Scalar::equal, {along, clamp(along, 0, extent - 1)})});
      }
      positions = positions * extent + along;
    }
    if (outside == Outside::dropped) {
      positions =
          ops::select(is_inside, positions, scalar_like(positions, static_cast<double>(count)));
    }
    positions = reshape(positions, {positions.size()});
  }

  /// The operand's rows, and the elements in each.
  int64_t count;
  int64_t width;
  /// The row of the operand for each row of each window, or `count` for one that is dropped.
  Value positions;
};

/// The extents of the batch of starts, followed by those of a window without its collapsed axes.
SymShape windows_shape(Value x, Value starts, const SymShape& window,
                       const SymShape& collapsed_axes) {
  require(std::ssize(window) == x.rank(), "its window of {} needs the rank of {}", window,
          x.type());
  SymShape shape(starts.shape().begin(), starts.shape().end() - 1);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool is_collapsed = contains(collapsed_axes, axis);
    require(is_collapsed ? window[axis] == 1 : window[axis] >= 0 && window[axis] <= x.dim(axis),
            "its window of {} must fit in {}, and have the extent 1 along {}", window, x.type(),
            collapsed_axes);
    if (!is_collapsed) shape.push_back(window[axis]);
  }
  return shape;
}

/// The inputs are the operand and the indices. Options: the four DimensionNumbers, slice_sizes,
/// indices_are_sorted.
LayerTranslation parse_stablehlo_gather(const Layer& layer) {
  const Table& options = layer.options;
  options.ignore({5});  // indices_are_sorted is a hint for speed.
  const DimensionNumbers numbers{options.list<int64_t>(0), options.list<int64_t>(1),
                                 options.list<int64_t>(2), options.scalar<int64_t>(3)};
  return [numbers, window = options.list<int64_t>(4)](const Inputs& in) {
    const Value x = in[0].type().is_per_axis() ? real_values(in[0]) : in[0];
    const Value starts = numbers.starts(x, in[1]);
    const SymShape shape = windows_shape(x, starts, window, numbers.collapsed_axes);
    const bool is_empty = element_count(shape) == 0;
    require(is_empty || x.size() > 0, "its operand, {}, has no elements to gather", x.type());
    const auto read = [&] {
      const WindowRows rows(x.shape(), window, starts, numbers.start_axes,
                            WindowRows::Outside::clamped);
      return reshape(gather(reshape(x, {rows.count, rows.width}), rows.positions, 0), shape);
    };
    const Value windows = is_empty ? filled(in.graph(), {x.type(), shape}, 0) : read();
    const SymShape order = numbers.batch_first(windows.rank());
    SymShape inverse(order.size());
    for (int axis = 0; axis < windows.rank(); ++axis) inverse[order[axis]] = axis;
    return transpose(windows, inverse);
  };
}

/// The inputs are the operand, the indices and the updates. Options: indices_are_sorted, the four
/// DimensionNumbers, unique_indices, and the body's subgraph.
LayerTranslation parse_stablehlo_scatter(const Layer& layer) {
  const Table& options = layer.options;
  options.ignore({0, 5});  // indices_are_sorted and unique_indices are hints for speed.
  const DimensionNumbers numbers{options.list<int64_t>(1), options.list<int64_t>(2),
                                 options.list<int64_t>(3), options.scalar<int64_t>(4)};
  return [numbers, body = read_body(layer, 6, 3)](const Inputs& in) {
    const Value x = real_values(in[0]);
    body.check(x);
    const Value starts = numbers.starts(x, in[1]);
    const int batch_rank = starts.rank() - 1;
    require_rank(in[2], batch_rank + static_cast<int>(numbers.window_axes.size()), "updates");
    const Value updates = transpose(real_values(in[2]), numbers.batch_first(in[2].rank()));
    SymShape window;
    for (int axis = 0, next = batch_rank; axis < x.rank(); ++axis) {
      window.push_back(contains(numbers.collapsed_axes, axis) ? SymInt(1) : updates.dim(next++));
    }
    require(updates.shape() == windows_shape(x, starts, window, numbers.collapsed_axes),
            "its updates, {}, need a window for each start in {}", in[2].type(), in[1].type());
    if (!body.combine || x.size() == 0 || updates.size() == 0) return x;

    const WindowRows rows(x.shape(), window, starts, numbers.start_axes,
                          WindowRows::Outside::dropped);
    // What is dropped goes to an extra row.
    const Value extended = pad(reshape(x, {rows.count, rows.width}), {0, 0}, {1, 0});
    const Value updated = scatter_nd(extended, unsqueeze(rows.positions, {-1}),
                                     reshape(updates, {-1, rows.width}), *body.combine);
    return reshape(slice(updated, 0, {0, rows.count}), x.shape());
  };
}

constexpr auto stablehlo_entries = std::to_array<OperatorEntry>({
    {163, "STABLEHLO_ADD", no_options<arithmetic<Scalar::add, Scalar::bit_or>>},
    {165, "STABLEHLO_MULTIPLY", no_options<arithmetic<Scalar::mul, Scalar::bit_and>>},
    {166, "STABLEHLO_MAXIMUM", no_options<arithmetic<Scalar::max, Scalar::bit_or>>},
    {176, "STABLEHLO_AND", no_options<bitwise<Scalar::bit_and>>},
    {181, "STABLEHLO_MINIMUM", no_options<arithmetic<Scalar::min, Scalar::bit_and>>},
    {190, "STABLEHLO_SCATTER", parse_stablehlo_scatter},
    {195, "STABLEHLO_PAD", parse_stablehlo_pad},
    {198, "STABLEHLO_REDUCE_WINDOW", parse_stablehlo_reduce_window},
    {201, "STABLEHLO_GATHER", parse_stablehlo_gather},
    {207, "STABLEHLO_SHIFT_LEFT", no_options<bitwise<Scalar::shift_left>>},
});

}  // namespace

std::span<const OperatorEntry> stablehlo_operators() { return stablehlo_entries; }

}  // namespace falconet::tflite
