// Conv and MatMul, as product.cl or, if depthwise, as window.cl.

#include "ops/linear/contraction.hpp"

#include <bit>
#include <cstring>

#include "backends/gpu/layers.hpp"
#include "backends/gpu/tiles.hpp"
#include "backends/gpu/windows.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::gpu {
namespace {

using Table = std::vector<int32_t>;

/// Where the weights of each matrix, depth and column lie.
struct WeightSteps {
  int64_t matrices;
  int64_t matrix;
  int64_t depth;
  int64_t column;
};

Value bias_of(const Node& node) { return ops::optional_input(node.inputs, 2); }
Value zero_point_of(const Node& node) { return ops::optional_input(node.inputs, 3); }

int64_t depth_of(const Node& node) {
  const auto* matmul = node.as<ops::MatMul>();
  return matmul != nullptr ? node.inputs[0].dim(matmul->transpose_a ? -2 : -1)
                           : node.inputs[1].size() / node.inputs[1].dim(0);
}

/// Sets up what sums.cl needs, and gives the start of its table.
Table describe_sums(Dispatch& dispatch, const Node& node) {
  const Type& x = node.inputs[0].type();
  const Type& weights = node.inputs[1].type();
  const Type& result = node.outputs[0].type();
  const int64_t channels = result.shape.back();
  const bool integers = !is_float(x.dtype);
  dispatch.read("x", node.inputs[0]);
  dispatch.define("INTEGERS", integers);

  Table table(channels);
  const Value bias = bias_of(node);
  if (bias && bias.is_constant()) {
    const Bytes bytes = bias.constant()->bytes();
    for (int64_t i = 0; i < channels; ++i) {
      table[i] = integers ? static_cast<int32_t>(load_integer(bytes.data(), bias.dtype(), i))
                          : std::bit_cast<int32_t>(
                                static_cast<float>(load_real(bytes.data(), bias.dtype(), i)));
    }
  } else if (bias) {
    dispatch.define("HAS_BIAS", 1);
    dispatch.read("bias", bias);
  }
  if (!integers) return table;

  if (const Value zero_point = zero_point_of(node)) {
    dispatch.define("HAS_ZERO_POINT", 1);
    dispatch.read("zero_point", zero_point);
  }
  dispatch.set("x_zero_point", x.zero_point());
  dispatch.set("zero_points_at", std::ssize(table));
  bool is_symmetric = true;
  for (int64_t i = 0; i < channels; ++i) {
    is_symmetric = table.emplace_back(weights.zero_point(i)) == 0 && is_symmetric;
  }
  dispatch.define("W_ZERO_POINTS", !is_symmetric);
  if (!result.is_quantised()) return table;

  dispatch.define("QUANTISES", 1);
  set_result_range(dispatch, result);
  dispatch.set("multipliers_at", std::ssize(table));
  for (int64_t i = 0; i < channels; ++i) {
    table.push_back(std::bit_cast<int32_t>(ops::channel_multiplier(x, weights, result, i)));
  }
  return table;
}

/// As [matrices, depth, columns], with the last two padded with zeros to whole quads.
template <class ElementType>
Bytes pack(const Bytes& weights, const WeightSteps& steps, int64_t depth, int64_t columns) {
  const int64_t width = round_up(columns, 4);
  const int64_t matrix_size = round_up(depth, 4) * width;
  Bytes packed = Bytes::zeros(steps.matrices * matrix_size * sizeof(ElementType));
  for (int64_t matrix = 0; matrix < steps.matrices; ++matrix) {
    const ElementType* from = weights.as<ElementType>() + matrix * steps.matrix;
    ElementType* to = packed.as<ElementType>() + matrix * matrix_size;
    // In strips, so that both sides stay in the cache whichever way the source runs.
    for (int64_t first = 0; first < columns; first += 16) {
      for (int64_t k = 0; k < depth; ++k) {
        for (int64_t n = first; n < std::min(first + 16, columns); ++n) {
          to[k * width + n] = from[k * steps.depth + n * steps.column];
        }
      }
    }
  }
  return packed;
}

/// Packs constant weights. Gives the elements between matrices.
int64_t describe_weights(Dispatch& dispatch, Value weights, WeightSteps steps, int64_t depth,
                         int64_t columns, Lowering& lowering) {
  if (weights.is_constant()) {
    Digest key = Digest(weights.constant()->digest()).mix("packed").mix(size_of(weights.dtype()));
    for (const int64_t number : {steps.matrices, steps.depth, steps.column, depth, columns})
      key.mix(number);
    dispatch.add(
        {"w", weights.dtype(), {}, lowering.upload(key, [&] {
           const size_t size = size_of(weights.dtype());
           const auto as = size == 1 ? pack<uint8_t> : size == 2 ? pack<uint16_t> : pack<uint32_t>;
           return as(weights.constant()->bytes(), steps, depth, columns);
         })});
    steps = {steps.matrices, round_up(depth, 4) * round_up(columns, 4), round_up(columns, 4), 1};
  } else {
    dispatch.read("w", weights);
  }
  const bool has_quads =
      weights.is_constant() || (steps.column == 1 && columns % 4 == 0 && depth % 4 == 0);
  dispatch.define("W_QUADS", has_quads);
  dispatch.define("W_TRANSPOSED", steps.column != 1);
  dispatch.define("W_DEPTH_QUADS", !has_quads && steps.depth == 1 && depth % 4 == 0);
  dispatch.set("w_depth_step", steps.depth);
  dispatch.set("w_column_step", steps.column);
  return steps.matrix;
}

void start_quads(Dispatch& dispatch, std::string_view parameter, Table& table) {
  table.resize(round_up(std::ssize(table), 4));
  dispatch.set(parameter, std::ssize(table));
}

void append(Table& table, std::initializer_list<int64_t> numbers) {
  for (const int64_t number : numbers) table.push_back(static_cast<int32_t>(number));
}

void add_product(Dispatch dispatch, const Node& node, const ProductShape& shape, Table table,
                 Lowering& lowering) {
  dispatch.set("columns", shape.columns);
  dispatch.set("depth", shape.depth);
  dispatch.set("result_row_step", node.outputs[0].dim(-1));
  dispatch.define("WHOLE_QUADS", shape.columns % 4 == 0);
  dispatch.define("HALF_ARITHMETIC",
                  node.inputs[0].dtype() == DType::float16 && lowering.limits.has_half_arithmetic);
  lowering.add_table(dispatch, std::move(table));
  lowering.add_with_maps(std::move(dispatch), node, tilings(shape, lowering.limits));
}

/// Each of a row's taps or, with `stride` 4, each fourth.
void append_taps(Table& table, const Geometry& geometry, int64_t channels, int64_t stride) {
  const auto& [planes, lines, pixels] = geometry.axes;
  for (int64_t tap = 0; tap < geometry.taps(); ++tap) {
    const int64_t z = tap / (lines.size * pixels.size) * planes.dilation;
    const int64_t y = tap / pixels.size % lines.size * lines.dilation;
    const int64_t x = tap % pixels.size * pixels.dilation;
    const int64_t pixel = (z * geometry.inputs[1] + y) * geometry.inputs[2] + x;
    for (int64_t channel = 0; channel < channels; channel += stride) {
      append(table, {z, y, x, pixel * geometry.input_channels + channel});
    }
  }
}

bool is_depthwise(const Node& node) {
  const auto* conv = node.as<ops::Conv>();
  return conv != nullptr && conv->groups > 1 && node.inputs[1].dim(-1) == 1 &&
         depth_of(node) <= max_turns;
}

void lower_depthwise(const Node& node, const Geometry& geometry, Lowering& lowering) {
  Dispatch dispatch(text("depthwise {}", node.inputs[0].dtype()), {"sums", "window"}, node.origins);
  dispatch.define("DEPTHWISE", 1);
  lowering.add_table(dispatch, describe_sums(dispatch, node));
  describe_weights(dispatch, node.inputs[1], {1, 0, 1, geometry.taps()}, geometry.taps(),
                   geometry.output_channels, lowering);
  geometry.slide(std::move(dispatch), node, lowering);
}

Shape batch_of(Value matrices) { return {matrices.shape().begin(), matrices.shape().end() - 2}; }

}  // namespace

