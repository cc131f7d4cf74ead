// Runs a Conv or MatMul on compact weights. As for the GEMM kernels, a MatMul is a pointwise
// convolution whose pixels are its rows. Any other convolution stages each pixel's window as a row.

#include <algorithm>

#include "backends/cpu/compact/compact_choice.hpp"
#include "backends/cpu/conv/conv.hpp"
#include "backends/cpu/conv/conv_chain.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::cpu {
namespace {

class CompactConv final : public RowKernel {
 public:
  CompactConv(const Node& node, const ConvGeometry& g, const CompactChoice& choice,
              StepBuilder& builder)
      : RowKernel(g, Epilogue(node, true, builder)),
        gemm_(choice.matrix, choice.rounding, builder),
        is_matmul_(node.as<ops::MatMul>() != nullptr),
        reads_in_place_(g.is_pointwise() && gemm_.reads_in_place()) {
    const CompactLayout& layout = gemm_.weights.layout;
    epilogue.inputs[0] = ops::optional_input(node.inputs, 2);
    name = text("{} {}", g.is_pointwise() ? "gemm" : "conv", gemm_.name());
    weight_format = choice.matrix.format();
    weight_bytes = static_cast<int64_t>(gemm_.weights.byte_size());
    panels = {gemm_.weights.panel(0), gemm_.weights.byte_size()};
    table_bytes = sizeof(*this);
    channel_blocks = layout.panels();
    row_multiple = g.output[x_axis] == 1 ? tuning::gemm_task_row_multiple : 1;
    nanoseconds = gemm_.nanoseconds(g.output_size() / g.output_channels);

    const bool has_small_weights = weight_bytes <= tuning::gemm_max_small_weight_bytes();
    const int64_t budget =
        has_small_weights ? tuning::gemm_l1_block_bytes : tuning::compact_block_bytes();
    const int64_t pixels = g.output[y_axis] * g.output[x_axis];
    const int64_t most = std::clamp(budget / gemm_.row_bytes(), tuning::gemm_row_multiple,
                                    tuning::gemm_max_block_rows);
    block_pixels_ = std::min(
        round_up(ceil_div(pixels, ceil_div(pixels, most)), tuning::gemm_row_multiple), pixels);
    const int64_t columns =
        std::min(tuning::compact_tile_elements / block_pixels_,
                 tuning::compact_max_unchecked_work / block_pixels_ / layout.depth);
    block_columns_ = round_up(std::max<int64_t>(columns, 1), layout.panel_columns);

    const int64_t tile_bytes = block_pixels_ * std::min(block_columns_, layout.channels) * 4;
    tile_at_ = epilogue.scratch_size();
    staged_at_ = tile_at_ + (epilogue.map ? round_up(tile_bytes, 64) : 0);
    scratch_size = staged_at_ + (reads_in_place_ ? 0 : block_pixels_ * gemm_.row_bytes());
  }

  void run(const RowBand& band) const override {
    const ConvGeometry& g = geometry;
    const auto* image = reinterpret_cast<const float*>(band.input.base);
    const RoundingLevels levels =
        is_matmul_ ? RoundingLevels{}
                   : gemm_.levels_of(image, g.input[y_axis] * g.input[x_axis] * g.input_channels);
    const int64_t start = band.rows.begin * g.output[x_axis];
    const int64_t pixels = band.rows.size() * g.output[x_axis];
    std::byte* staged = band.scratch + staged_at_;
    for (int64_t first = 0; first < pixels; first += block_pixels_) {
      CompactArgs args{.a = staged,
                       .a_stride = gemm_.row_bytes(),
                       .rows = std::min(block_pixels_, pixels - first)};
      if (reads_in_place_) {
        args.a_stride = g.input_channels * 4;
        args.a = band.input.base + (start + first) * args.a_stride;
      }
      for (int64_t i = 0; i < args.rows && !reads_in_place_; ++i) {
        const int64_t pixel = start + first + i;
        std::byte* row = staged + i * gemm_.row_bytes();
        is_matmul_ ? gemm_.stage(image + pixel * g.input_channels, row)
                   : stage_window(image, pixel, levels, row);
      }
      if (!multiply(band, args, first)) return;
    }
  }

