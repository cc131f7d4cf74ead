// Depthwise convolution on the kernels that read their input in place: the sliding-window ones, and
// the dot-product one.

#include "backends/cpu/depthwise/depthwise_conv.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cpu/depthwise/dot.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/copy.hpp"

namespace falconet::cpu {
namespace {

/// Returns DepthwiseArgs::parameters. It is padded, so that a whole vector can be loaded from any
/// element.
Bytes pack_sliding_depthwise(const ConvGeometry& g, const ContractionOperands& operands) {
  const int64_t channels = g.output_channels;
  const int64_t taps = g.taps();
  Bytes packed = Bytes::zeros(((3 + taps) * channels + 16) * 4);
  const ElementType& input = operands.x.type();
  const ElementType& element = operands.weights.type();
  const std::vector<double> weights = operands.weights.reals();
  const std::vector<double> biases =
      operands.bias ? operands.bias.reals() : std::vector<double>(channels);
  const auto put = [&](int64_t row, int64_t channel, double number) {
    packed.as<float>()[row * channels + channel] = static_cast<float>(number);
  };
  for (int64_t c = 0; c < channels; ++c) {
    double sum = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const double weight = weights[c * taps + tap] - element.zero_point(c);
      put(3 + tap, c, weight);
      sum += weight;
    }
    if (is_float(input.dtype)) {
      put(0, c, biases[c]);
      continue;
    }
    const double second_bias = static_cast<float>(biases[c]);
    put(0, c, biases[c] - second_bias - sum * input.zero_point());
    put(1, c, second_bias);
    packed.as<float>()[2 * channels + c] =
        ops::channel_multiplier(input, element, operands.result, c);
  }
  return packed;
}

/// Adds a Copy that packs float32 weights and a bias in the same way in every run, for those that
/// are not constant.
Value add_depthwise_packing_step(const ConvGeometry& g, const ContractionOperands& operands,
                                 StepBuilder& builder) {
  const int64_t channels = g.output_channels;
  const int64_t taps = g.taps();
  const int64_t size = (3 + taps) * channels;
  Graph& graph = builder.context.graph;
  const Value zero = graph.scalar(0, DType::float32);
  ops::Copy op;
  op.type = {DType::float32, {size + 16}};
  op.regions = {{0, {taps, channels}, 0, {1, taps}, 3 * channels, {channels, 1}},
                {1, {channels}, 0, {operands.bias ? 1 : 0}, 0, {1}},
                {2, {2 * channels}, 0, {0}, channels, {1}},
                {2, {16}, 0, {0}, size, {1}}};
  const Value packed =
      graph.apply(std::move(op), {operands.weights, operands.bias ? operands.bias : zero, zero});
  builder.lower(*packed.producer());
  return packed;
}

/// Returns the widest target whose vectors the channels can fill, or the narrowest that there is.
Target narrowed_to_channels(Target target, int64_t channels) {
  while (target.isa != Isa::portable && target.lanes() > channels) {
    target.isa = static_cast<Isa>(static_cast<int>(target.isa) - 1);
  }
  return target;
}

/// Returns null if no sliding-window kernel suits the convolution.
DepthwiseFunction sliding_function(const ConvGeometry& g, DType dtype, Target target) {
  target = narrowed_to_channels(target, g.output_channels);
  const ops::WindowAxis& along = g.window[x_axis];
  const ops::WindowAxis& down = g.window[y_axis];
  const bool is_square = along.size == down.size && along.stride == down.stride &&
                         along.dilation == 1 && down.dilation == 1;
  if (!is_square || target.lanes() > g.output_channels) return nullptr;
  return kernels<DepthwiseKernels>(target.isa).sliding(dtype, along.size, along.stride);
}

class DepthwiseConv final : public RowKernel {
 public:
  DepthwiseConv(const ConvGeometry& g, const ContractionOperands& operands, Epilogue fused,
                StepBuilder& builder)
      : RowKernel(g, std::move(fused)),
        zero_point_(operands.x.type().zero_point()),
        element_bytes_(static_cast<int64_t>(size_of(operands.x.dtype()))) {
    if (suits_depthwise_dots(g, operands, builder.target)) {
      prepare_dot_products(operands, builder);
    } else {
      prepare_sliding_window(operands, builder);
    }
    weight_bytes = static_cast<int64_t>(parameters_ ? parameters_->size()
                                                    : epilogue.inputs[0].type().byte_size());
    const int64_t row_bytes = g.input[x_axis] * g.input_channels * element_bytes_;
    strip_rows_ = std::clamp<int64_t>(
        tuning::depthwise_strip_bytes() / (row_bytes * g.window[y_axis].stride) / 2 * 2, 2,
        tuning::depthwise_max_strip_rows);
    padding_row_.resize(row_bytes);
    fill_with_zero_point(zero_point_, element_bytes_, padding_row_.data(), row_bytes);
    table_bytes = sizeof(*this) + heap_bytes(columns_, padding_row_);
    pointers_at_ = epilogue.scratch_size();
    tile_at_ = pointers_at_ + round_up(g.rows_read(strip_rows_) * 8, 64);
    scratch_size =
        tile_at_ +
        (epilogue.map ? strip_rows_ * g.output[x_axis] * g.output_channels * element_bytes_ : 0);
  }

