// Depthwise convolution on the general kernel, for the windows and types that depthwise_conv.cpp
// does not take.

#include "backends/cpu/depthwise/general_depthwise_conv.hpp"

#include <algorithm>

#include "backends/cpu/depthwise/general_depthwise_kernels.hpp"
#include "base/pacer.hpp"
#include "ops/linear/contraction.hpp"

namespace falconet::cpu {
namespace {

int64_t padded_width(const ConvGeometry& g) {
  return g.window[x_axis].before + g.input[x_axis] + g.window[x_axis].after;
}

DType depthwise_lane_type(DType x_type) {
  return x_type == DType::float16 ? x_type : DType::float32;
}

/// Returns GeneralDepthwiseArgs::parameters for each vector of channels in turn.
Bytes pack_general_depthwise(const ConvGeometry& g, const ContractionOperands& operands,
                             int64_t lanes, bool sums_floats) {
  const int64_t taps = g.taps();
  const DType floats = depthwise_lane_type(operands.x.dtype());
  Bytes packed = Bytes::zeros((2 + taps) * round_up(g.output_channels, lanes) * size_of(floats));
  const ElementType& input = operands.x.type();
  const ElementType& element = operands.weights.type();
  const std::vector<double> weights = operands.weights.reals();
  const std::vector<double> biases =
      operands.bias ? operands.bias.reals() : std::vector<double>(g.output_channels);
  Pacer pacer;
  for (int64_t c = 0; c < g.output_channels; ++c) {
    pacer.advance(taps);
    const auto put = [&](int64_t row, bool as_float, double number) {
      store_real(packed.data(), as_float ? floats : DType::int32,
                 (c / lanes * (2 + taps) + row) * lanes + c % lanes, number);
    };
    put(0, is_float(input.dtype), biases[c]);
    if (operands.result.is_quantised())
      put(1, true, ops::channel_multiplier(input, element, operands.result, c));
    for (int64_t tap = 0; tap < taps; ++tap)
      put(2 + tap, sums_floats, weights[c * taps + tap] - element.zero_point(c));
  }
  return packed;
}

class GeneralDepthwiseConv final : public RowKernel {
 public:
  GeneralDepthwiseConv(const ConvGeometry& g, const ContractionOperands& operands, Epilogue fused,
                       const StepBuilder& builder)
      : RowKernel(g, std::move(fused)),
        lane_bytes_(static_cast<int64_t>(size_of(depthwise_lane_type(operands.x.dtype())))),
        lanes_(int64_t{builder.target.lanes()} * 4 / lane_bytes_),
        x_type_(operands.x.dtype()),
        zero_point_(operands.x.type().zero_point()),
        zero_point_at_run_time_(static_cast<bool>(operands.zero_point)),
        result_bytes_(static_cast<int64_t>(size_of(operands.result.dtype))) {
    // float32 holds a sum of 256 products of 8-bit differences exactly.
    const bool sums_floats = is_float(x_type_) || (is_8_bit(x_type_) && g.taps() <= 256);
    function_ = kernels<GeneralDepthwiseKernels>(builder.target.isa).find(x_type_, sums_floats);
    name = text("general depthwise {}", x_type_);
    epilogue.inputs[0] = operands.zero_point;
    parameters_ = builder.context.weights.get<Bytes>(operands.digest(name, builder.target), [&] {
      return pack_general_depthwise(g, operands, lanes_, sums_floats);
    });
    weight_bytes = static_cast<int64_t>(parameters_->size());
    channel_blocks = ceil_div(g.output_channels, tuning::depthwise_block_channels);
    nanoseconds = tuning::depthwise_vector_tap_ns *
                  static_cast<double>(g.output_size() *
                                      (g.taps() + tuning::general_depthwise_overhead_taps)) /
                  lanes_;

    // A strip's staging buffer fits the L1 cache, unless it would then consist mostly of the rows
    // that it shares with its neighbours.
    const int64_t row_pixels = padded_width(g);
    const int64_t wanted =
        std::max(tuning::general_depthwise_strip_bytes / (row_pixels * lanes_ * lane_bytes_),
                 2 * g.window[y_axis].reach());
    strip_rows_ = ceil_div(g.output[y_axis],
                           ceil_div(g.output[y_axis], ceil_div(wanted, g.window[y_axis].stride)));
    pixel_offsets_.reserve(strip_rows_ * g.output[x_axis] + GeneralDepthwiseArgs::block_pixels);
    Pacer().for_each(strip_rows_ * g.output[x_axis], [&](int64_t pixel) {
      pixel_offsets_.push_back(
          static_cast<int32_t>(pixel / g.output[x_axis] * g.window[y_axis].stride * row_pixels +
                               pixel % g.output[x_axis] * g.window[x_axis].stride));
    });
    pixel_offsets_.resize(pixel_offsets_.size() + GeneralDepthwiseArgs::block_pixels);
    for (int64_t tap = 0; tap < g.taps(); ++tap) {
      tap_offsets_.push_back(static_cast<int32_t>(
          tap / g.window[x_axis].size * g.window[y_axis].dilation * row_pixels +
          tap % g.window[x_axis].size * g.window[x_axis].dilation));
    }
    table_bytes = sizeof(*this) + heap_bytes(pixel_offsets_, tap_offsets_);
    const int64_t blocks =
        ceil_div(strip_rows_ * g.output[x_axis], GeneralDepthwiseArgs::block_pixels);
    piece_size_ = GeneralDepthwiseArgs::block_pixels *
                  units_between_checks(blocks, tuning::general_depthwise_block_tap_ns *
                                                   static_cast<double>(blocks * g.taps()));
    staged_at_ = epilogue.scratch_size();
    pointers_at_ =
        staged_at_ + round_up(g.rows_read(strip_rows_) * row_pixels * lanes_ * lane_bytes_, 64);
    tile_at_ = pointers_at_ + round_up(g.rows_read(strip_rows_) * 8, 64);
    scratch_size =
        tile_at_ +
        (epilogue.map ? strip_rows_ * g.output[x_axis] * g.output_channels * result_bytes_ : 0);
  }

