// Winograd convolution, F(4 x 4, 3 x 3) or F(2 x 2, 3 x 3), around the float32 GEMM microkernel.

#include "backends/cpu/winograd/winograd_conv.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "backends/cpu/winograd/winograd_kernels.hpp"
#include "base/call_context.hpp"
#include "base/sizes.hpp"

namespace falconet::cpu {
namespace {

constexpr int64_t winograd_chunk = WinogradTransforms::chunk;

/// Whether the weights are transformed once and stored, rather than a chunk at a time in every run.
bool stores_transformed_weights(const ConvGeometry& g) {
  return g.input_channels * g.output_channels <= tuning::winograd_max_stored_channel_pairs;
}

/// Returns m. Tiles of 4 x 4 outputs take a quarter of a direct convolution's multiplies and tiles
/// of 2 x 2 take 4/9, but the larger waste more at the edges of a small image. Stored weights
/// always use 4 x 4, so that they don't depend on the image's size.
int64_t winograd_tile_size(const ConvGeometry& g) {
  const auto cost = [&](int64_t m) {
    return (m + 2) * (m + 2) *
           (ceil_div(g.output[y_axis], m) * ceil_div(g.output[x_axis], m) +
            tuning::winograd_weight_transform_tiles);
  };
  return stores_transformed_weights(g) || cost(4) < cost(2) ? 4 : 2;
}

/// The untransformed weights within the packed form. A panel has nine taps for each chunk of input
/// channels, where a panel of the direct convolution has all the channels for each tap.
struct WinogradTaps {
  PanelLayout direct;
  /// How many positions of transformed weights come before the taps in each panel.
  int64_t stored_positions;

  /// Packs one panel, and leaves the direct convolution's form of it in `direct_panel`.
  void pack(int64_t panel, const std::byte* weights, std::byte* direct_panel,
            std::byte* packed) const {
    pack_float_panel(direct, panel, {weights, nullptr, 1, direct.k_steps}, direct_panel, nullptr);
    for_each_piece(panel, [&](int64_t in_direct, int64_t in_packed, int64_t size) {
      std::memcpy(packed + in_packed, direct_panel + in_direct, size);
    });
  }

  void unpack(const std::byte* packed, std::byte* weights) const {
    const Bytes direct_panel = Bytes::allocate(direct.offset_of(direct.width_of(0)));
    for (int64_t panel = 0; panel < direct.panels(); ++panel) {
      for_each_piece(panel, [&](int64_t in_direct, int64_t in_packed, int64_t size) {
        std::memcpy(direct_panel.data() + in_direct, packed + in_packed, size);
      });
      unpack_panel(direct, panel, direct_panel.data(), {nullptr, nullptr, 1, direct.k_steps},
                   weights);
    }
  }

