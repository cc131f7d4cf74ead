// Winograd's F(2 x 2, 3 x 3) for 8-bit convolutions, around the int16 GEMM microkernel. It takes
// 4/9 of a direct convolution's multiplies, and rounds nothing.

#include "backends/cpu/winograd/integer_winograd_conv.hpp"

#include <algorithm>

#include "backends/cpu/winograd/integer_winograd_kernels.hpp"
#include "backends/cpu/winograd/winograd_conv.hpp"
#include "base/call_context.hpp"

namespace falconet::cpu {
namespace {

constexpr int64_t integer_positions = 16;

int64_t integer_tile_count(const ConvGeometry& g) {
  return ceil_div(g.output[y_axis], 2) * ceil_div(g.output[x_axis], 2);
}

const Microkernel& direct_microkernel(const ConvGeometry& g, const ContractionOperands& operands,
                                      Target target) {
  return *choose_microkernel(operands.problem(9 * g.input_channels), target);
}

/// Transforms a block of input tiles, runs one GEMM for each position of the transformed tiles, and
/// transforms the sums back. Each panel of output channels is one channel block.
///
/// The weights are packed just as a direct convolution's, and transformed as they are used. So they
/// take no more memory, and an image that is too small for this kernel shares them.
class IntegerWinogradConv final : public RowKernel {
 public:
  IntegerWinogradConv(const ConvGeometry& g, const ContractionOperands& operands, Epilogue fused,
                      const StepBuilder& builder)
      : RowKernel(g, std::move(fused)),
        transforms_(kernels<IntegerWinogradKernels>(builder.target.isa)),
        packer_(operands,
                {direct_microkernel(g, operands, builder.target), builder.target.isa, 3,
                 3 * g.input_channels, g.output_channels},
                1, true),
        packed_(packer_.pack_once(operands, builder)),
        x_(operands.x.type()),
        result_bytes_(static_cast<int64_t>(size_of(epilogue.output_params.dtype))),
        width_(packer_.layout.width_of(0)),
        tiles_across_(ceil_div(g.output[x_axis], 2)),
        padded_channels_(round_up(g.input_channels, int64_t{2} * builder.target.lanes())),
        no_bias_(width_) {
    const PanelLayout& layout = packer_.layout;
    epilogue.inputs[0] = operands.zero_point;
    has_run_time_zero_point_ = static_cast<bool>(operands.zero_point);
    name = "winograd 2x2 i16";
    weight_bytes = packer_.panel_bytes();
    weight_format = name_of(layout.kernel.b_type);
    channel_blocks = layout.panels();
    row_multiple = 2;
    const int64_t k_steps = layout.k_steps / 9;
    nanoseconds = tuning::gemm_vector_step_ns *
                  static_cast<double>(g.batch * integer_tile_count(g) * integer_positions *
                                      (g.input_channels + tuning::winograd_overhead_channels) *
                                      layout.padded_columns) /
                  static_cast<double>(builder.target.lanes() * layout.depth_per_k_step);
    choose_block_sizes();
    row_offsets_ = even_offsets(block_tiles_, padded_channels_ * 2);
    k_offsets_ = even_offsets(k_steps, layout.code.k_step_bytes);
    table_bytes = sizeof(*this) + heap_bytes(no_bias_, row_offsets_, k_offsets_, layout.starts);
  }

  void run(const RowBand& band) const override {
    const ConvGeometry& g = geometry;
    const IndexRange channels{packer_.layout.starts[band.channel_blocks.begin],
                              packer_.layout.starts[band.channel_blocks.end]};
    for (int64_t row = band.rows.begin; row < band.rows.end; row += strip_rows_) {
      const IndexRange rows{row, std::min(row + strip_rows_, band.rows.end)};
      const int64_t first_pixel = (row - band.rows.begin) * g.output[x_axis];
      std::byte* results =
          epilogue.map
              ? band.scratch + tile_at_
              : band.output + (first_pixel * g.output_channels + channels.begin) * result_bytes_;
      const int64_t tiles = ceil_div(rows.size(), 2) * tiles_across_;
      for (int64_t first = 0; first < tiles; first += block_tiles_) {
        const IndexRange block{first, std::min(first + block_tiles_, tiles)};
        transform_inputs(band, rows.begin, block);
        for (int64_t panel = band.channel_blocks.begin; panel < band.channel_blocks.end; ++panel) {
          if (nanoseconds > tuning::check_interval_ns && should_stop()) return;
          multiply(band, block.size(), panel);
          transform_outputs(band, rows.size(), block, panel, channels, results);
        }
      }
      run_epilogue_map(band, first_pixel, rows.size() * g.output[x_axis], channels, results);
    }
  }