Refusal refuse_contraction(const Node& node, const driver::Limits& limits) {
  const Value x = node.inputs[0];
  const Value weights = node.inputs[1];
  const Value bias = bias_of(node);
  const Type& result = node.outputs[0].type();
  const int64_t depth = depth_of(node);
  if (!is_real(x.dtype())) {
    const bool gives =
        result.is_quantised() ? is_narrow(result.dtype) : result.dtype == DType::int32;
    if (!is_8_bit(x.dtype()) || !is_8_bit(weights.dtype()) || !gives ||
        (bias && bias.dtype() != DType::int32)) {
      return text("it has no product of {} and {} into {}", x.dtype(), weights.dtype(),
                  result.dtype);
    }
    if (depth * 255 * 255 > INT32_MAX) return "its sums could pass 32 bits";
  }
  if (depth > 8 * max_turns) return "its sums are too long";
  const int bindings = 4 + (bias && !bias.is_constant() ? 1 : 0) + (zero_point_of(node) ? 1 : 0);
  if (bindings > limits.bindings) return "it has more operands than the device can bind";

  const auto* conv = node.as<ops::Conv>();
  if (conv != nullptr && !Geometry(conv->window, x.shape(), result.shape).fits_32_bits()) {
    return "the window is too large";
  }
  const int64_t columns =
      result.shape.back() / (conv != nullptr && !is_depthwise(node) ? conv->groups : 1);
  const size_t packed_size =
      weights.type().byte_size() / depth / columns * round_up(depth, 4) * round_up(columns, 4);
  const size_t table_size =
      16 * (depth + result.shape.back() + (conv ? 0 : element_count(batch_of(node.outputs[0]))));
  if (std::max(packed_size, table_size) > limits.buffer_size)
    return "its weights are beyond the buffer limit";
  return std::nullopt;
}