  void run(const RowBand& band) const override {
    const ConvGeometry& g = geometry;
    const IndexRange channels{band.channel_blocks.begin * tuning::depthwise_block_channels,
                              band.channel_blocks.end == channel_blocks
                                  ? g.output_channels
                                  : band.channel_blocks.end * tuning::depthwise_block_channels};
    auto* pointers = reinterpret_cast<const std::byte**>(band.scratch + pointers_at_);
    DepthwiseArgs rows{.input = pointers,
                       .input_width = g.input[x_axis],
                       .output_width = g.output[x_axis],
                       .channels = g.output_channels,
                       .first_channel = channels.begin,
                       .end_channel = channels.end,
                       .output_stride = epilogue.map ? channels.size() : g.output_channels,
                       .output_channel = epilogue.map ? channels.begin : 0,
                       .horizontal = &g.window[x_axis],
                       .parameters = parameters_ ? parameters_->data() : band.epilogue_inputs[0],
                       .zero_point = zero_point_,
                       .output_params = epilogue.output_params,
                       .columns = columns_.data(),
                       .weight_offset = weight_offset_};
    for (int64_t row = band.rows.begin; row < band.rows.end; row += strip_rows_) {
      if (nanoseconds > tuning::check_interval_ns && should_stop()) return;
      rows.rows = std::min(strip_rows_, band.rows.end - row);
      const int64_t top = row * g.window[y_axis].stride - g.window[y_axis].before;
      for (int64_t i = 0; i < g.rows_read(rows.rows); ++i) {
        pointers[i] = top + i >= 0 && top + i < g.input[y_axis] ? band.input.at(top + i)
                                                                : padding_row_.data();
      }
      const int64_t first_pixel = (row - band.rows.begin) * g.output[x_axis];
      rows.output = epilogue.map ? band.scratch + tile_at_
                                 : band.output + first_pixel * g.output_channels * element_bytes_;
      function_(rows);
      run_epilogue_map(band, first_pixel, rows.rows * g.output[x_axis], channels, rows.output);
    }
  }

 private:
  void prepare_dot_products(const ContractionOperands& operands, const StepBuilder& builder) {
    name = "depthwise i8-vnni";
    function_ = depthwise_dot_function(geometry, operands);
    columns_ = dot_columns(geometry);
    weight_offset_ = weight_offset(operands);
    parameters_ = builder.context.weights.get<Bytes>(operands.digest(name, builder.target), [&] {
      return pack_depthwise_dots(geometry, operands);
    });
    nanoseconds = tuning::depthwise_dot_element_ns * static_cast<double>(geometry.output_size());
  }

  void prepare_sliding_window(const ContractionOperands& operands, StepBuilder& builder) {
    const ConvGeometry& g = geometry;
    const DType dtype = operands.x.dtype();
    const Target target = narrowed_to_channels(builder.target, g.output_channels);
    function_ = sliding_function(g, dtype, target);
    name = text("depthwise {}", dtype);
    if (operands.is_constant()) {
      parameters_ = builder.context.weights.get<Bytes>(operands.digest(name, builder.target), [&] {
        return pack_sliding_depthwise(g, operands);
      });
    } else {
      epilogue.inputs[0] = add_depthwise_packing_step(g, operands, builder);
    }
    channel_blocks = std::max<int64_t>(g.output_channels / tuning::depthwise_block_channels, 1);
    row_multiple = 2;
    nanoseconds = tuning::depthwise_vector_tap_ns *
                  static_cast<double>(g.output_size() *
                                      (g.taps() + tuning::sliding_depthwise_overhead_taps)) /
                  target.lanes();
  }

  DepthwiseFunction function_ = nullptr;
  std::vector<DotColumn> columns_;
  int32_t weight_offset_ = 0;
  /// It is null if the parameters are packed in every run. They are then `epilogue.inputs[0]`.
  std::shared_ptr<const Bytes> parameters_;
  int32_t zero_point_;
  int64_t element_bytes_;
  std::vector<std::byte> padding_row_;
  int64_t strip_rows_ = 0;
  uint64_t pointers_at_ = 0;
  uint64_t tile_at_ = 0;
};

}  // namespace

bool suits_depthwise(const ConvGeometry& g, const ContractionOperands& operands, Target target) {
  if (g.groups == 1 || g.groups != g.input_channels || g.groups != g.output_channels ||
      g.input[z_axis] != 1 || g.window[z_axis] != ops::WindowAxis{} || operands.zero_point) {
    return false;
  }
  const DType dtype = operands.x.dtype();
  if (!operands.is_constant() && dtype != DType::float32) return false;
  // The depth counts twice, since the bias also holds the correction for x's zero point.
  if (operands.result.dtype != dtype || !(is_float(dtype) || operands.sums_fit_int32(2 * g.taps())))
    return false;
  return suits_depthwise_dots(g, operands, target) || sliding_function(g, dtype, target) != nullptr;
}

std::unique_ptr<RowKernel> make_depthwise_conv(const ConvGeometry& geometry,
                                               const ContractionOperands& operands,
                                               Epilogue epilogue, StepBuilder& builder) {
  return std::make_unique<DepthwiseConv>(geometry, operands, std::move(epilogue), builder);
}

}  // namespace falconet::cpu
