#include "backends/cpu/winograd_layer.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "backends/cpu/winograd_kernels.hpp"
#include "base/call_context.hpp"

namespace falconet::cpu {
namespace {

constexpr size_t x = Geometry::x;
constexpr size_t y = Geometry::y;
constexpr size_t z = Geometry::z;

constexpr int64_t chunk = WinogradTransforms::chunk;

/// Transformed weights are four times as large. Those of a large layer would wait on memory and
/// swell the process, so they are transformed as they are used, a chunk at a time.
bool stores_transformed(const Geometry& g) {
  return g.input_channels * g.output_channels <= int64_t{128} * 128;
}

/// Transforming a weight costs as much as multiplying this many tiles by it.
constexpr int64_t transform_cost = 4;

/// Tiles of 4 x 4 outputs take a quarter of the multiplies and tiles of 2 x 2 take 4/9, but the
/// larger waste more at the edges of a small image. What is stored doesn't depend on the image.
int64_t tile_size(const Geometry& g) {
  const auto cost = [&](int64_t m) {
    return (m + 2) * (m + 2) *
           (ceil_div(g.output[y], m) * ceil_div(g.output[x], m) + transform_cost);
  };
  return stores_transformed(g) || cost(4) < cost(2) ? 4 : 2;
}

/// Transforms a block of tiles, multiplies each of their positions by its own matrix, and
/// transforms the results back, a panel of output channels at a time.
class WinogradLayer final : public Layer {
 public:
  WinogradLayer(const Geometry& g, const Operands& operands, Epilogue fused,
                const Lowering& lowering)
      : Layer(g, std::move(fused)),
        m_(tile_size(g)),
        positions_((m_ + 2) * (m_ + 2)),
        transforms_(m_ == 4 ? kernels<WinogradKernels>(lowering.target.isa).four
                            : kernels<WinogradKernels>(lowering.target.isa).two),
        layout_(Arithmetic::floats, lowering.target, 1, g.input_channels, g.output_channels),
        stored_(stores_transformed(g)),
        streams_(g.batch * g.input[y] * g.input[x] * g.input_channels * 4 > 4 * cache_bytes()),
        width_(layout_.width_of(0)),
        across_(ceil_div(g.output[x], m_)),
        zeros_(std::max(g.input_channels, layout_.padded_columns)) {
    name = text("winograd {}x{}", m_, m_);
    weight_bytes = (stored_ ? positions_ : 9) * layout_.offset_of(layout_.padded_columns);
    bias_at_ = panel_offset(layout_.padded_columns);
    parts = layout_.panels();
    row_multiple = m_;
    const int64_t down = ceil_div(g.output[y], m_);
    nanoseconds = 0.2 *
                  static_cast<double>(g.batch * down * across_ * positions_ *
                                      (g.input_channels + 32) * layout_.padded_columns) /
                  lowering.target.lanes();

    const int64_t chunks = ceil_div(g.input_channels, chunk);
    const int64_t fitting = std::clamp<int64_t>(
        cache_bytes() / 2 / (positions_ * (chunks * chunk + width_) * 4), stored_ ? 12 : 36, 60);
    strip_rows_ = m_ * ceil_div(down, ceil_div(down, std::max<int64_t>(fitting / across_, 1)));
    const int64_t strip_tiles = strip_rows_ / m_ * across_;
    block_tiles_ = ceil_div(strip_tiles, ceil_div(strip_tiles, fitting));
    // The odd cache line keeps the positions of a tile out of each other's cache sets.
    inputs_stride_ = block_tiles_ * chunk + 16;
    weights_stride_ = chunk * width_ + 16;
    sums_stride_ = round_up(block_tiles_ * width_, 32) + 16;
    inputs_at_ = epilogue.scratch_size();
    weights_at_ = inputs_at_ + chunks * positions_ * inputs_stride_ * 4;
    sums_at_ = weights_at_ + (stored_ ? 0 : positions_ * weights_stride_ * 4);
    tile_at_ = sums_at_ + positions_ * sums_stride_ * 4;
    scratch_size =
        tile_at_ + (epilogue.rest ? strip_rows_ * g.output[x] * g.output_channels * 4 : 0);
    row_offsets_ = even_offsets(block_tiles_, chunk * 4);
    for (int64_t k = 0; k < g.input_channels; ++k) {
      step_offsets_.push_back(
          static_cast<int32_t>((k / chunk * positions_ * inputs_stride_ + k % chunk) * 4));
    }
    table_bytes = sizeof(*this) + heap_bytes(zeros_, row_offsets_, step_offsets_, layout_.starts);
    packed_ = lowering.context.weights.get<Bytes>(operands.digest("winograd", lowering.target),
                                                  [&] { return pack(operands, lowering.target); });
  }