void lower_conv(const Node& node, Lowering& lowering) {
  const auto& op = *node.as<ops::Conv>();
  const Geometry geometry(op.window, node.inputs[0].shape(), node.outputs[0].shape());
  if (is_depthwise(node)) return lower_depthwise(node, geometry, lowering);

  const int64_t channels = geometry.input_channels / op.groups;
  const ProductShape shape{op.groups, geometry.output_pixels, geometry.output_channels / op.groups,
                           depth_of(node)};
  const bool is_pointwise = geometry.axes == std::array<ops::WindowAxis, 3>{};
  Dispatch dispatch(text("{} {}", is_pointwise ? "product" : "convolution", node.inputs[0].dtype()),
                    {"sums", "product"}, node.origins);
  Table table = describe_sums(dispatch, node);
  const int64_t group_step = describe_weights(
      dispatch, node.inputs[1], {op.groups, shape.columns * shape.depth, 1, shape.depth},
      shape.depth, shape.columns, lowering);
  dispatch.define("X_QUADS", channels % 4 == 0);
  dispatch.define("X_TRANSPOSED", 0);
  start_quads(dispatch, "matrices_at", table);
  for (int64_t group = 0; group < op.groups; ++group) {
    append(table,
           {group * channels, group * group_step, group * shape.columns, group * shape.columns});
  }
  if (is_pointwise) {
    dispatch.set("rows", shape.rows);
    dispatch.set("x_row_step", geometry.input_channels);
    dispatch.set("x_depth_step", 1);
  } else {
    dispatch.define("CONVOLUTION", 1);
    geometry.describe(dispatch);
    start_quads(dispatch, "taps_at", table);
    append_taps(table, geometry, channels, channels % 4 == 0 ? 4 : 1);
  }
  add_product(std::move(dispatch), node, shape, std::move(table), lowering);
}

void lower_matmul(const Node& node, Lowering& lowering) {
  const auto& op = *node.as<ops::MatMul>();
  const Value x = node.inputs[0];
  const Value weights = node.inputs[1];
  Shape batch = batch_of(node.outputs[0]);
  const Shape x_strides = broadcast_strides(batch_of(x), batch);
  const Shape w_strides = broadcast_strides(batch_of(weights), batch);
  ProductShape shape{element_count(batch), node.outputs[0].dim(-2), node.outputs[0].dim(-1),
                     depth_of(node)};
  const int64_t weight_matrices = element_count(batch_of(weights));
  if (weight_matrices == 1 && !op.transpose_a) {
    shape = {1, shape.matrices * shape.rows, shape.columns, shape.depth};
    batch.clear();
  }

  Dispatch dispatch(text("product {}", x.dtype()), {"sums", "product"}, node.origins);
  Table table = describe_sums(dispatch, node);
  const WeightSteps steps{weight_matrices, shape.depth * shape.columns,
                          op.transpose_b ? 1 : shape.columns, op.transpose_b ? shape.depth : 1};
  const int64_t w_step =
      describe_weights(dispatch, weights, steps, shape.depth, shape.columns, lowering);
  dispatch.define("X_QUADS", !op.transpose_a && shape.depth % 4 == 0);
  dispatch.define("X_TRANSPOSED", op.transpose_a);
  start_quads(dispatch, "matrices_at", table);
  for (int64_t matrix = 0; matrix < shape.matrices; ++matrix) {
    int64_t x_at = 0;
    int64_t w_at = 0;
    for (int64_t axis = std::ssize(batch), rest = matrix; axis-- > 0; rest /= batch[axis]) {
      x_at += rest % batch[axis] * x_strides[axis];
      w_at += rest % batch[axis] * w_strides[axis];
    }
    append(table, {x_at * shape.rows * shape.depth, w_at * w_step,
                   matrix * shape.rows * shape.columns, 0});
  }
  dispatch.set("rows", shape.rows);
  dispatch.set("x_row_step", op.transpose_a ? 1 : shape.depth);
  dispatch.set("x_depth_step", op.transpose_a ? shape.rows : 1);
  add_product(std::move(dispatch), node, shape, std::move(table), lowering);
}

}  // namespace falconet::gpu