 private:
  void stage_window(const float* image, int64_t pixel, RoundingLevels levels,
                    std::byte* row) const {
    const ConvGeometry& g = geometry;
    const auto& down = g.window[y_axis];
    const auto& across = g.window[x_axis];
    const int64_t top = pixel / g.output[x_axis] * down.stride - int64_t{down.before};
    const int64_t left = pixel % g.output[x_axis] * across.stride - int64_t{across.before};
    // The taps of a row of the window are one piece, unless it is dilated or meets the padding.
    const bool is_one_piece =
        across.dilation == 1 && left >= 0 && left + across.size <= g.input[x_axis];
    const int64_t taps = is_one_piece ? across.size : 1;
    int64_t at = 0;
    bool meets_image = false;
    for (int64_t i = 0, y = top; i < down.size; ++i, y += down.dilation) {
      for (int64_t j = 0; j < across.size; j += taps, at += taps * g.input_channels) {
        const int64_t x = left + j * across.dilation;
        const bool is_inside = y >= 0 && y < g.input[y_axis] && x >= 0 && x < g.input[x_axis];
        meets_image |= is_inside;
        gemm_.stage_piece(
            is_inside ? image + (y * g.input[x_axis] + x) * g.input_channels : nullptr, at,
            taps * g.input_channels, levels, row);
      }
    }
    if (!meets_image) {
      // The result is the bias alone. With a shift it would be off by the rounding of two large
      // sums that cancel.
      levels.shift = 0;
      gemm_.stage_piece(nullptr, 0, at, levels, row);
    }
    gemm_.finish(levels, row);
  }

  /// Multiplies one block of pixels, which starts `first_pixel` into the band, by the band's
  /// channels. Returns false if the call is cancelled.
  bool multiply(const RowBand& band, CompactArgs args, int64_t first_pixel) const {
    const int64_t channels = geometry.output_channels;
    const int64_t panel_columns = gemm_.weights.layout.panel_columns;
    const int64_t end = std::min(band.channel_blocks.end * panel_columns, channels);
    const int64_t offset =
        geometry.output_offset(band.image, band.rows.begin) + first_pixel * channels;
    const auto* bias = reinterpret_cast<const float*>(band.epilogue_inputs[0]);
    args.low = epilogue.output_params.low;
    args.high = epilogue.output_params.high;
    args.residual_stride = channels * 4;
    for (int64_t begin = band.channel_blocks.begin * panel_columns; begin < end;
         begin += block_columns_) {
      if (should_stop()) return false;
      const IndexRange block{begin, std::min(begin + block_columns_, end)};
      if (bias != nullptr) args.bias = bias + begin;
      if (epilogue.residual != 0)
        args.residual = band.epilogue_inputs[epilogue.residual] + (offset + begin) * 4;
      args.out = epilogue.map ? band.scratch + tile_at_
                              : band.output + (first_pixel * channels + begin) * 4;
      args.out_stride = (epilogue.map ? block.size() : channels) * 4;
      gemm_.multiply(block, args);
      run_epilogue_map(band, first_pixel, args.rows, block, args.out);
    }
    return true;
  }

  CompactGemm gemm_;
  bool is_matmul_;
  bool reads_in_place_;
  /// The pixels that are staged at once, and the columns of one call of the kernel.
  int64_t block_pixels_ = 1;
  int64_t block_columns_ = 1;
  /// Offsets in the scratch memory.
  uint64_t tile_at_ = 0;
  uint64_t staged_at_ = 0;
};

}  // namespace

void lower_compact_contraction(const Node& node, const CompactChoice& choice,
                               StepBuilder& builder) {
  const int64_t rows = node.outputs[0].size() / choice.matrix.channels;
  const ConvGeometry geometry = node.as<ops::Conv>() != nullptr
                                    ? geometry_of(node)
                                    : ConvGeometry{.input = {1, rows, 1},
                                                   .output = {1, rows, 1},
                                                   .input_channels = choice.matrix.depth,
                                                   .output_channels = choice.matrix.channels};
  ConvChain(choice.x, std::make_unique<CompactConv>(node, geometry, choice, builder))
      .lower(node, builder);
}

}  // namespace falconet::cpu