  void run(const Band& band) const override {
    const Geometry& g = geometry;
    const Span channels{layout_.starts[band.parts.begin], layout_.starts[band.parts.end]};
    for (int64_t row = band.rows.begin; row < band.rows.end; row += strip_rows_) {
      const Span rows{row, std::min(row + strip_rows_, band.rows.end)};
      const int64_t first_pixel = (row - band.rows.begin) * g.output[x];
      std::byte* results =
          epilogue.rest ? band.scratch + tile_at_
                        : band.output + (first_pixel * g.output_channels + channels.begin) * 4;
      const int64_t tiles = ceil_div(rows.size(), m_) * across_;
      for (int64_t first = 0; first < tiles; first += block_tiles_) {
        const Span block{first, std::min(first + block_tiles_, tiles)};
        transform_inputs(band, rows, block);
        for (int64_t panel = band.parts.begin; panel < band.parts.end; ++panel) {
          if (nanoseconds > check_interval && should_stop()) return;
          const bool fetches = streams_ && panel + 1 == band.parts.end;
          multiply(band, block.size(), panel, fetches ? input_after(band, rows, block) : Patch());
          transform_outputs(band, rows, block, panel, channels, reinterpret_cast<float*>(results));
        }
      }
      finish_tile(band, first_pixel, rows.size() * g.output[x], channels, results);
    }
  }

 private:
  /// For each panel, that panel of each position's matrix if those are stored, and the nine taps of
  /// each chunk. Then the bias.
  Bytes pack(const Operands& operands, Target target) const {
    const int64_t depth = geometry.input_channels;
    const Bytes packed = Bytes::allocate(bias_at_ + geometry.output_channels * 4);
    const Bytes weights = operands.weight_bytes();
    const PanelLayout direct(Arithmetic::floats, target, 9, depth, geometry.output_channels);
    const Bytes taps = Bytes::allocate(direct.offset_of(width_));
    for (int64_t panel = 0; panel < parts; ++panel) {
      throw_if_stopped();
      pack_panel(direct, panel, {weights.data(), &operands.weights.type(), 1, 9 * depth},
                 taps.data(), nullptr);
      const int64_t width = layout_.width_of(panel);
      auto* to = reinterpret_cast<float*>(panel_in(packed, panel));
      if (stored_) {
        transforms_.weights(taps.as<float>(), depth * width, to, depth * width);
        to += positions_ * depth * width;
      }
      for (int64_t k = 0; k < depth; k += chunk) {
        for (int64_t tap = 0; tap < 9; ++tap) {
          to = std::copy_n(taps.as<float>() + (tap * depth + k) * width,
                           std::min(chunk, depth - k) * width, to);
        }
      }
    }
    const Bytes bias =
        operands.bias ? operands.bias.bytes() : Bytes::zeros(geometry.output_channels * 4);
    std::memcpy(packed.data() + bias_at_, bias.data(), bias.size());
    return packed;
  }

  void transform_inputs(const Band& band, Span rows, Span block) const {
    const Geometry& g = geometry;
    std::array<const float*, 36> pixels{};
    for (int64_t tile = block.begin; tile < block.end; ++tile) {
      const int64_t top = rows.begin + tile / across_ * m_ - g.window[y].before;
      const int64_t left = tile % across_ * m_ - g.window[x].before;
      const float** pixel = pixels.data();
      for (int64_t row = top; row < top + m_ + 2; ++row) {
        const auto* line = row >= 0 && row < g.input[y]
                               ? reinterpret_cast<const float*>(band.input.at(row))
                               : nullptr;
        for (int64_t column = left; column < left + m_ + 2; ++column) {
          const bool inside = line != nullptr && column >= 0 && column < g.input[x];
          *pixel++ = inside ? line + column * g.input_channels : zeros_.data();
        }
      }
      transforms_.input(
          pixels.data(), g.input_channels,
          reinterpret_cast<float*>(band.scratch + inputs_at_) + (tile - block.begin) * chunk,
          inputs_stride_, positions_ * inputs_stride_);
    }
  }

