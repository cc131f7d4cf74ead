#include "backends/cpu/depthwise_layer.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cpu/depthwise_dot.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/copy.hpp"

namespace falconet::cpu {
namespace {

constexpr size_t x = Geometry::x;
constexpr size_t y = Geometry::y;
constexpr size_t z = Geometry::z;

/// The channels in a part: a cache line of 8-bit ones.
constexpr int64_t part_channels = 64;

/// See DepthwiseRows::parameters. A vector may be read from anywhere in it.
Bytes pack(const Geometry& g, const Operands& operands) {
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

/// Adds a step that does what `pack` does, for float32 weights or a bias that come at run time.
Value pack_in_each_run(const Geometry& g, const Operands& operands, Lowering& lowering) {
  const int64_t channels = g.output_channels;
  const int64_t taps = g.taps();
  const int64_t size = (3 + taps) * channels;
  Graph& graph = lowering.context.graph;
  const Value zero = graph.scalar(0, DType::float32);
  ops::Copy op;
  op.type = {DType::float32, {size + 16}};
  op.regions = {{0, {taps, channels}, 0, {1, taps}, 3 * channels, {channels, 1}},
                {1, {channels}, 0, {operands.bias ? 1 : 0}, 0, {1}},
                {2, {2 * channels}, 0, {0}, channels, {1}},
                {2, {16}, 0, {0}, size, {1}}};
  const Value packed =
      graph.apply(std::move(op), {operands.weights, operands.bias ? operands.bias : zero, zero});
  lowering.lower(*packed.producer());
  return packed;
}

/// Fewer channels than a vector go to a narrower instruction set's kernel.
Target narrowed(Target target, int64_t channels) {
  while (target.isa != Isa::portable && target.lanes() > channels) {
    target.isa = static_cast<Isa>(static_cast<int>(target.isa) - 1);
  }
  return target;
}

/// Null if there is none.
DepthwiseFunction sliding_function(const Geometry& g, DType dtype, Target target) {
  target = narrowed(target, g.output_channels);
  const ops::WindowAxis& along = g.window[x];
  const ops::WindowAxis& down = g.window[y];
  const bool is_square = along.size == down.size && along.stride == down.stride &&
                         along.dilation == 1 && down.dilation == 1;
  if (!is_square || target.lanes() > g.output_channels) return nullptr;
  return kernels<DepthwiseKernels>(target.isa).sliding(dtype, along.size, along.stride);
}

class DepthwiseLayer final : public Layer {
 public:
  DepthwiseLayer(const Geometry& g, const Operands& operands, Epilogue fused, Lowering& lowering)
      : Layer(g, std::move(fused)),
        zero_point_(operands.x.type().zero_point()),
        element_bytes_(static_cast<int64_t>(size_of(operands.x.dtype()))) {
    if (suits_depthwise_dots(g, operands, lowering.target)) {
      use_dots(operands, lowering);
    } else {
      use_multiplies(operands, lowering);
    }
    weight_bytes = static_cast<int64_t>(parameters_ ? parameters_->size()
                                                    : epilogue.inputs[0].type().byte_size());
    // The kernels walk down a strip for each vector of channels, so it has to stay in the cache.
    const int64_t row_bytes = g.input[x] * g.input_channels * element_bytes_;
    strip_rows_ =
        std::clamp<int64_t>(cache_bytes() / 8 / (row_bytes * g.window[y].stride) / 2 * 2, 2, 32);
    padding_row_.resize(row_bytes);
    fill_with(zero_point_, element_bytes_, padding_row_.data(), row_bytes);
    table_bytes = sizeof(*this) + heap_bytes(columns_, padding_row_);
    pointers_at_ = epilogue.scratch_size();
    tile_at_ = pointers_at_ + round_up(g.rows_read(strip_rows_) * 8, 64);
    scratch_size =
        tile_at_ +
        (epilogue.rest ? strip_rows_ * g.output[x] * g.output_channels * element_bytes_ : 0);
  }

  void run(const Band& band) const override {
    const Geometry& g = geometry;
    const Span channels{band.parts.begin * part_channels, band.parts.end == parts
                                                              ? g.output_channels
                                                              : band.parts.end * part_channels};
    auto* pointers = reinterpret_cast<const std::byte**>(band.scratch + pointers_at_);
    DepthwiseRows rows{.input = pointers,
                       .input_width = g.input[x],
                       .output_width = g.output[x],
                       .channels = g.output_channels,
                       .first_channel = channels.begin,
                       .end_channel = channels.end,
                       .output_stride = epilogue.rest ? channels.size() : g.output_channels,
                       .output_channel = epilogue.rest ? channels.begin : 0,

                       .horizontal = &g.window[x],
                       .parameters = parameters_ ? parameters_->data() : band.extras[0],
                       .zero_point = zero_point_,
                       .finish = epilogue.finish,
                       .columns = columns_.data(),
                       .weight_offset = weight_offset_};
    for (int64_t row = band.rows.begin; row < band.rows.end; row += strip_rows_) {
      if (nanoseconds > check_interval && should_stop()) return;
      rows.rows = std::min(strip_rows_, band.rows.end - row);
      const int64_t top = row * g.window[y].stride - g.window[y].before;
      for (int64_t i = 0; i < g.rows_read(rows.rows); ++i) {
        pointers[i] =
            top + i >= 0 && top + i < g.input[y] ? band.input.at(top + i) : padding_row_.data();
      }
      const int64_t first_pixel = (row - band.rows.begin) * g.output[x];
      rows.output = epilogue.rest ? band.scratch + tile_at_
                                  : band.output + first_pixel * g.output_channels * element_bytes_;
      function_(rows);
      finish_tile(band, first_pixel, rows.rows * g.output[x], channels, rows.output);
    }
  }

 private:
  void use_dots(const Operands& operands, const Lowering& lowering) {
    name = "depthwise dots";
    function_ = depthwise_dot_function(geometry, operands);
    columns_ = dot_columns(geometry);
    weight_offset_ = weight_offset(operands);
    parameters_ = lowering.context.weights.get<Bytes>(operands.digest(name, lowering.target), [&] {
      return pack_depthwise_dots(geometry, operands);
    });
    nanoseconds = 0.15 * static_cast<double>(geometry.output_size());
  }

  void use_multiplies(const Operands& operands, Lowering& lowering) {
    const Geometry& g = geometry;
    const DType dtype = operands.x.dtype();
    const Target target = narrowed(lowering.target, g.output_channels);
    function_ = sliding_function(g, dtype, target);
    name = text("depthwise {}", dtype);
    if (operands.is_constant()) {
      parameters_ = lowering.context.weights.get<Bytes>(operands.digest(name, lowering.target),
                                                        [&] { return pack(g, operands); });
    } else {
      epilogue.inputs[0] = pack_in_each_run(g, operands, lowering);
    }
    parts = std::max<int64_t>(g.output_channels / part_channels, 1);
    row_multiple = 2;
    nanoseconds = 0.25 * static_cast<double>(g.output_size() * (g.taps() + 6)) / target.lanes();
  }

  DepthwiseFunction function_ = nullptr;
  std::vector<DotColumn> columns_;
  int32_t weight_offset_ = 0;
  /// Null if they come at run time, as the epilogue's first input.
  std::shared_ptr<const Bytes> parameters_;
  int32_t zero_point_;
  int64_t element_bytes_;
  std::vector<std::byte> padding_row_;
  int64_t strip_rows_ = 0;
  size_t pointers_at_ = 0;
  size_t tile_at_ = 0;
};

}  // namespace

bool suits_depthwise(const Geometry& g, const Operands& operands, Target target) {
  if (g.groups == 1 || g.groups != g.input_channels || g.groups != g.output_channels ||
      g.input[z] != 1 || g.window[z] != ops::WindowAxis{} || operands.zero_point) {
    return false;
  }
  const DType dtype = operands.x.dtype();
  if (!operands.is_constant() && dtype != DType::float32) return false;
  // Twice the taps, since the bias also takes in the zero point.
  if (operands.result.dtype != dtype || !(is_float(dtype) || operands.fits_32_bits(2 * g.taps())))
    return false;
  return suits_depthwise_dots(g, operands, target) || sliding_function(g, dtype, target) != nullptr;
}

std::unique_ptr<Layer> make_depthwise_layer(const Geometry& geometry, const Operands& operands,
                                            Epilogue epilogue, Lowering& lowering) {
  return std::make_unique<DepthwiseLayer>(geometry, operands, std::move(epilogue), lowering);
}

}  // namespace falconet::cpu
