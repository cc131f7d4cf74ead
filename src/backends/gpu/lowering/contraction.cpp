// Lowers Conv and MatMul. Both use the GEMM kernel in gemm.cl, a convolution as an implicit GEMM,
// unless convolutions.hpp or compact.hpp has a better kernel.

#include "ops/linear/contraction.hpp"

#include "backends/gpu/lowering/accumulators.hpp"
#include "backends/gpu/lowering/compact.hpp"
#include "backends/gpu/lowering/convolutions.hpp"
#include "backends/gpu/lowering/gemm_tiles.hpp"
#include "backends/gpu/lowering/gemm_weights.hpp"
#include "backends/gpu/lowering/supported_ops.hpp"

namespace falconet::gpu {
namespace {

/// A dispatch of gemm.cl that is being described, and its table so far.
class GemmDispatch {
 public:
  GemmDispatch(std::string_view name, const Node& node, DispatchBuilder& builder)
      : dispatch(text("{} {}", name, node.inputs[0].dtype()),
                 {"accumulators", "gemm_operands", "gemm"}, node.origins),
        table(describe_accumulators(dispatch, node, bias_for(node.inputs[1].dtype()))),
        node_(node),
        builder_(builder) {
    const DType dtype = node.inputs[0].dtype();
    if (has_fp16_arithmetic()) dispatch.define("FP16_ARITHMETIC", 1);
    if (is_float(dtype)) return;
    dispatch.define("INTEGER_DOT_PRODUCTS", builder.limits.has_integer_dot_products);
    dispatch.define("X_BIAS", bias_for(dtype));
    dispatch.define("W_BIAS", bias_for(node.inputs[1].dtype()));
  }

  /// Returns the stride between the weights' matrices.
  int64_t describe_weights(Value weights, const WeightLayout& layout) {
    const auto compact = compact_weights_of(node_, builder_.limits);
    if (!compact) return describe_gemm_weights(dispatch, weights, layout, builder_);
    describe_compact_weights(dispatch, *compact, builder_);
    return 0;
  }

  void add(const GemmShape& shape) {
    builder_.add_table(dispatch, std::move(table));
    auto tilings = gemm_tilings(dispatch, shape, node_.outputs[0].dim(-1), builder_);
    if (has_fp16_arithmetic()) add_cooperative_tilings(tilings, shape, builder_.limits);
    builder_.add_with_maps(std::move(dispatch), node_, tilings);
  }

  Dispatch dispatch;
  KernelTable table;

 private:
  bool has_fp16_arithmetic() const {
    return node_.inputs[0].dtype() == DType::float16 && builder_.limits.has_fp16_arithmetic;
  }

  const Node& node_;
  DispatchBuilder& builder_;
};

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
  const int64_t packed_depth = round_up(depth, 4) + (is_8_bit(weights.dtype()) ? 4 : 0);
  const uint64_t packed_size =
      compact_weights_of(node, limits)
          ? 0
          : weights.type().byte_size() / depth / columns * packed_depth * round_up(columns, 4);
  const uint64_t table_size =
      16 * (depth + result.shape.back() + (conv ? 0 : element_count(batch_of(node.outputs[0]))));
  if (std::max(packed_size, table_size) > limits.buffer_size)
    return "its weights are beyond the buffer limit";
  return std::nullopt;
}

void lower_conv(const Node& node, DispatchBuilder& builder) {
  const auto& op = *node.as<ops::Conv>();
  const WindowGeometry geometry(op.window, node.inputs[0].shape(), node.outputs[0].shape());
  if (is_depthwise(node)) return lower_depthwise(node, geometry, builder);
  if (!compact_weights_of(node, builder.limits) && suits_winograd(node, geometry, builder))
    return lower_winograd(node, geometry, builder);

  const int64_t channels = geometry.input_channels / op.groups;
  const GemmShape shape{op.groups, geometry.output_pixels, geometry.output_channels / op.groups,
                        depth_of(node), channels % 4 == 0 && node.inputs[1].is_constant()};
  const bool is_pointwise = geometry.axes == std::array<ops::WindowAxis, 3>{};
  GemmDispatch gemm(is_pointwise ? "gemm" : "convolution", node, builder);
  const int64_t group_stride = gemm.describe_weights(
      node.inputs[1],
      {op.groups, shape.depth, shape.columns, shape.columns * shape.depth, 1, shape.depth});
  start_int4_section(gemm.dispatch, "matrices_at", gemm.table);
  for (int64_t group = 0; group < op.groups; ++group) {
    append(gemm.table,
           {group * channels, group * group_stride, group * shape.columns, group * shape.columns});
  }
  if (is_pointwise) {
    describe_rows(gemm.dispatch, shape, false, geometry.input_channels);
  } else {
    gemm.dispatch.define("CONVOLUTION", 1);
    gemm.dispatch.define("VOLUMES", !geometry.is_flat());
    gemm.dispatch.define("X_VECTORISED", channels % 4 == 0);
    gemm.dispatch.define("X_TRANSPOSED", 0);
    geometry.describe(gemm.dispatch);
    start_int4_section(gemm.dispatch, "taps_at", gemm.table);
    append_taps(gemm.table, geometry, channels, channels % 4 == 0 ? 4 : 1);
  }
  gemm.add(shape);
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

  shape.has_vector_loads = !op.transpose_a && shape.depth % 4 == 0 && weights.is_constant();
  if (shape.matrices * shape.rows == 1) {
    const auto compact = compact_weights_of(node, builder.limits);
    if (compact && lower_compact_row(node, *compact, builder)) return;
  }

  GemmDispatch gemm("gemm", node, builder);
  WeightLayout layout{weight_matrices,
                      shape.depth,
                      shape.columns,
                      shape.depth * shape.columns,
                      op.transpose_b ? 1 : shape.columns,
                      op.transpose_b ? shape.depth : 1};
  Value source = weights;
  if (const auto found = builder.uncopied.find(weights.id()); found != builder.uncopied.end()) {
    source = found->second.source;
    const Shape& steps = found->second.strides;
    (op.transpose_b ? layout.column_stride : layout.depth_stride) = steps.end()[-2];
    // The batch's strides now count elements rather than matrices.
    layout.matrix_stride = 1;
    for (int back = 1; back <= weights.rank() - 2; ++back) {
      if (weights.dim(-2 - back) > 1) w_strides.end()[-back] = steps.end()[-2 - back];
    }
  }
  const int64_t w_stride = gemm.describe_weights(source, layout);
  start_int4_section(gemm.dispatch, "matrices_at", gemm.table);
  for (int64_t matrix = 0; matrix < shape.matrices; ++matrix) {
    int64_t x_at = 0;
    int64_t w_at = 0;
    for (int64_t axis = std::ssize(batch), rest = matrix; axis-- > 0; rest /= batch[axis]) {
      x_at += rest % batch[axis] * x_strides[axis];
      w_at += rest % batch[axis] * w_strides[axis];
    }
    append(gemm.table, {x_at * shape.rows * shape.depth, w_at * w_stride,
                        matrix * shape.rows * shape.columns, 0});
  }
  describe_rows(gemm.dispatch, shape, op.transpose_a, op.transpose_a ? shape.rows : shape.depth);
  gemm.add(shape);
}

}  // namespace falconet::gpu
