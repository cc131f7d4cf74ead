// Lowers Conv and MatMul. Both use the GEMM kernel in gemm.cl, a convolution as an implicit GEMM. A
// depthwise convolution uses window.cl instead.

#include "ops/linear/contraction.hpp"

#include <bit>
#include <cstring>

#include "backends/gpu/lowering/gemm_tiles.hpp"
#include "backends/gpu/lowering/supported_ops.hpp"
#include "backends/gpu/lowering/windows.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::gpu {
namespace {

using KernelTable = std::vector<int32_t>;

/// The number of weight matrices, and the strides in elements between matrices, along the depth (K)
/// and between columns (N).
struct WeightStrides {
  int64_t matrices;
  int64_t matrix;
  int64_t depth;
  int64_t column;
};

Value bias_of(const Node& node) { return ops::optional_input(node.inputs, 2); }
Value zero_point_of(const Node& node) { return ops::optional_input(node.inputs, 3); }

/// The GEMM's K: the number of terms in each output's sum.
int64_t depth_of(const Node& node) {
  const auto* matmul = node.as<ops::MatMul>();
  return matmul != nullptr ? node.inputs[0].dim(matmul->transpose_a ? -2 : -1)
                           : node.inputs[1].size() / node.inputs[1].dim(0);
}

/// Gives the dispatch the operands, macros and parameters that accumulators.cl needs. Returns the
/// start of the kernel's table: each channel's bias and, for integers, each channel's weight zero
/// point and requantisation multiplier.
KernelTable describe_accumulators(Dispatch& dispatch, const Node& node) {
  const Type& x = node.inputs[0].type();
  const Type& weights = node.inputs[1].type();
  const Type& result = node.outputs[0].type();
  const int64_t channels = result.shape.back();
  const bool integers = !is_float(x.dtype);
  dispatch.read("x", node.inputs[0]);
  dispatch.define("INTEGERS", integers);

  KernelTable table(channels);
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

/// Packs weights as [matrices, depth, columns], with the last two axes padded with zeros to
/// multiples of four.
template <class T>
Bytes pack(const Bytes& weights, const WeightStrides& strides, int64_t depth, int64_t columns) {
  const int64_t width = round_up(columns, 4);
  const int64_t matrix_size = round_up(depth, 4) * width;
  Bytes packed = Bytes::zeros(strides.matrices * matrix_size * sizeof(T));
  for (int64_t matrix = 0; matrix < strides.matrices; ++matrix) {
    const T* from = weights.as<T>() + matrix * strides.matrix;
    T* to = packed.as<T>() + matrix * matrix_size;
    // Working in strips of 16 columns keeps both the source and the target in the cache, whichever
    // axis of the source is contiguous.
    for (int64_t first = 0; first < columns; first += 16) {
      for (int64_t k = 0; k < depth; ++k) {
        for (int64_t n = first; n < std::min(first + 16, columns); ++n) {
          to[k * width + n] = from[k * strides.depth + n * strides.column];
        }
      }
    }
  }
  return packed;
}

/// Gives the dispatch its operand `w`, packed if the weights are constant, and tells the kernel how
/// to load it. Returns the stride between weight matrices, in elements.
int64_t describe_weights(Dispatch& dispatch, Value weights, WeightStrides strides, int64_t depth,
                         int64_t columns, DispatchBuilder& builder) {
  if (weights.is_constant()) {
    Digest key = Digest(weights.constant()->digest()).mix("packed").mix(size_of(weights.dtype()));
    for (const int64_t number : {strides.matrices, strides.depth, strides.column, depth, columns})
      key.mix(number);
    dispatch.add({"w", weights.dtype(), {}, builder.upload(key, [&] {
                    const size_t size = size_of(weights.dtype());
                    const auto pack_as = size == 1   ? pack<uint8_t>
                                         : size == 2 ? pack<uint16_t>
                                                     : pack<uint32_t>;
                    return pack_as(weights.constant()->bytes(), strides, depth, columns);
                  })});
    strides = {strides.matrices, round_up(depth, 4) * round_up(columns, 4), round_up(columns, 4),
               1};
  } else {
    dispatch.read("w", weights);
  }
  const bool is_vectorised =
      weights.is_constant() || (strides.column == 1 && columns % 4 == 0 && depth % 4 == 0);
  dispatch.define("W_VECTORISED", is_vectorised);
  dispatch.define("W_TRANSPOSED", strides.column != 1);
  dispatch.define("W_VECTORISED_IN_DEPTH", !is_vectorised && strides.depth == 1 && depth % 4 == 0);
  dispatch.set("w_depth_step", strides.depth);
  dispatch.set("w_column_step", strides.column);
  return strides.matrix;
}

/// Starts a section of the table that the kernel reads four words at a time. It aligns the table,
/// and passes the section's offset as `parameter`.
void start_int4_section(Dispatch& dispatch, std::string_view parameter, KernelTable& table) {
  table.resize(round_up(std::ssize(table), 4));
  dispatch.set(parameter, std::ssize(table));
}

void append(KernelTable& table, std::initializer_list<int64_t> numbers) {
  for (const int64_t number : numbers) table.push_back(static_cast<int32_t>(number));
}

void add_gemm(Dispatch dispatch, const Node& node, const GemmShape& shape, KernelTable table,
              DispatchBuilder& builder) {
  dispatch.set("columns", shape.columns);
  dispatch.set("depth", shape.depth);
  dispatch.set("result_row_step", node.outputs[0].dim(-1));
  dispatch.define("RESULT_VECTORISED", shape.columns % 4 == 0);
  dispatch.define("FP16_ARITHMETIC",
                  node.inputs[0].dtype() == DType::float16 && builder.limits.has_fp16_arithmetic);
  builder.add_table(dispatch, std::move(table));
  builder.add_with_maps(std::move(dispatch), node, gemm_tilings(shape, builder.limits));
}

/// Appends, for each position along the GEMM's depth, the tap's (z, y, x) within the window and its
/// offset in x. With a `stride` of 4 only every fourth channel gets an entry, since the kernel then
/// loads four channels at once.
void append_taps(KernelTable& table, const WindowGeometry& geometry, int64_t channels,
                 int64_t stride) {
  const auto& [depth, height, width] = geometry.axes;
  for (int64_t tap = 0; tap < geometry.taps(); ++tap) {
    const int64_t z = tap / (height.size * width.size) * depth.dilation;
    const int64_t y = tap / width.size % height.size * height.dilation;
    const int64_t x = tap % width.size * width.dilation;
    const int64_t pixel = (z * geometry.inputs[1] + y) * geometry.inputs[2] + x;
    for (int64_t channel = 0; channel < channels; channel += stride) {
      append(table, {z, y, x, pixel * geometry.input_channels + channel});
    }
  }
}

bool is_depthwise(const Node& node) {
  const auto* conv = node.as<ops::Conv>();
  return conv != nullptr && conv->groups > 1 && node.inputs[1].dim(-1) == 1 &&
         depth_of(node) <= max_loop_iterations;
}

void lower_depthwise(const Node& node, const WindowGeometry& geometry, DispatchBuilder& builder) {
  Dispatch dispatch(text("depthwise {}", node.inputs[0].dtype()), {"accumulators", "window"},
                    node.origins);
  dispatch.define("DEPTHWISE", 1);
  builder.add_table(dispatch, describe_accumulators(dispatch, node));
  describe_weights(dispatch, node.inputs[1], {1, 0, 1, geometry.taps()}, geometry.taps(),
                   geometry.output_channels, builder);
  geometry.add_window_dispatch(std::move(dispatch), node, builder);
}

Shape batch_of(Value matrices) { return {matrices.shape().begin(), matrices.shape().end() - 2}; }

}  // namespace

Refusal refuse_contraction(const Node& node, const driver::Limits& limits) {
  const Value x = node.inputs[0];
  const Value weights = node.inputs[1];
  const Value bias = bias_of(node);
  const Type& result = node.outputs[0].type();
  const int64_t depth = depth_of(node);
  if (!is_fp32_or_fp16(weights.dtype())) {
    const bool is_result_supported =
        result.is_quantised() ? is_small_integer(result.dtype) : result.dtype == DType::int32;
    if (!is_8_bit(x.dtype()) || !is_8_bit(weights.dtype()) || !is_result_supported ||
        (bias && bias.dtype() != DType::int32)) {
      return text("it has no product of {} and {} into {}", x.dtype(), weights.dtype(),
                  result.dtype);
    }
    if (depth * 255 * 255 > INT32_MAX) return "its sums could pass 32 bits";
  }
  if (depth > 8 * max_loop_iterations) return "its sums are too long";
  const int bindings = 4 + (bias && !bias.is_constant() ? 1 : 0) + (zero_point_of(node) ? 1 : 0);
  if (bindings > limits.bindings) return "it has more operands than the device can bind";

  const auto* conv = node.as<ops::Conv>();
  if (conv != nullptr && !WindowGeometry(conv->window, x.shape(), result.shape).fits_32_bits()) {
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

void lower_conv(const Node& node, DispatchBuilder& builder) {
  const auto& op = *node.as<ops::Conv>();
  const WindowGeometry geometry(op.window, node.inputs[0].shape(), node.outputs[0].shape());
  if (is_depthwise(node)) return lower_depthwise(node, geometry, builder);

  const int64_t channels = geometry.input_channels / op.groups;
  const GemmShape shape{op.groups, geometry.output_pixels, geometry.output_channels / op.groups,
                        depth_of(node)};
  const bool is_pointwise = geometry.axes == std::array<ops::WindowAxis, 3>{};
  Dispatch dispatch(text("{} {}", is_pointwise ? "gemm" : "convolution", node.inputs[0].dtype()),
                    {"accumulators", "gemm"}, node.origins);
  KernelTable table = describe_accumulators(dispatch, node);
  const int64_t group_stride = describe_weights(
      dispatch, node.inputs[1], {op.groups, shape.columns * shape.depth, 1, shape.depth},
      shape.depth, shape.columns, builder);
  dispatch.define("X_VECTORISED", channels % 4 == 0);
  dispatch.define("X_TRANSPOSED", 0);
  start_int4_section(dispatch, "matrices_at", table);
  for (int64_t group = 0; group < op.groups; ++group) {
    append(table,
           {group * channels, group * group_stride, group * shape.columns, group * shape.columns});
  }
  if (is_pointwise) {
    dispatch.set("rows", shape.rows);
    dispatch.set("x_row_step", geometry.input_channels);
    dispatch.set("x_depth_step", 1);
  } else {
    dispatch.define("CONVOLUTION", 1);
    geometry.describe(dispatch);
    start_int4_section(dispatch, "taps_at", table);
    append_taps(table, geometry, channels, channels % 4 == 0 ? 4 : 1);
  }
  add_gemm(std::move(dispatch), node, shape, std::move(table), builder);
}

void lower_matmul(const Node& node, DispatchBuilder& builder) {
  const auto& op = *node.as<ops::MatMul>();
  const Value x = node.inputs[0];
  const Value weights = node.inputs[1];
  Shape batch = batch_of(node.outputs[0]);
  const Shape x_strides = broadcast_strides(batch_of(x), batch);
  Shape w_strides = broadcast_strides(batch_of(weights), batch);
  GemmShape shape{element_count(batch), node.outputs[0].dim(-2), node.outputs[0].dim(-1),
                  depth_of(node)};
  const int64_t weight_matrices = element_count(batch_of(weights));
  // When every matrix of the batch has the same weights, the batch is one GEMM with more rows.
  if (weight_matrices == 1 && !op.transpose_a) {
    shape = {1, shape.matrices * shape.rows, shape.columns, shape.depth};
    batch.clear();
  }

  Dispatch dispatch(text("gemm {}", x.dtype()), {"accumulators", "gemm"}, node.origins);
  KernelTable table = describe_accumulators(dispatch, node);
  WeightStrides strides{weight_matrices, shape.depth * shape.columns,
                        op.transpose_b ? 1 : shape.columns, op.transpose_b ? shape.depth : 1};
  Value source = weights;
  if (const auto found = builder.uncopied.find(weights.id()); found != builder.uncopied.end()) {
    source = found->second.source;
    const Shape& steps = found->second.strides;
    (op.transpose_b ? strides.column : strides.depth) = steps.end()[-2];
    // The batch's strides now count elements rather than matrices.
    strides.matrix = 1;
    for (int back = 1; back <= weights.rank() - 2; ++back) {
      if (weights.dim(-2 - back) > 1) w_strides.end()[-back] = steps.end()[-2 - back];
    }
  }
  const int64_t w_stride =
      describe_weights(dispatch, source, strides, shape.depth, shape.columns, builder);
  dispatch.define("X_VECTORISED", !op.transpose_a && shape.depth % 4 == 0);
  dispatch.define("X_TRANSPOSED", op.transpose_a);
  start_int4_section(dispatch, "matrices_at", table);
  for (int64_t matrix = 0; matrix < shape.matrices; ++matrix) {
    int64_t x_at = 0;
    int64_t w_at = 0;
    for (int64_t axis = std::ssize(batch), rest = matrix; axis-- > 0; rest /= batch[axis]) {
      x_at += rest % batch[axis] * x_strides[axis];
      w_at += rest % batch[axis] * w_strides[axis];
    }
    append(table, {x_at * shape.rows * shape.depth, w_at * w_stride,
                   matrix * shape.rows * shape.columns, 0});
  }
  dispatch.set("rows", shape.rows);
  dispatch.set("x_row_step", op.transpose_a ? 1 : shape.depth);
  dispatch.set("x_depth_step", op.transpose_a ? shape.rows : 1);
  add_gemm(std::move(dispatch), node, shape, std::move(table), builder);
}

}  // namespace falconet::gpu