 private:
  void choose_block_sizes() {
    const ConvGeometry& g = geometry;
    const int64_t fitting = std::clamp(
        tuning::winograd_block_bytes() / (integer_positions * (padded_channels_ * 2 + width_ * 4)),
        tuning::winograd_min_block_tiles_unstored, tuning::integer_winograd_max_block_tiles);
    const int64_t down = ceil_div(g.output[y_axis], 2);
    strip_rows_ = 2 * ceil_div(down, ceil_div(down, ceil_div(fitting, tiles_across_)));
    const int64_t strip_tiles = strip_rows_ / 2 * tiles_across_;
    block_tiles_ = ceil_div(strip_tiles, std::max<int64_t>(strip_tiles / fitting, 1));
    // Each stride has an extra cache line, which keeps a tile's positions in different cache sets.
    inputs_stride_ = round_up(block_tiles_ * padded_channels_, 64) + 32;
    sums_stride_ = round_up(block_tiles_ * width_, 32) + 16;

    scratch_size = epilogue.scratch_size();
    const auto reserve = [this](int64_t bytes) {
      return std::exchange(scratch_size, scratch_size + round_up(bytes, 64));
    };
    padding_at_ = reserve(g.input_channels);
    inputs_at_ = reserve(integer_positions * inputs_stride_ * 2);
    weights_at_ = reserve(4 * g.input_channels * width_ * 2);
    sums_at_ = reserve(integer_positions * sums_stride_ * 4);
    tile_at_ = reserve(
        epilogue.map ? strip_rows_ * g.output[x_axis] * g.output_channels * result_bytes_ : 0);
  }

  /// `block` counts tiles from the output row `first_row`.
  void transform_inputs(const RowBand& band, int64_t first_row, IndexRange block) const {
    const ConvGeometry& g = geometry;
    const IntegerWinogradKernels::Input input{
        x_.dtype,
        has_run_time_zero_point_
            ? static_cast<int32_t>(load_integer(band.epilogue_inputs[0], x_.dtype, 0))
            : x_.zero_point(),
        g.input_channels, inputs_stride_};
    std::byte* padding = band.scratch + padding_at_;
    fill_with_zero_point(input.zero_point, 1, padding, g.input_channels);
    auto* to = reinterpret_cast<int16_t*>(band.scratch + inputs_at_);
    std::array<const std::byte*, integer_positions> pixels{};
    for (int64_t tile = block.begin; tile < block.end; ++tile, to += padded_channels_) {
      locate_tile_pixels<std::byte>(g, band.input, first_row + tile / tiles_across_ * 2,
                                    tile % tiles_across_ * 2, 4, padding, pixels.data());
      transforms_.input(input, pixels.data(), to);
    }
  }

  void multiply(const RowBand& band, int64_t tiles, int64_t panel) const {
    const PanelLayout& layout = packer_.layout;
    GemmArgs gemm{.row_offsets = row_offsets_.data(),
                  .k_offsets = k_offsets_.data(),
                  .rows = tiles,
                  .k_steps = std::ssize(k_offsets_),
                  .k_steps_per_segment = std::ssize(k_offsets_),
                  .columns = static_cast<int>(layout.width_of(panel)),
                  .bias = no_bias_.data(),
                  .output_params = {DType::int32},
                  .out_stride = width_ * 4};
    const int64_t count = geometry.input_channels * gemm.columns;
    const std::byte* taps = packed_->data() + layout.offset_of(layout.starts[panel]);
    const int64_t panel_bytes = layout.offset_of(gemm.columns);
    const int64_t prefetched_bytes = panel_bytes / integer_positions;
    std::byte* weights = band.scratch + weights_at_;
    for (int position = 0; position < integer_positions; ++position) {
      if (position % 4 == 0) {
        transforms_.weights(reinterpret_cast<const int16_t*>(taps), count, position / 4,
                            reinterpret_cast<int16_t*>(weights));
      }
      gemm.a = band.scratch + inputs_at_ + position * inputs_stride_ * 2;
      gemm.panel = weights + position % 4 * count * 2;
      gemm.prefetch = {taps + panel_bytes + position * prefetched_bytes,
                       static_cast<size_t>(prefetched_bytes)};
      gemm.out = band.scratch + sums_at_ + position * sums_stride_ * 4;
      layout.code.multiply(gemm);
    }
  }