  /// Calls `visit` with the two byte offsets, and the size, of each tap of each chunk.
  template <class Visit>
  void for_each_piece(int64_t panel, const Visit& visit) const {
    const int64_t depth = direct.segment_length;
    const int64_t row_bytes = direct.width_of(panel) * 4;
    int64_t in_packed = (9 + stored_positions) * depth * direct.starts[panel] * 4 +
                        stored_positions * depth * row_bytes;
    for (int64_t k = 0; k < depth; k += winograd_chunk) {
      const int64_t size = std::min(winograd_chunk, depth - k) * row_bytes;
      for (int64_t tap = 0; tap < 9; ++tap, in_packed += size)
        visit((tap * depth + k) * row_bytes, in_packed, size);
    }
  }
};

/// Transforms a block of input tiles, runs one GEMM for each position of the transformed tiles, and
/// transforms the sums back. Each panel of output channels is one channel block.
class WinogradConv final : public RowKernel {
 public:
  WinogradConv(const ConvGeometry& g, const ContractionOperands& operands, Epilogue fused,
               const StepBuilder& builder)
      : RowKernel(g, std::move(fused)),
        m_(winograd_tile_size(g)),
        positions_((m_ + 2) * (m_ + 2)),
        transforms_(m_ == 4 ? kernels<WinogradKernels>(builder.target.isa).f4x4
                            : kernels<WinogradKernels>(builder.target.isa).f2x2),
        layout_(f32_microkernel(builder.target), builder.target.isa, 1, g.input_channels,
                g.output_channels),
        stores_transformed_(stores_transformed_weights(g)),
        prefetches_input_(g.batch * g.input[y_axis] * g.input[x_axis] * g.input_channels * 4 >
                          tuning::winograd_max_unprefetched_input_bytes()),
        width_(layout_.width_of(0)),
        tiles_across_(ceil_div(g.output[x_axis], m_)),
        zeros_(std::max(g.input_channels, layout_.padded_columns)) {
    name = text("winograd {}x{}", m_, m_);
    weight_bytes =
        (stores_transformed_ ? positions_ : 9) * layout_.offset_of(layout_.padded_columns);
    bias_at_ = panel_offset(layout_.padded_columns);
    channel_blocks = layout_.panels();
    row_multiple = m_;
    const int64_t down = ceil_div(g.output[y_axis], m_);
    nanoseconds = tuning::gemm_vector_step_ns *
                  static_cast<double>(g.batch * down * tiles_across_ * positions_ *
                                      (g.input_channels + tuning::winograd_overhead_channels) *
                                      layout_.padded_columns) /
                  builder.target.lanes();

    const int64_t chunks = ceil_div(g.input_channels, winograd_chunk);
    const int64_t fitting = std::clamp<int64_t>(
        tuning::winograd_block_bytes() / (positions_ * (chunks * winograd_chunk + width_) * 4),
        stores_transformed_ ? tuning::winograd_min_block_tiles_stored
                            : tuning::winograd_min_block_tiles_unstored,
        tuning::winograd_max_block_tiles);
    strip_rows_ =
        m_ * ceil_div(down, ceil_div(down, std::max<int64_t>(fitting / tiles_across_, 1)));
    const int64_t strip_tiles = strip_rows_ / m_ * tiles_across_;
    block_tiles_ = ceil_div(strip_tiles, ceil_div(strip_tiles, fitting));
    // Each stride has an extra cache line, which keeps a tile's positions in different cache sets.
    inputs_stride_ = block_tiles_ * winograd_chunk + 16;
    weights_stride_ = winograd_chunk * width_ + 16;
    sums_stride_ = round_up(block_tiles_ * width_, 32) + 16;
    inputs_at_ = epilogue.scratch_size();
    weights_at_ = inputs_at_ + chunks * positions_ * inputs_stride_ * 4;
    sums_at_ = weights_at_ + (stores_transformed_ ? 0 : positions_ * weights_stride_ * 4);
    tile_at_ = sums_at_ + positions_ * sums_stride_ * 4;
    scratch_size =
        tile_at_ + (epilogue.map ? strip_rows_ * g.output[x_axis] * g.output_channels * 4 : 0);
    row_offsets_ = even_offsets(block_tiles_, winograd_chunk * 4);
    for (int64_t k = 0; k < g.input_channels; ++k) {
      k_offsets_.push_back(static_cast<int32_t>(
          (k / winograd_chunk * positions_ * inputs_stride_ + k % winograd_chunk) * 4));
    }
    table_bytes = sizeof(*this) + heap_bytes(zeros_, row_offsets_, k_offsets_, layout_.starts);
    const Digest key = operands.digest("winograd", builder.target).mix(stores_transformed_ ? 1 : 0);
    packed_ = builder.context.weights.pack(key, builder.context.threads,
                                           [&] { return packing_of(operands); });
  }

  void run(const RowBand& band) const override {
    const ConvGeometry& g = geometry;
    const IndexRange channels{layout_.starts[band.channel_blocks.begin],
                              layout_.starts[band.channel_blocks.end]};
    for (int64_t row = band.rows.begin; row < band.rows.end; row += strip_rows_) {
      const IndexRange rows{row, std::min(row + strip_rows_, band.rows.end)};
      const int64_t first_pixel = (row - band.rows.begin) * g.output[x_axis];
      std::byte* results =
          epilogue.map ? band.scratch + tile_at_
                       : band.output + (first_pixel * g.output_channels + channels.begin) * 4;
      const int64_t tiles = ceil_div(rows.size(), m_) * tiles_across_;
      for (int64_t first = 0; first < tiles; first += block_tiles_) {
        const IndexRange block{first, std::min(first + block_tiles_, tiles)};
        transform_inputs(band, rows, block);
        for (int64_t panel = band.channel_blocks.begin; panel < band.channel_blocks.end; ++panel) {
          if (nanoseconds > tuning::check_interval_ns && should_stop()) return;
          const bool prefetches = prefetches_input_ && panel + 1 == band.channel_blocks.end;
          multiply(band, block.size(), panel,
                   prefetches ? input_after(band, rows, block) : InputPatch());
          transform_outputs(band, rows, block, panel, channels, reinterpret_cast<float*>(results));
        }
      }
      run_epilogue_map(band, first_pixel, rows.size() * g.output[x_axis], channels, results);
    }
  }