  size_t panel_offset(int64_t column) const {
    return (9 + (stored_ ? positions_ : 0)) * layout_.offset_of(column);
  }

  std::byte* panel_in(const Bytes& packed, int64_t panel) const {
    return packed.data() + panel_offset(layout_.starts[panel]);
  }

  /// Part of the input, which is only ever fetched into the cache.
  struct Patch {
    const std::byte* start = nullptr;
    int64_t rows = 0;
    int64_t row_bytes = 0;
  };

  /// About what the next block reads and this one hasn't. After an image, that is the next one.
  Patch input_after(const Band& band, Span rows, Span block) const {
    const int64_t pixel_bytes = geometry.input_channels * 4;
    const int64_t top = std::min(rows.begin + block.end / across_ * m_, rows.end) + 1;
    const std::byte* start = band.input.at(top) + block.end % across_ * m_ * pixel_bytes;
    if (block_tiles_ < across_) return {start, m_, (block_tiles_ * m_ + 2) * pixel_bytes};
    return {start, 1, block_tiles_ / across_ * m_ * band.input.row_bytes};
  }

  void multiply(const Band& band, int64_t tiles, int64_t panel, const Patch& next) const {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    const int64_t depth = geometry.input_channels;
    Product product{.row_offsets = row_offsets_.data(),
                    .step_offsets = step_offsets_.data(),
                    .rows = tiles,
                    .steps_in_run = chunk,
                    .columns = static_cast<int>(layout_.width_of(panel)),
                    .bias = zeros_.data(),
                    .residual_stride = width_ * 4,
                    .finish = {DType::float32, -infinity, infinity},
                    .out_stride = width_ * 4};
    const std::byte* weights = panel_in(*packed_, panel);
    std::byte* transformed = band.scratch + weights_at_;
    for (int64_t k = 0; k < depth; k += product.steps) {
      product.steps = stored_ ? depth : std::min(chunk, depth - k);
      const int64_t count = product.steps * product.columns;
      if (!stored_) {
        transforms_.weights(reinterpret_cast<const float*>(weights), count,
                            reinterpret_cast<float*>(transformed), weights_stride_);
        weights += 9 * count * 4;
      }
      for (int64_t position = 0; position < positions_; ++position) {
        product.a = band.scratch + inputs_at_ + step_offsets_[k] + position * inputs_stride_ * 4;
        product.out = band.scratch + sums_at_ + position * sums_stride_ * 4;
        if (stored_) {
          product.panel = weights + position * count * 4;
          product.upcoming = {product.panel + count * 4, static_cast<size_t>(count * 4)};
          if (next.rows > 0) {
            const int64_t share = next.row_bytes * next.rows / positions_;
            product.upcoming = {next.start + position % next.rows * band.input.row_bytes +
                                    position / next.rows * share,
                                static_cast<size_t>(share)};
          }
        } else {
          product.panel = transformed + position * weights_stride_ * 4;
          const int64_t share = 9 * count * 4 / positions_;
          product.upcoming = {weights + position * share, static_cast<size_t>(share)};
          product.residual = k > 0 ? product.out : nullptr;
        }
        layout_.kernel.multiply(product);
      }
    }
  }