  void run(const RowBand& band) const override {
    const ConvGeometry& g = geometry;
    const IndexRange channels{
        band.channel_blocks.begin * tuning::depthwise_block_channels,
        std::min(band.channel_blocks.end * tuning::depthwise_block_channels, g.output_channels)};
    auto* pointers = reinterpret_cast<const std::byte**>(band.scratch + pointers_at_);
    GeneralDepthwiseArgs job{
        .left = g.window[x_axis].before,
        .width = g.input[x_axis],
        .right = g.window[x_axis].after,
        .input_channels = g.input_channels,
        .zero_point = zero_point_at_run_time_
                          ? static_cast<int32_t>(load_integer(band.epilogue_inputs[0], x_type_, 0))
                          : zero_point_,
        .staged = band.scratch + staged_at_,
        .multiplier = g.output_channels / g.input_channels,
        .pixel_offsets = pixel_offsets_.data(),
        .tap_offsets = tap_offsets_,
        .output_params = epilogue.output_params,
        .output_stride = epilogue.map ? channels.size() : g.output_channels};
    const bool is_long = nanoseconds > tuning::check_interval_ns;
    for (int64_t row = band.rows.begin; row < band.rows.end; row += strip_rows_) {
      const int64_t rows = std::min(strip_rows_, band.rows.end - row);
      const int64_t top = row * g.window[y_axis].stride - g.window[y_axis].before;
      for (int64_t i = 0; i < g.rows_read(rows); ++i) {
        pointers[i] = top + i >= 0 && top + i < g.input[y_axis] ? band.input.at(top + i) : nullptr;
      }
      job.rows = {pointers, static_cast<size_t>(g.rows_read(rows))};
      const int64_t pixels = rows * g.output[x_axis];
      const int64_t first_pixel = (row - band.rows.begin) * g.output[x_axis];
      std::byte* results =
          epilogue.map
              ? band.scratch + tile_at_
              : band.output + (first_pixel * g.output_channels + channels.begin) * result_bytes_;
      for (job.channel = channels.begin; job.channel < channels.end; job.channel += lanes_) {
        job.count = std::min(lanes_, channels.end - job.channel);
        job.parameters = parameters_->data() + job.channel * (2 + g.taps()) * lane_bytes_;
        job.output = results + (job.channel - channels.begin) * result_bytes_;
        if (is_long && should_stop()) return;
        in_pieces({0, pixels}, piece_size_, [&](IndexRange piece) {
          job.first_pixel = piece.begin;
          job.pixels = piece.end;
          function_(job);
        });
      }
      run_epilogue_map(band, first_pixel, pixels, channels, results);
    }
  }

 private:
  int64_t lane_bytes_;
  int64_t lanes_;
  DType x_type_;
  int32_t zero_point_;
  bool zero_point_at_run_time_;
  int64_t result_bytes_;
  GeneralDepthwiseKernels::Function function_ = nullptr;
  std::shared_ptr<const Bytes> parameters_;
  int64_t strip_rows_ = 0;
  /// The pixels between checks for cancellation, since a large window makes even a strip slow.
  int64_t piece_size_ = 0;
  std::vector<int32_t> pixel_offsets_;
  std::vector<int32_t> tap_offsets_;
  uint64_t staged_at_ = 0;
  uint64_t pointers_at_ = 0;
  uint64_t tile_at_ = 0;
};

}  // namespace

bool suits_general_depthwise(const ConvGeometry& g, const ContractionOperands& operands) {
  if (g.groups == 1 || g.groups != g.input_channels || g.input[z_axis] != 1 ||
      g.window[z_axis] != ops::WindowAxis{} || !operands.is_constant() ||
      padded_width(g) > INT32_MAX / g.rows_read(g.output[y_axis])) {
    return false;
  }
  const DType dtype = operands.x.dtype();
  const DType result = operands.result.dtype;
  if (dtype == DType::float16) return g.groups == g.output_channels;
  if (is_float(dtype)) return dtype == DType::float32;
  return (result == dtype || result == DType::int32) && operands.sums_fit_int32(g.taps());
}

std::unique_ptr<RowKernel> make_general_depthwise_conv(const ConvGeometry& geometry,
                                                       const ContractionOperands& operands,
                                                       Epilogue epilogue,
                                                       const StepBuilder& builder) {
  return std::make_unique<GeneralDepthwiseConv>(geometry, operands, std::move(epilogue), builder);
}

}  // namespace falconet::cpu