 private:
  /// Packs the panels one after another, and then the bias. A panel starts with its transformed
  /// weights for each position, if those are stored. It always has the untransformed weights.
  Packing packing_of(const ContractionOperands& operands) const {
    const WinogradTaps taps{PanelLayout(layout_.kernel, layout_.isa, 9, geometry.input_channels,
                                        geometry.output_channels),
                            stores_transformed_ ? positions_ : 0};
    const auto pack = [this, taps](std::span<const Bytes> sources, int64_t begin, int64_t end,
                                   std::byte* packed) {
      const Bytes direct_panel = Bytes::allocate(taps.direct.offset_of(width_));
      for (int64_t panel = begin; panel < end; ++panel) {
        throw_if_stopped();
        taps.pack(panel, sources[0].data(), direct_panel.data(), packed);
        if (!stores_transformed_) continue;
        const int64_t count = geometry.input_channels * layout_.width_of(panel);
        auto* transformed = reinterpret_cast<float*>(packed + panel_offset(layout_.starts[panel]));
        transforms_.weights(direct_panel.as<float>(), count, transformed, count);
      }
      if (begin > 0) return;
      std::fill_n(packed + bias_at_, geometry.output_channels * 4, std::byte{0});
      std::ranges::copy(sources[1].span(), packed + bias_at_);
    };
    const auto unpack = [taps](const std::byte* packed, std::byte* weights) {
      taps.unpack(packed, weights);
    };
    return {.size = addressable(bias_at_ + geometry.output_channels * 4),
            .units = channel_blocks,
            .sources = {{operands.weights.constant(), unpack},
                        {operands.bias ? operands.bias.constant() : nullptr}},
            .pack = pack};
  }

  void transform_inputs(const RowBand& band, IndexRange rows, IndexRange block) const {
    const ConvGeometry& g = geometry;
    std::array<const float*, 36> pixels{};
    for (int64_t tile = block.begin; tile < block.end; ++tile) {
      locate_tile_pixels(g, band.input, rows.begin + tile / tiles_across_ * m_,
                         tile % tiles_across_ * m_, m_ + 2, zeros_.data(), pixels.data());
      transforms_.input(pixels.data(), g.input_channels,
                        reinterpret_cast<float*>(band.scratch + inputs_at_) +
                            (tile - block.begin) * winograd_chunk,
                        inputs_stride_, positions_ * inputs_stride_);
    }
  }

  uint64_t panel_offset(int64_t column) const {
    return (9 + (stores_transformed_ ? positions_ : 0)) * layout_.offset_of(column);
  }

  std::byte* panel_in(const Bytes& packed, int64_t panel) const {
    return packed.data() + panel_offset(layout_.starts[panel]);
  }

  /// A part of the input to prefetch. It is never read through this pointer.
  struct InputPatch {
    const std::byte* start = nullptr;
    int64_t rows = 0;
    int64_t row_bytes = 0;
  };

  /// Returns roughly the input that the next block reads and this one hasn't. After an image's last
  /// block, that is the start of the next image.
  InputPatch input_after(const RowBand& band, IndexRange rows, IndexRange block) const {
    const int64_t pixel_bytes = geometry.input_channels * 4;
    const int64_t top = std::min(rows.begin + block.end / tiles_across_ * m_, rows.end) + 1;
    const std::byte* start = band.input.at(top) + block.end % tiles_across_ * m_ * pixel_bytes;
    if (block_tiles_ < tiles_across_) return {start, m_, (block_tiles_ * m_ + 2) * pixel_bytes};
    return {start, 1, block_tiles_ / tiles_across_ * m_ * band.input.row_bytes};
  }