  /// `results` holds the strip's pixels, from the first of the band's `channels` on.
  void transform_outputs(const Band& band, Span rows, Span block, int64_t panel, Span channels,
                         float* results) const {
    const Geometry& g = geometry;
    const Span columns = layout_.columns_of(panel);
    const int64_t pixel_stride = epilogue.rest ? channels.size() : g.output_channels;
    WinogradTransforms::Output out{
        .position_stride = sums_stride_,
        .channels = columns.size(),
        .bias = reinterpret_cast<const float*>(packed_->data() + bias_at_) + columns.begin,
        .pixel_stride = pixel_stride,
        .row_stride = g.output[x] * pixel_stride,
        .residual_pixel_stride = g.output_channels,
        .residual_row_stride = g.output[x] * g.output_channels,
        .finish = epilogue.finish};
    for (int64_t tile = block.begin; tile < block.end; ++tile) {
      const int64_t top = tile / across_ * m_;
      const int64_t left = tile % across_ * m_;
      out.from =
          reinterpret_cast<const float*>(band.scratch + sums_at_) + (tile - block.begin) * width_;
      out.height = rows.size() - top;
      out.width = g.output[x] - left;
      out.to = results + (top * g.output[x] + left) * pixel_stride + columns.begin - channels.begin;
      if (epilogue.residual != 0) {
        out.residual = reinterpret_cast<const float*>(band.extras[epilogue.residual]) +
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

  /// Each input of a tile reaches one of its four corner positions, in every output channel.
  bool reads_finite_pixels(const float* sums) const {
    const int64_t last = (m_ + 1) * sums_stride_;
    return std::isfinite(sums[0] + sums[last] + sums[(m_ + 2) * last] + sums[(m_ + 3) * last]);
  }

  /// The transforms would spread a NaN over its whole tile, and turn an infinity into NaN.
  void convolve_directly(const Band& band, int64_t top, int64_t left, int64_t panel,
                         const WinogradTransforms::Output& out) const {
    for (int64_t row = 0; row < std::min(m_, out.height); ++row) {
      for (int64_t column = 0; column < std::min(m_, out.width); ++column) {
        // The tile's transformed sums are of no further use.
        auto* sums = const_cast<float*>(out.from);
        std::copy_n(out.bias, out.channels, sums);
        add_window(band, top + row, left + column, panel, sums);
        for (int64_t c = 0; c < out.channels; ++c) {
          if (out.residual != nullptr) {
            sums[c] += out.residual[row * out.residual_row_stride +
                                    column * out.residual_pixel_stride + c];
          }
          out.to[row * out.row_stride + column * out.pixel_stride + c] =
              std::clamp(sums[c], out.finish.low, out.finish.high);
        }
      }
    }
  }

  /// Adds the products of one output pixel to a panel's sums.
  void add_window(const Band& band, int64_t row, int64_t column, int64_t panel, float* sums) const {
    const Geometry& g = geometry;
    const int64_t depth = g.input_channels;
    const int64_t width = layout_.width_of(panel);
    const float* taps = reinterpret_cast<const float*>(panel_in(*packed_, panel)) +
                        (stored_ ? positions_ * depth * width : 0);
    for (int64_t tap = 0; tap < 9; ++tap) {
      const int64_t down = row + tap / 3 - g.window[y].before;
      const int64_t along = column + tap % 3 - g.window[x].before;
      if (down < 0 || down >= g.input[y] || along < 0 || along >= g.input[x]) continue;
      const float* pixel = reinterpret_cast<const float*>(band.input.at(down)) + along * depth;
      for (int64_t k = 0; k < depth; ++k) {
        const int64_t first = k / chunk * chunk;
        const float* weights =
            taps + (9 * first + tap * std::min(chunk, depth - first) + k - first) * width;
        for (int64_t c = 0; c < width; ++c) sums[c] += pixel[k] * weights[c];
      }
    }
  }

  int64_t m_;
  int64_t positions_;
  const WinogradTransforms& transforms_;
  PanelLayout layout_;
  bool stored_;
  /// Whether the input is so large that it comes from memory, and is worth more to fetch than the
  /// weights.
  bool streams_;
  /// The floats that a tile's sums take at each position.
  int64_t width_;
  /// The tiles in a row.
  int64_t across_;
  std::vector<float> zeros_;
  int64_t strip_rows_ = 0;
  int64_t block_tiles_ = 0;
  int64_t inputs_stride_ = 0;
  int64_t weights_stride_ = 0;
  int64_t sums_stride_ = 0;
  size_t bias_at_ = 0;
  size_t inputs_at_ = 0;
  size_t weights_at_ = 0;
  size_t sums_at_ = 0;
  size_t tile_at_ = 0;
  std::vector<int32_t> row_offsets_;
  std::vector<int32_t> step_offsets_;
  std::shared_ptr<const Bytes> packed_;
};

}  // namespace

bool suits_winograd(const Geometry& g, const Operands& operands) {
  const auto is_plain = [](const ops::WindowAxis& axis) {
    return axis.size == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  return operands.x.dtype() == DType::float32 && operands.is_constant() && g.groups == 1 &&
         is_plain(g.window[x]) && is_plain(g.window[y]) && g.input[z] == 1 &&
         g.window[z] == ops::WindowAxis{} && g.input_channels >= 16 && g.input_channels <= 65536 &&
         g.output_channels >= 16;
}

std::unique_ptr<Layer> make_winograd_layer(const Geometry& geometry, const Operands& operands,
                                           Epilogue epilogue, const Lowering& lowering) {
  return std::make_unique<WinogradLayer>(geometry, operands, std::move(epilogue), lowering);
}

}  // namespace falconet::cpu
