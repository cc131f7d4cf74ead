#include "backends/cpu/product_layer.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/call_context.hpp"

namespace falconet::cpu {
namespace {

constexpr size_t x = Geometry::x;
constexpr size_t y = Geometry::y;
constexpr size_t z = Geometry::z;

/// A multiple of the rows of every AVX-512 tile.
constexpr int64_t tile_multiple = 24;

/// The taps that lie side by side in memory: along a row, or down the rows of a 1-D convolution.
int64_t taps_in_run(const Geometry& g) {
  const bool one_dimensional = g.input[x] == 1 && g.window[x] == ops::WindowAxis{};
  const ops::WindowAxis& axis = g.window[one_dimensional ? y : x];
  return g.groups == 1 && axis.dilation == 1 ? axis.size : 1;
}

PanelLayout layout_for(const Geometry& g, const Operands& operands, Target target) {
  const int64_t channels = g.input_channels / g.groups;
  // Where AVX-512 takes two turns for each instruction, half-empty vectors would halve the speed.
  if (target.isa == Isa::avx512 && is_float(operands.x.dtype()) &&
      g.output_channels / g.groups <= 8) {
    target = {Isa::avx2};
  }
  return {operands.arithmetic(g.taps() * channels, target), target, g.taps() / taps_in_run(g),
          taps_in_run(g) * channels, g.output_channels / g.groups};
}

}  // namespace

ProductLayer::ProductLayer(const Geometry& geometry, const Operands& operands,
                           bool depth_is_innermost, Epilogue epilogue, const Lowering& lowering)
    : Layer(geometry, std::move(epilogue)),
      kernels_(kernels<OperandKernels>(lowering.target.isa)),
      packer_(operands, layout_for(geometry, operands, lowering.target), geometry.groups,
              depth_is_innermost),
      x_type_(operands.x.dtype()),
      zero_point_(operands.x.type().zero_point()),
      zero_point_at_run_time_(static_cast<bool>(operands.zero_point)),
      element_bytes_(element_bytes(packer_.layout.arithmetic)),
      pixel_bytes_(geometry.input_channels * element_bytes_) {
  const PanelLayout& layout = packer_.layout;
  this->epilogue.inputs[0] = operands.zero_point;
  if (layout.arithmetic == Arithmetic::bytes) {
    row_factor_ = byte_offset(operands.weights.dtype()) - operands.weights.type().zero_point();
  }
  // In place, a step that runs past the end of its run could read past the end of the tensor.
  const bool as_stored = !is_8_bit(x_type_) || (element_bytes_ == 1 && x_type_ == byte_operand);
  staged_ =
      !geometry.is_pointwise() || !as_stored || layout.run_length % layout.elements_in_step() != 0;

  constexpr std::array arithmetic_names{"f32", "f16", "i16", "i8", "i16 wide"};
  name = text("{} {}", geometry.is_pointwise() ? "product" : "conv",
              arithmetic_names.at(static_cast<size_t>(layout.arithmetic)));
  weight_bytes = packer_.panel_bytes();
  parts = geometry.groups * layout.panels();
  row_multiple = geometry.output[x] == 1 ? 6 : 1;
  // A few rows are bound by reading the weights, not by arithmetic.
  const int64_t pixels = geometry.output_size() / geometry.output_channels;
  const int64_t vectors = ceil_div(packer_.columns(), lowering.target.lanes());
  nanoseconds =
      0.2 * static_cast<double>((pixels + 6) * vectors) * static_cast<double>(layout.steps + 6);
  plan_blocks();
  plan_offsets();
  table_bytes = sizeof(*this) + heap_bytes(row_offsets_, step_offsets_, layout.starts);
  if (operands.is_constant()) packed_ = packer_.pack_once(operands, lowering);
}

void ProductLayer::plan_blocks() {
  const Geometry& g = geometry;
  const PanelLayout& layout = packer_.layout;
  const auto result_size = static_cast<int64_t>(size_of(epilogue.finish.dtype));
  const int64_t fresh_bytes =
      pixel_bytes_ * g.window[x].stride * g.window[y].stride * g.window[z].size;
  const int64_t image_pixels = g.output[y] * g.output[x];
  // Small weights stay in the second-level cache, so a block's rows and results can stay in the
  // first. Large ones come from memory once a block, so blocks are as large as the second holds.
  const bool small_weights = weight_bytes <= cache_bytes() / 4;
  const int64_t fitting = small_weights
                              ? (28 << 10) / (fresh_bytes + g.output_channels * result_size)
                              : cache_bytes() / 3 / fresh_bytes;
  // A panel's product can't be cancelled, so a vast window or depth gets fewer pixels at a time.
  const int64_t most = std::clamp<int64_t>((1 << 24) / layout.steps, 2 * tile_multiple, 1024);
  const int64_t blocks = ceil_div(image_pixels, std::clamp(fitting, 2 * tile_multiple, most));
  block_pixels_ = std::min(round_up(ceil_div(image_pixels, blocks), tile_multiple), image_pixels);
  block_panels_ = small_weights ? parts : ceil_div(256, layout.width_of(0));
  // Where the epilogue moves far more memory than the weights take, as a weight's update does, it
  // gets a few whole rows at a time, which arrive during their product.
  fetches_for_epilogue_ = epilogue.rest && !small_weights && weight_bytes <= cache_bytes() &&
                          g.output_size() * result_size > 4 * weight_bytes;
  if (fetches_for_epilogue_) {
    block_pixels_ = std::min(tile_multiple, image_pixels);
    block_panels_ = parts;
  }

  checks_each_panel_ = block_pixels_ * weight_bytes > (1 << 28);

  int64_t stage_bytes = staged_ ? block_pixels_ * pixel_bytes_ : 0;
  if (g.is_pointwise()) {
    row_bytes_ = g.input[x] * pixel_bytes_;
  } else {
    row_bytes_ = (g.window[x].before + g.input[x] + g.window[x].after) * pixel_bytes_;
    // Several blocks, since each strip stages its overlap with the last again.
    const int64_t wanted =
        std::max(block_pixels_, std::min<int64_t>(cache_bytes() / 8 / fresh_bytes, 4096));
    strip_rows_ = ceil_div(g.output[y], ceil_div(g.output[y], ceil_div(wanted, g.output[x])));
    stage_bytes = g.window[z].size * g.rows_read(strip_rows_) * row_bytes_;
  }

  if (std::max(stage_bytes, block_pixels_ * pixel_bytes_) > INT32_MAX) {
    fail(Error::Kind::limit,
         "one strip of a convolution or matrix product would span over 2 GB; use a smaller input");
  }

  const auto reserve = [this](int64_t bytes) {
    return std::exchange(scratch_size, scratch_size + round_up(bytes, 64));
  };
  scratch_size = epilogue.scratch_size();
  const int64_t tile_columns = std::min(block_panels_ * layout.width_of(0), g.output_channels);
  tile_at_ = reserve(epilogue.rest ? block_pixels_ * tile_columns * result_size : 0);
  terms_at_ = reserve(row_factor_ != 0 ? block_pixels_ * 4 : 0);
  bias_at_ = reserve(zero_point_at_run_time_ ? layout.width_of(0) * 4 : 0);
  stage_at_ = reserve(stage_bytes + layout.kernel.step_bytes);
}

void ProductLayer::plan_offsets() {
  const Geometry& g = geometry;
  std::vector<int64_t> runs;
  for (int64_t tap = 0; tap < g.taps(); tap += taps_in_run(g)) {
    const int64_t kx = tap % g.window[x].size;
    const int64_t ky = tap / g.window[x].size % g.window[y].size;
    const int64_t kz = tap / g.window[x].size / g.window[y].size;
    runs.push_back((kz * g.rows_read(strip_rows_) + ky * g.window[y].dilation) * row_bytes_ +
                   kx * g.window[x].dilation * pixel_bytes_);
  }
  step_offsets_ = packer_.layout.step_offsets(runs);
  if (g.is_pointwise()) {
    row_offsets_ = even_offsets(block_pixels_, pixel_bytes_);
    return;
  }
  row_offsets_.reserve(strip_rows_ * g.output[x]);
  for (int64_t row = 0; row < strip_rows_; ++row) {
    for (int64_t column = 0; column < g.output[x]; ++column) {
      row_offsets_.push_back(static_cast<int32_t>(row * g.window[y].stride * row_bytes_ +
                                                  column * g.window[x].stride * pixel_bytes_));
    }
  }
}

int32_t ProductLayer::zero_point_of(const Band& band) const {
  return zero_point_at_run_time_ ? static_cast<int32_t>(load_integer(band.extras[0], x_type_, 0))
                                 : zero_point_;
}

void ProductLayer::convert(const std::byte* from, std::byte* to, int64_t count,
                           int32_t zero_point) const {
  if (element_bytes_ != static_cast<int64_t>(size_of(x_type_))) {
    kernels_.widen(from, x_type_, zero_point, reinterpret_cast<int16_t*>(to), count);
  } else if (element_bytes_ == 1 && x_type_ != byte_operand) {
    kernels_.flip_signs(from, to, count);
  } else {
    std::memcpy(to, from, count * element_bytes_);
  }
}

void ProductLayer::stage(const Band& band, Span rows, int32_t zero_point, std::byte* to) const {
  const Geometry& g = geometry;
  const int32_t zero = staged_zero(packer_.layout.arithmetic, x_type_, zero_point);
  const auto pad = [&](std::byte* at, int64_t bytes) {
    fill_with(zero, element_bytes_, at, bytes);
  };
  const int64_t left = g.window[x].before * pixel_bytes_;
  const int64_t right = g.window[x].after * pixel_bytes_;
  const int64_t top = rows.begin * g.window[y].stride - g.window[y].before;
  const int64_t end = top + g.rows_read(rows.size());
  const int64_t row_elements = g.input[x] * g.input_channels;
  const bool skips_rows = g.window[y].reach() < g.window[y].stride;
  const bool joins_rows = left + right == 0 && band.input.ring == 0 && !skips_rows;
  for (int64_t kz = 0; kz < g.window[z].size; ++kz) {
    const int64_t plane = band.image % g.output[z] * g.window[z].stride - g.window[z].before +
                          kz * g.window[z].dilation;
    const bool inside = plane >= 0 && plane < g.input[z];
    for (int64_t row = top, count = 1; row < end; row += count) {
      count = 1;
      if (skips_rows && (row - top) % g.window[y].stride >= g.window[y].reach()) continue;
      std::byte* line = to + (kz * g.rows_read(strip_rows_) + row - top) * row_bytes_;
      if (!inside || row < 0 || row >= g.input[y]) {
        pad(line, row_bytes_);
        continue;
      }
      if (joins_rows) count = std::min(end, g.input[y]) - row;
      if (left > 0) pad(line, left);
      convert(band.input.at(plane * g.input[y] + row), line + left, count * row_elements,
              zero_point);
      if (right > 0) pad(line + row_bytes_ - right, right);
    }
  }
}

void ProductLayer::run(const Band& band, const std::byte* packed) const {
  const Geometry& g = geometry;
  const int32_t zero_point = zero_point_of(band);
  std::byte* staged = band.scratch + stage_at_;
  Product product{.a = staged,
                  .row_offsets = row_offsets_.data(),
                  .step_offsets = step_offsets_.data(),
                  .steps = packer_.layout.steps,
                  .steps_in_run = packer_.layout.steps_in_run,

                  .residual_stride = g.output_channels * element_bytes_,
                  .finish = epilogue.finish};
  // Tensors that are too large for the cache arrive a block early, while the products go on.
  const bool streams =
      g.output_size() * 4 > 2 * cache_bytes() && band.output_is_whole && !epilogue.rest;
  if (streams) product.ahead = 2 * tile_multiple * g.output_channels * 4;
  if (g.is_pointwise()) {
    const int64_t pixels = band.rows.size() * g.output[x];
    const int64_t stride = g.input_channels * static_cast<int64_t>(size_of(x_type_));
    const std::byte* input = band.input.at(band.image % g.output[z] * g.input[y] + band.rows.begin);
    for (int64_t first = 0; first < pixels; first += block_pixels_) {
      product.rows = std::min(block_pixels_, pixels - first);
      product.a = staged_ ? staged : input + first * stride;
      if (staged_)
        convert(input + first * stride, staged, product.rows * g.input_channels, zero_point);
      if (!multiply(band, packed, product, first)) return;
    }
    return;
  }
  for (int64_t row = band.rows.begin; row < band.rows.end; row += strip_rows_) {
    const Span strip{row, std::min(row + strip_rows_, band.rows.end)};
    stage(band, strip, zero_point, staged);
    const int64_t pixels = strip.size() * g.output[x];
    for (int64_t first = 0; first < pixels; first += block_pixels_) {
      product.rows = std::min(block_pixels_, pixels - first);
      product.row_offsets = row_offsets_.data() + first;
      if (!multiply(band, packed, product, (row - band.rows.begin) * g.output[x] + first)) return;
    }
  }
}

/// One block of pixels, which starts `first_pixel` into the band, by each of the band's panels.
bool ProductLayer::multiply(const Band& band, const std::byte* packed, Product product,
                            int64_t first_pixel) const {
  if (should_stop()) return false;
  const PanelLayout& layout = packer_.layout;
  const ColumnData data = packer_.column_data(packed);
  const int64_t channels = geometry.output_channels;
  const int64_t panels = layout.panels();
  const auto result_size = static_cast<int64_t>(size_of(product.finish.dtype));
  const int64_t bias_size = layout.arithmetic == Arithmetic::wide     ? 8
                            : layout.arithmetic == Arithmetic::halves ? 2
                                                                      : 4;
  const int64_t offset =
      geometry.output_offset(band.image, band.rows.begin) + first_pixel * channels;
  const std::byte* const a = product.a;
  const auto channel_of = [&](int64_t part) {
    return geometry.groups == 1 ? layout.starts[part]
                                : part / panels * layout.columns + layout.starts[part % panels];
  };

  for (int64_t first = band.parts.begin; first < band.parts.end; first += block_panels_) {
    const int64_t end = std::min(first + block_panels_, band.parts.end);
    const Span block{channel_of(first), channel_of(end)};
    std::byte* results = epilogue.rest
                             ? band.scratch + tile_at_
                             : band.output + (first_pixel * channels + block.begin) * result_size;
    product.out_stride = (epilogue.rest ? block.size() : channels) * result_size;
    for (int64_t part = first; part < end; ++part) {
      if (checks_each_panel_ && should_stop()) return false;
      const int64_t group = geometry.groups == 1 ? 0 : part / panels;
      const Span columns = layout.columns_of(part - group * panels);
      const int64_t column = group * layout.padded_columns + columns.begin;
      const int64_t channel = group * layout.columns + columns.begin;
      if (group > 0) product.a = a + group * (pixel_bytes_ / geometry.groups);
      if (row_factor_ != 0 && (part == band.parts.begin || columns.begin == 0)) {
        auto* terms = reinterpret_cast<int32_t*>(band.scratch + terms_at_);
        kernels_.row_terms(product, layout.run_length, row_factor_, terms);
        product.row_terms = terms;
      }
      product.panel = packed + layout.offset_of(column);
      product.columns = static_cast<int>(columns.size());
      if (weight_bytes > (64 << 10)) {
        const int64_t bytes = layout.offset_of(layout.width_of(part - group * panels));
        product.upcoming = {product.panel + bytes, static_cast<size_t>(bytes)};
      }
      product.bias = data.bias + column * bias_size;
      product.multipliers = data.multipliers + column;
      if (zero_point_at_run_time_ && layout.arithmetic == Arithmetic::bytes) {
        const int64_t zero = staged_zero(layout.arithmetic, x_type_, zero_point_of(band));
        auto* bias = reinterpret_cast<int32_t*>(band.scratch + bias_at_);
        for (int i = 0; i < product.columns; ++i) {
          bias[i] = static_cast<int32_t>(static_cast<const int32_t*>(product.bias)[i] -
                                         zero * data.sums[column + i]);
        }
        product.bias = bias;
      }
      if (epilogue.residual != 0)
        product.residual = band.extras[epilogue.residual] + (offset + channel) * result_size;
      product.out = results + (channel - block.begin) * result_size;
      if (fetches_for_epilogue_) {
        fetch_for_tile(band, first_pixel,
                       {channel * product.rows, (channel + columns.size()) * product.rows});
      }
      layout.kernel.multiply(product);
    }
    finish_tile(band, first_pixel, product.rows, block, results);
  }
  return true;
}

}  // namespace falconet::cpu