  void multiply(const RowBand& band, int64_t tiles, int64_t panel, const InputPatch& next) const {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    const int64_t depth = geometry.input_channels;
    GemmArgs gemm{.row_offsets = row_offsets_.data(),
                  .k_offsets = k_offsets_.data(),
                  .rows = tiles,
                  .k_steps_per_segment = winograd_chunk,
                  .columns = static_cast<int>(layout_.width_of(panel)),
                  .bias = zeros_.data(),
                  .residual_stride = width_ * 4,
                  .output_params = {DType::float32, -infinity, infinity},
                  .out_stride = width_ * 4};
    const std::byte* weights = panel_in(*packed_, panel);
    std::byte* transformed = band.scratch + weights_at_;
    for (int64_t k = 0; k < depth; k += gemm.k_steps) {
      gemm.k_steps = stores_transformed_ ? depth : std::min(winograd_chunk, depth - k);
      const int64_t count = gemm.k_steps * gemm.columns;
      if (!stores_transformed_) {
        transforms_.weights(reinterpret_cast<const float*>(weights), count,
                            reinterpret_cast<float*>(transformed), weights_stride_);
        weights += 9 * count * 4;
      }
      for (int64_t position = 0; position < positions_; ++position) {
        gemm.a = band.scratch + inputs_at_ + k_offsets_[k] + position * inputs_stride_ * 4;
        gemm.out = band.scratch + sums_at_ + position * sums_stride_ * 4;
        if (stores_transformed_) {
          gemm.panel = weights + position * count * 4;
          gemm.prefetch = {gemm.panel + count * 4, static_cast<size_t>(count * 4)};
          if (next.rows > 0) {
            const int64_t share = next.row_bytes * next.rows / positions_;
            gemm.prefetch = {next.start + position % next.rows * band.input.row_bytes +
                                 position / next.rows * share,
                             static_cast<size_t>(share)};
          }
        } else {
          gemm.panel = transformed + position * weights_stride_ * 4;
          const int64_t share = 9 * count * 4 / positions_;
          gemm.prefetch = {weights + position * share, static_cast<size_t>(share)};
          gemm.residual = k > 0 ? gemm.out : nullptr;
        }
        layout_.code.multiply(gemm);
      }
    }
  }

  /// `results` holds the strip's pixels, from the first of the band's `channels` on.
  void transform_outputs(const RowBand& band, IndexRange rows, IndexRange block, int64_t panel,
                         IndexRange channels, float* results) const {
    const ConvGeometry& g = geometry;
    const IndexRange columns = layout_.columns_of(panel);
    const int64_t pixel_stride = epilogue.map ? channels.size() : g.output_channels;
    WinogradTransforms::Output out{
        .position_stride = sums_stride_,
        .channels = columns.size(),
        .bias = reinterpret_cast<const float*>(packed_->data() + bias_at_) + columns.begin,
        .pixel_stride = pixel_stride,
        .row_stride = g.output[x_axis] * pixel_stride,
        .residual_pixel_stride = g.output_channels,
        .residual_row_stride = g.output[x_axis] * g.output_channels,
        .output_params = epilogue.output_params};
    for (int64_t tile = block.begin; tile < block.end; ++tile) {
      const int64_t top = tile / tiles_across_ * m_;
      const int64_t left = tile % tiles_across_ * m_;
      out.from =
          reinterpret_cast<const float*>(band.scratch + sums_at_) + (tile - block.begin) * width_;
      out.height = rows.size() - top;
      out.width = g.output[x_axis] - left;
      out.to =
          results + (top * g.output[x_axis] + left) * pixel_stride + columns.begin - channels.begin;
      if (epilogue.residual != 0) {
        out.residual = reinterpret_cast<const float*>(band.epilogue_inputs[epilogue.residual]) +
                       g.output_offset(band.image, rows.begin + top) + left * g.output_channels +
                       columns.begin;
      }
      if (reads_finite_pixels(out.from)) [[likely]] {
        transforms_.output(out);
      } else {
        convolve_directly(band, rows.begin + top, left, panel, out);
      }
    }
  }

  /// Whether all of a tile's inputs were finite. Each input reaches one of the four corner
  /// positions in every output channel, so one channel of those is enough to test.
  bool reads_finite_pixels(const float* sums) const {
    const int64_t last = (m_ + 1) * sums_stride_;
    return std::isfinite(sums[0] + sums[last] + sums[(m_ + 2) * last] + sums[(m_ + 3) * last]);
  }

