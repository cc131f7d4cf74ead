#include "backends/cpu/staged_depthwise_layer.hpp"

#include <algorithm>

#include "backends/cpu/staged_depthwise_kernels.hpp"
#include "base/pacer.hpp"
#include "ops/linear/contraction.hpp"

namespace falconet::cpu {
namespace {

constexpr size_t x = Geometry::x;
constexpr size_t y = Geometry::y;
constexpr size_t z = Geometry::z;

/// The channels in a part: a cache line of 8-bit ones.
constexpr int64_t part_channels = 64;

int64_t padded_width(const Geometry& g) {
  return g.window[x].before + g.input[x] + g.window[x].after;
}

DType lane_type(DType x_type) { return x_type == DType::float16 ? x_type : DType::float32; }

/// StagedDepthwise::parameters for each vector of channels in turn.
Bytes pack(const Geometry& g, const Operands& operands, int64_t lanes, bool sums_floats) {
  const int64_t taps = g.taps();
  const DType floats = lane_type(operands.x.dtype());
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

class StagedDepthwiseLayer final : public Layer {
 public:
  StagedDepthwiseLayer(const Geometry& g, const Operands& operands, Epilogue fused,
                       const Lowering& lowering)
      : Layer(g, std::move(fused)),
        lane_bytes_(static_cast<int64_t>(size_of(lane_type(operands.x.dtype())))),
        lanes_(int64_t{lowering.target.lanes()} * 4 / lane_bytes_),
        x_type_(operands.x.dtype()),
        zero_point_(operands.x.type().zero_point()),
        zero_point_at_run_time_(static_cast<bool>(operands.zero_point)),
        result_bytes_(static_cast<int64_t>(size_of(operands.result.dtype))) {
    // float32 holds a sum of 256 products of 8-bit differences exactly.
    const bool sums_floats = is_float(x_type_) || (is_8_bit(x_type_) && g.taps() <= 256);
    function_ = kernels<StagedDepthwiseKernels>(lowering.target.isa).find(x_type_, sums_floats);
    name = text("staged depthwise {}", x_type_);
    epilogue.inputs[0] = operands.zero_point;
    parameters_ = lowering.context.weights.get<Bytes>(operands.digest(name, lowering.target), [&] {
      return pack(g, operands, lanes_, sums_floats);
    });
    weight_bytes = static_cast<int64_t>(parameters_->size());
    parts = ceil_div(g.output_channels, part_channels);
    nanoseconds = 0.25 * static_cast<double>(g.output_size() * (g.taps() + 10)) / lanes_;

    // A staged strip fits the first-level cache, unless it would then be mostly the rows that it
    // shares with its neighbours.
    const int64_t row_pixels = padded_width(g);
    const int64_t wanted =
        std::max((24 << 10) / (row_pixels * lanes_ * lane_bytes_), 2 * g.window[y].reach());
    strip_rows_ =
        ceil_div(g.output[y], ceil_div(g.output[y], ceil_div(wanted, g.window[y].stride)));
    pixel_offsets_.reserve(strip_rows_ * g.output[x] + StagedDepthwise::block);
    Pacer().for_each(strip_rows_ * g.output[x], [&](int64_t pixel) {
      pixel_offsets_.push_back(
          static_cast<int32_t>(pixel / g.output[x] * g.window[y].stride * row_pixels +
                               pixel % g.output[x] * g.window[x].stride));
    });
    pixel_offsets_.resize(pixel_offsets_.size() + StagedDepthwise::block);
    for (int64_t tap = 0; tap < g.taps(); ++tap) {
      tap_offsets_.push_back(
          static_cast<int32_t>(tap / g.window[x].size * g.window[y].dilation * row_pixels +
                               tap % g.window[x].size * g.window[x].dilation));
    }
    table_bytes = sizeof(*this) + heap_bytes(pixel_offsets_, tap_offsets_);
    const int64_t blocks = ceil_div(strip_rows_ * g.output[x], StagedDepthwise::block);
    piece_size_ = StagedDepthwise::block *
                  units_between_checks(blocks, 2.0 * static_cast<double>(blocks * g.taps()));
    staged_at_ = epilogue.scratch_size();
    pointers_at_ =
        staged_at_ + round_up(g.rows_read(strip_rows_) * row_pixels * lanes_ * lane_bytes_, 64);
    tile_at_ = pointers_at_ + round_up(g.rows_read(strip_rows_) * 8, 64);
    scratch_size =
        tile_at_ +
        (epilogue.rest ? strip_rows_ * g.output[x] * g.output_channels * result_bytes_ : 0);
  }

  void run(const Band& band) const override {
    const Geometry& g = geometry;
    const Span channels{band.parts.begin * part_channels,
                        std::min(band.parts.end * part_channels, g.output_channels)};
    auto* pointers = reinterpret_cast<const std::byte**>(band.scratch + pointers_at_);
    StagedDepthwise job{.left = g.window[x].before,
                        .width = g.input[x],
                        .right = g.window[x].after,
                        .input_channels = g.input_channels,
                        .zero_point = zero_point_at_run_time_ ? static_cast<int32_t>(load_integer(
                                                                    band.extras[0], x_type_, 0))
                                                              : zero_point_,
                        .staged = band.scratch + staged_at_,
                        .multiplier = g.output_channels / g.input_channels,
                        .pixel_offsets = pixel_offsets_.data(),
                        .tap_offsets = tap_offsets_,
                        .finish = epilogue.finish,
                        .output_stride = epilogue.rest ? channels.size() : g.output_channels};
    const bool is_long = nanoseconds > check_interval;
    for (int64_t row = band.rows.begin; row < band.rows.end; row += strip_rows_) {
      const int64_t rows = std::min(strip_rows_, band.rows.end - row);
      const int64_t top = row * g.window[y].stride - g.window[y].before;
      for (int64_t i = 0; i < g.rows_read(rows); ++i) {
        pointers[i] = top + i >= 0 && top + i < g.input[y] ? band.input.at(top + i) : nullptr;
      }
      job.rows = {pointers, static_cast<size_t>(g.rows_read(rows))};
      const int64_t pixels = rows * g.output[x];
      const int64_t first_pixel = (row - band.rows.begin) * g.output[x];
      std::byte* results =
          epilogue.rest
              ? band.scratch + tile_at_
              : band.output + (first_pixel * g.output_channels + channels.begin) * result_bytes_;
      for (job.channel = channels.begin; job.channel < channels.end; job.channel += lanes_) {
        job.count = std::min(lanes_, channels.end - job.channel);
        job.parameters = parameters_->data() + job.channel * (2 + g.taps()) * lane_bytes_;
        job.output = results + (job.channel - channels.begin) * result_bytes_;
        if (is_long && should_stop()) return;
        in_pieces({0, pixels}, piece_size_, [&](Span piece) {
          job.first_pixel = piece.begin;
          job.pixels = piece.end;
          function_(job);
        });
      }
      finish_tile(band, first_pixel, pixels, channels, results);
    }
  }

 private:
  int64_t lane_bytes_;
  int64_t lanes_;
  DType x_type_;
  int32_t zero_point_;
  bool zero_point_at_run_time_;
  int64_t result_bytes_;
  StagedDepthwiseKernels::Function function_ = nullptr;
  std::shared_ptr<const Bytes> parameters_;
  int64_t strip_rows_ = 0;
  /// The pixels between checks for cancellation, since a large window makes even a strip slow.
  int64_t piece_size_ = 0;
  std::vector<int32_t> pixel_offsets_;
  std::vector<int32_t> tap_offsets_;
  size_t staged_at_ = 0;
  size_t pointers_at_ = 0;
  size_t tile_at_ = 0;
};

}  // namespace

bool suits_staged_depthwise(const Geometry& g, const Operands& operands) {
  if (g.groups == 1 || g.groups != g.input_channels || g.input[z] != 1 ||
      g.window[z] != ops::WindowAxis{} || !operands.is_constant() ||
      padded_width(g) > INT32_MAX / g.rows_read(g.output[y])) {
    return false;
  }
  const DType dtype = operands.x.dtype();
  const DType result = operands.result.dtype;
  if (dtype == DType::float16) return g.groups == g.output_channels;
  return is_float(dtype) ||
         ((result == dtype || result == DType::int32) && operands.fits_32_bits(g.taps()));
}

std::unique_ptr<Layer> make_staged_depthwise_layer(const Geometry& geometry,
                                                   const Operands& operands, Epilogue epilogue,
                                                   const Lowering& lowering) {
  return std::make_unique<StagedDepthwiseLayer>(geometry, operands, std::move(epilogue), lowering);
}

}  // namespace falconet::cpu