  /// `results` holds a strip of `rows` rows, from the first of the band's `channels` on.
  void transform_outputs(const RowBand& band, int64_t rows, IndexRange block, int64_t panel,
                         IndexRange channels, std::byte* results) const {
    const ConvGeometry& g = geometry;
    const IndexRange columns = packer_.layout.columns_of(panel);
    const ColumnData data = packer_.column_data(packed_->data());
    const int64_t pixel_stride =
        (epilogue.map ? channels.size() : g.output_channels) * result_bytes_;
    IntegerWinogradKernels::Output out{
        .from = reinterpret_cast<const int32_t*>(band.scratch + sums_at_),
        .position_stride = sums_stride_,
        .channels = columns.size(),
        .bias = reinterpret_cast<const int32_t*>(data.bias) + columns.begin,
        .multipliers = data.multipliers + columns.begin,
        .pixel_stride = pixel_stride,
        .row_stride = g.output[x_axis] * pixel_stride,
        .output_params = epilogue.output_params};
    results += (columns.begin - channels.begin) * result_bytes_;
    for (int64_t tile = block.begin; tile < block.end; ++tile, out.from += width_) {
      const int64_t top = tile / tiles_across_ * 2;
      const int64_t left = tile % tiles_across_ * 2;
      out.height = rows - top;
      out.width = g.output[x_axis] - left;
      out.to = results + top * out.row_stride + left * pixel_stride;
      transforms_.output(out);
    }
  }

  const IntegerWinogradKernels& transforms_;
  WeightPacker packer_;
  std::shared_ptr<const Bytes> packed_;
  ElementType x_;
  bool has_run_time_zero_point_ = false;
  int64_t result_bytes_;
  /// The width of the widest panel, which is how many sums a tile has at each position.
  int64_t width_;
  int64_t tiles_across_;
  int64_t padded_channels_;
  std::vector<int32_t> no_bias_;
  int64_t strip_rows_ = 0;
  int64_t block_tiles_ = 0;
  /// The elements from one position to the next.
  int64_t inputs_stride_ = 0;
  int64_t sums_stride_ = 0;
  /// Offsets in the scratch memory.
  uint64_t padding_at_ = 0;
  uint64_t inputs_at_ = 0;
  uint64_t weights_at_ = 0;
  uint64_t sums_at_ = 0;
  uint64_t tile_at_ = 0;
  std::vector<int32_t> row_offsets_;
  std::vector<int32_t> k_offsets_;
};

}  // namespace

bool suits_integer_winograd(const ConvGeometry& g, const ContractionOperands& operands,
                            Target target) {
  // Four times the largest sum has to fit int32.
  constexpr int64_t max_channels = INT32_MAX / (4 * 9 * 255 * 255);
  // No k-step may then hold the channels of two taps.
  constexpr int64_t longest_k_step = 8;
  if (!is_8_bit(operands.x.dtype()) || !operands.is_constant() || !has_winograd_window(g) ||
      g.input_channels > max_channels || g.input_channels % longest_k_step != 0 ||
      std::min(g.input_channels, g.output_channels) < tuning::integer_winograd_min_channels) {
    return false;
  }
  const int64_t winograd_cost =
      integer_positions * (integer_tile_count(g) + tuning::winograd_weight_transform_tiles);
  const Microkernel& kernel = direct_microkernel(g, operands, target);
  return kernel.b_type == DType::int16 && kernel.accumulator_type == DType::int32 &&
         winograd_cost < 9 * g.output[y_axis] * g.output[x_axis];
}

std::unique_ptr<RowKernel> make_integer_winograd_conv(const ConvGeometry& geometry,
                                                      const ContractionOperands& operands,
                                                      Epilogue epilogue,
                                                      const StepBuilder& builder) {
  return std::make_unique<IntegerWinogradConv>(geometry, operands, std::move(epilogue), builder);
}

}  // namespace falconet::cpu