  /// Computes a tile that reads NaN or infinity by plain sums. The transforms would spread a NaN
  /// over the whole tile, and turn an infinity into NaN.
  void convolve_directly(const RowBand& band, int64_t top, int64_t left, int64_t panel,
                         const WinogradTransforms::Output& out) const {
    for (int64_t row = 0; row < std::min(m_, out.height); ++row) {
      for (int64_t column = 0; column < std::min(m_, out.width); ++column) {
        // The tile's transformed sums are of no further use, so their memory serves as scratch.
        auto* sums = const_cast<float*>(out.from);
        std::copy_n(out.bias, out.channels, sums);
        add_window(band, top + row, left + column, panel, sums);
        for (int64_t c = 0; c < out.channels; ++c) {
          if (out.residual != nullptr) {
            sums[c] += out.residual[row * out.residual_row_stride +
                                    column * out.residual_pixel_stride + c];
          }
          out.to[row * out.row_stride + column * out.pixel_stride + c] =
              std::clamp(sums[c], out.output_params.low, out.output_params.high);
        }
      }
    }
  }

  /// Adds the products of one output pixel to a panel's sums.
  void add_window(const RowBand& band, int64_t row, int64_t column, int64_t panel,
                  float* sums) const {
    const ConvGeometry& g = geometry;
    const int64_t depth = g.input_channels;
    const int64_t width = layout_.width_of(panel);
    const float* taps = reinterpret_cast<const float*>(panel_in(*packed_, panel)) +
                        (stores_transformed_ ? positions_ * depth * width : 0);
    for (int64_t tap = 0; tap < 9; ++tap) {
      const int64_t down = row + tap / 3 - g.window[y_axis].before;
      const int64_t along = column + tap % 3 - g.window[x_axis].before;
      if (down < 0 || down >= g.input[y_axis] || along < 0 || along >= g.input[x_axis]) continue;
      const float* pixel = reinterpret_cast<const float*>(band.input.at(down)) + along * depth;
      for (int64_t k = 0; k < depth; ++k) {
        const int64_t first = k / winograd_chunk * winograd_chunk;
        const float* weights =
            taps + (9 * first + tap * std::min(winograd_chunk, depth - first) + k - first) * width;
        for (int64_t c = 0; c < width; ++c) sums[c] += pixel[k] * weights[c];
      }
    }
  }

  int64_t m_;
  int64_t positions_;
  const WinogradTransforms& transforms_;
  PanelLayout layout_;
  bool stores_transformed_;
  /// Whether the input is so large that it is worth more to prefetch than the weights.
  bool prefetches_input_;
  /// The width of the widest panel, which is how many floats a tile's sums take at each position.
  int64_t width_;
  int64_t tiles_across_;
  std::vector<float> zeros_;
  int64_t strip_rows_ = 0;
  int64_t block_tiles_ = 0;
  int64_t inputs_stride_ = 0;
  int64_t weights_stride_ = 0;
  int64_t sums_stride_ = 0;
  uint64_t bias_at_ = 0;
  uint64_t inputs_at_ = 0;
  uint64_t weights_at_ = 0;
  uint64_t sums_at_ = 0;
  uint64_t tile_at_ = 0;
  std::vector<int32_t> row_offsets_;
  std::vector<int32_t> k_offsets_;
  std::shared_ptr<const Bytes> packed_;
};

}  // namespace

bool has_winograd_window(const ConvGeometry& g) {
  const auto is_plain = [](const ops::WindowAxis& axis) {
    return axis.size == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  return g.groups == 1 && is_plain(g.window[x_axis]) && is_plain(g.window[y_axis]) &&
         g.input[z_axis] == 1 && g.window[z_axis] == ops::WindowAxis{};
}

bool suits_winograd(const ConvGeometry& g, const ContractionOperands& operands) {
  return operands.weights.dtype() == DType::float32 && operands.is_constant() &&
         has_winograd_window(g) && g.input_channels >= tuning::winograd_min_channels &&
         g.input_channels <= 65536 && g.output_channels >= tuning::winograd_min_channels;
}

std::unique_ptr<RowKernel> make_winograd_conv(const ConvGeometry& geometry,
                                              const ContractionOperands& operands,
                                              Epilogue epilogue, const StepBuilder& builder) {
  return std::make_unique<WinogradConv>(geometry, operands, std::move(epilogue), builder);
}

}  // namespace falconet::cpu
