#include "backends/cpu/gemm/gemm_conv.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/call_context.hpp"

namespace falconet::cpu {
namespace {

/// The number of window taps that are contiguous in memory, and so make one segment. They lie along
/// a row, or down the rows of a 1-D convolution.
int64_t taps_per_segment(const ConvGeometry& g) {
  const bool one_dimensional = g.input[x_axis] == 1 && g.window[x_axis] == ops::WindowAxis{};
  const ops::WindowAxis& axis = g.window[one_dimensional ? y_axis : x_axis];
  return g.groups == 1 && axis.dilation == 1 ? axis.size : 1;
}

/// The matrices of a batched B are packed in each run, even if they are constant.
bool is_packed_once(const ConvGeometry& g, const ContractionOperands& operands) {
  return operands.is_constant() &&
         operands.weights.size() == g.output_channels * g.taps() * (g.input_channels / g.groups);
}

PanelLayout panel_layout_for(const ConvGeometry& g, const ContractionOperands& operands,
                             const StepBuilder& builder) {
  Target target = builder.target;
  const int64_t segments = g.taps() / taps_per_segment(g);
  const int64_t length = taps_per_segment(g) * (g.input_channels / g.groups);
  const int64_t columns = g.output_channels / g.groups;
  // A k-step that ran past its segment would multiply the next pixel by zero, and so spread a NaN.
  const bool is_narrow = 2 * columns <= target.lanes() && length % 4 == 0 &&
                         segments * length >= tuning::gemm_min_narrow_depth &&
                         is_packed_once(g, operands);
  if (target.isa == Isa::avx512 && operands.weights.dtype() == DType::float32 && !is_narrow &&
      columns <= tuning::gemm_max_columns_for_avx2) {
    target = {Isa::avx2};
  }
  GemmProblem problem = operands.problem(segments * length);
  problem.is_narrow = is_narrow;
  problem.has_7_bit_weights =
      !target.dot_products && operands.has_7_bit_weights(builder.context.weights);
  return {*choose_microkernel(problem, target), target.isa, segments, length, columns};
}

/// How many k-steps to multiply at a time, so that a panel's share of them stays in the L2 cache
/// beside A's. Partial sums are kept in the results, which therefore have to be float32.
int64_t k_steps_for_depth_block(const PanelLayout& layout, int64_t rows) {
  const int64_t blocks =
      ceil_div(layout.offset_of(layout.width_of(0)), tuning::gemm_depth_block_panel_bytes());
  if (layout.kernel.accumulator_type != DType::float32 || blocks <= 1 ||
      rows < tuning::gemm_row_multiple) {
    return layout.k_steps;
  }
  // A block is whole segments, or else lies within the only one.
  const int64_t multiple = layout.segments > 1 ? layout.k_steps_per_segment : 16;
  return round_up(ceil_div(layout.k_steps, blocks), multiple);
}

/// The bias of every block of the depth but the first. No panel is wider.
alignas(64) constexpr std::array<float, 64> zero_bias{};

}  // namespace

GemmConv::GemmConv(const ConvGeometry& geometry, const ContractionOperands& operands,
                   bool depth_is_innermost, Epilogue epilogue, const StepBuilder& builder)
    : RowKernel(geometry, std::move(epilogue)),
      input_kernels_(kernels<GemmInputKernels>(builder.target.isa)),
      packer_(operands, panel_layout_for(geometry, operands, builder), geometry.groups,
              depth_is_innermost),
      x_type_(operands.x.dtype()),
      zero_point_(operands.x.type().zero_point()),
      zero_point_at_run_time_(static_cast<bool>(operands.zero_point)),
      scales_channels_(static_cast<bool>(operands.channel_factors)),
      element_bytes_(static_cast<int64_t>(size_of(packer_.layout.kernel.a_type))),
      pixel_bytes_(geometry.input_channels * element_bytes_) {
  const PanelLayout& layout = packer_.layout;
  this->epilogue.inputs[0] = scales_channels_ ? operands.channel_factors : operands.zero_point;
  if (layout.kernel.keeps_zero_points()) {
    row_term_factor_ = int8_offset(operands.weights.dtype()) - operands.weights.type().zero_point();
  }
  // A segment that isn't whole k-steps is staged too, since its last k-step could overrun x.
  const bool as_stored = x_type_ == layout.kernel.a_type;
  staged_ = !geometry.is_pointwise() || !as_stored || scales_channels_ ||
            layout.segment_length % layout.depth_per_k_step != 0;

  name = text("{} {}", geometry.is_pointwise() ? "gemm" : "conv", layout.kernel.name);
  if (scales_channels_) name = "scale + " + name;
  weight_bytes = packer_.panel_bytes();
  weight_format = name_of(layout.kernel.b_type);
  channel_blocks = geometry.groups * layout.panels();
  row_multiple = geometry.output[x_axis] == 1 ? tuning::gemm_task_row_multiple : 1;
  const int64_t pixels = geometry.output_size() / geometry.output_channels;
  const int64_t vectors = ceil_div(packer_.columns(), builder.target.lanes());
  nanoseconds = tuning::gemm_vector_step_ns *
                static_cast<double>((pixels + tuning::gemm_overhead_rows) * vectors) *
                static_cast<double>(layout.k_steps + tuning::gemm_overhead_k_steps);
  choose_block_sizes();
  make_offset_tables();
  table_bytes = sizeof(*this) + heap_bytes(row_offsets_, k_offsets_, layout.starts);
  if (is_packed_once(geometry, operands)) packed_ = packer_.pack_once(operands, builder);
  // Weights that would overflow the cache as they are packed go through it a panel at a time, if A
  // can stay there meanwhile. An epilogue's Map would get too few columns at once.
  packer_.holds_one_panel = packed_ == nullptr && !staged_ && !this->epilogue.map &&
                            geometry.images() == 1 && weight_bytes > usable_l2_bytes() &&
                            pixels <= block_pixels_ && row_term_factor_ == 0;
}

void GemmConv::choose_block_sizes() {
  const ConvGeometry& g = geometry;
  const PanelLayout& layout = packer_.layout;
  const auto result_size = static_cast<int64_t>(size_of(epilogue.output_params.dtype));
  const int64_t input_bytes_per_pixel =
      pixel_bytes_ * g.window[x_axis].stride * g.window[y_axis].stride * g.window[z_axis].size;
  const int64_t image_pixels = g.output[y_axis] * g.output[x_axis];
  // With small weights a block is sized for the L1 cache, and with large ones for L2.
  const bool small_weights = weight_bytes <= tuning::gemm_max_small_weight_bytes();
  block_k_steps_ = k_steps_for_depth_block(layout, image_pixels);
  const int64_t depth_blocks = ceil_div(layout.k_steps, block_k_steps_);
  const int64_t fitting =
      small_weights
          ? tuning::gemm_l1_block_bytes / (input_bytes_per_pixel + g.output_channels * result_size)
          : tuning::gemm_l2_block_bytes() * (g.is_pointwise() ? depth_blocks : 1) /
                input_bytes_per_pixel;
  // A microkernel can't be cancelled, so a very large depth gets fewer pixels at a time.
  const int64_t most =
      std::clamp<int64_t>(tuning::gemm_max_row_steps_per_call / layout.k_steps,
                          tuning::gemm_min_block_rows, tuning::gemm_max_block_rows);
  const int64_t blocks =
      ceil_div(image_pixels, std::clamp(fitting, tuning::gemm_min_block_rows, most));
  block_pixels_ =
      std::min(round_up(ceil_div(image_pixels, blocks), tuning::gemm_row_multiple), image_pixels);
  block_panels_ =
      small_weights ? channel_blocks : ceil_div(tuning::gemm_epilogue_columns, layout.width_of(0));
  // An epilogue may move far more memory than B takes, as an optimiser's update does after the GEMM
  // for a gradient. It then gets a few whole rows at a time, whose operands are prefetched while
  // the microkernel runs.
  streams_epilogue_ =
      epilogue.map && !small_weights && weight_bytes <= usable_l2_bytes() &&
      g.output_size() * result_size > tuning::gemm_epilogue_prefetch_ratio * weight_bytes;
  if (streams_epilogue_) {
    block_pixels_ = std::min(tuning::gemm_row_multiple, image_pixels);
    block_panels_ = channel_blocks;
  }

  checks_each_panel_ = block_pixels_ * weight_bytes > tuning::gemm_max_unchecked_block_work;

  // Scaled pixels are staged as float32, even if they are then narrowed.
  int64_t stage_bytes =
      staged_ ? block_pixels_ * (scales_channels_ ? g.input_channels * 4 : pixel_bytes_) : 0;
  if (g.is_pointwise()) {
    row_bytes_ = g.input[x_axis] * pixel_bytes_;
  } else {
    row_bytes_ =
        (g.window[x_axis].before + g.input[x_axis] + g.window[x_axis].after) * pixel_bytes_;
    // A strip holds several blocks, since the input rows that it shares with the last strip are
    // staged twice.
    const int64_t wanted = std::max(
        block_pixels_, std::min<int64_t>(tuning::gemm_strip_bytes() / input_bytes_per_pixel,
                                         tuning::gemm_max_strip_pixels));
    strip_rows_ =
        ceil_div(g.output[y_axis], ceil_div(g.output[y_axis], ceil_div(wanted, g.output[x_axis])));
    stage_bytes = g.window[z_axis].size * g.rows_read(strip_rows_) * row_bytes_;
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
  tile_at_ = reserve(epilogue.map ? block_pixels_ * tile_columns * result_size : 0);
  terms_at_ = reserve(row_term_factor_ != 0 ? block_pixels_ * 4 : 0);
  bias_at_ = reserve(zero_point_at_run_time_ ? layout.width_of(0) * 4 : 0);
  stage_at_ = reserve(stage_bytes + layout.code.k_step_bytes);
}

void GemmConv::make_offset_tables() {
  const ConvGeometry& g = geometry;
  std::vector<int64_t> segments;
  for (int64_t tap = 0; tap < g.taps(); tap += taps_per_segment(g)) {
    const int64_t kx = tap % g.window[x_axis].size;
    const int64_t ky = tap / g.window[x_axis].size % g.window[y_axis].size;
    const int64_t kz = tap / g.window[x_axis].size / g.window[y_axis].size;
    segments.push_back((kz * g.rows_read(strip_rows_) + ky * g.window[y_axis].dilation) *
                           row_bytes_ +
                       kx * g.window[x_axis].dilation * pixel_bytes_);
  }
  k_offsets_ = packer_.layout.k_offsets(segments);
  if (g.is_pointwise()) {
    row_offsets_ = even_offsets(block_pixels_, pixel_bytes_);
    return;
  }
  row_offsets_.reserve(strip_rows_ * g.output[x_axis]);
  for (int64_t row = 0; row < strip_rows_; ++row) {
    for (int64_t column = 0; column < g.output[x_axis]; ++column) {
      row_offsets_.push_back(static_cast<int32_t>(row * g.window[y_axis].stride * row_bytes_ +
                                                  column * g.window[x_axis].stride * pixel_bytes_));
    }
  }
}

int32_t GemmConv::zero_point_of(const RowBand& band) const {
  return zero_point_at_run_time_
             ? static_cast<int32_t>(load_integer(band.epilogue_inputs[0], x_type_, 0))
             : zero_point_;
}

void GemmConv::convert(const std::byte* from, std::byte* to, int64_t count,
                       int32_t zero_point) const {
  if (const auto narrow = packer_.layout.code.narrow) {
    narrow(reinterpret_cast<const float*>(from), to, count);
  } else if (element_bytes_ != static_cast<int64_t>(size_of(x_type_))) {
    input_kernels_.widen(from, x_type_, zero_point, reinterpret_cast<int16_t*>(to), count);
  } else if (x_type_ != packer_.layout.kernel.a_type) {
    input_kernels_.flip_signs(from, to, count);
  } else {
    std::memcpy(to, from, count * element_bytes_);
  }
}

void GemmConv::stage_scaled(const RowBand& band, const std::byte* from, int64_t pixels,
                            std::byte* to) const {
  const int64_t channels = geometry.input_channels;
  const float* factors = reinterpret_cast<const float*>(band.epilogue_inputs[0]) +
                         band.image / geometry.output[z_axis] * channels;
  auto* scaled = reinterpret_cast<float*>(to);
  input_kernels_.scale_channels(reinterpret_cast<const float*>(from), factors, scaled, pixels,
                                channels);
  if (const auto narrow = packer_.layout.code.narrow) narrow(scaled, to, pixels * channels);
}

void GemmConv::stage_strip(const RowBand& band, IndexRange rows, int32_t zero_point,
                           std::byte* to) const {
  const ConvGeometry& g = geometry;
  const int32_t zero = zero_point_in_a(packer_.layout.kernel, x_type_, zero_point);
  const auto pad = [&](std::byte* at, int64_t bytes) {
    fill_with_zero_point(zero, element_bytes_, at, bytes);
  };
  const int64_t left = g.window[x_axis].before * pixel_bytes_;
  const int64_t right = g.window[x_axis].after * pixel_bytes_;
  const int64_t top = rows.begin * g.window[y_axis].stride - g.window[y_axis].before;
  const int64_t end = top + g.rows_read(rows.size());
  const int64_t row_elements = g.input[x_axis] * g.input_channels;
  const bool skips_rows = g.window[y_axis].reach() < g.window[y_axis].stride;
  const bool joins_rows = left + right == 0 && band.input.ring == 0 && !skips_rows;
  for (int64_t kz = 0; kz < g.window[z_axis].size; ++kz) {
    const int64_t plane = band.image % g.output[z_axis] * g.window[z_axis].stride -
                          g.window[z_axis].before + kz * g.window[z_axis].dilation;
    const bool inside = plane >= 0 && plane < g.input[z_axis];
    for (int64_t row = top, count = 1; row < end; row += count) {
      count = 1;
      if (skips_rows && (row - top) % g.window[y_axis].stride >= g.window[y_axis].reach()) continue;
      std::byte* line = to + (kz * g.rows_read(strip_rows_) + row - top) * row_bytes_;
      if (!inside || row < 0 || row >= g.input[y_axis]) {
        pad(line, row_bytes_);
        continue;
      }
      if (joins_rows) count = std::min(end, g.input[y_axis]) - row;
      if (left > 0) pad(line, left);
      convert(band.input.at(plane * g.input[y_axis] + row), line + left, count * row_elements,
              zero_point);
      if (right > 0) pad(line + row_bytes_ - right, right);
    }
  }
}

void GemmConv::run(const RowBand& band, const std::byte* packed) const {
  const ConvGeometry& g = geometry;
  const int32_t zero_point = zero_point_of(band);
  std::byte* staged = band.scratch + stage_at_;
  GemmArgs gemm{.a = staged,
                .row_offsets = row_offsets_.data(),
                .k_steps_per_segment = packer_.layout.k_steps_per_segment,
                .output_params = epilogue.output_params};
  const bool prefetches_output =
      g.output_size() * 4 > tuning::gemm_max_unprefetched_output_bytes() && band.output_is_whole &&
      !epilogue.map;
  if (prefetches_output)
    gemm.output_prefetch_distance = tuning::gemm_prefetch_rows * g.output_channels * 4;
  if (g.is_pointwise()) {
    const int64_t pixels = band.rows.size() * g.output[x_axis];
    const int64_t stride = g.input_channels * static_cast<int64_t>(size_of(x_type_));
    const std::byte* input =
        band.input.at(band.image % g.output[z_axis] * g.input[y_axis] + band.rows.begin);
    for (int64_t first = 0; first < pixels; first += block_pixels_) {
      gemm.rows = std::min(block_pixels_, pixels - first);
      gemm.a = staged_ ? staged : input + first * stride;
      if (scales_channels_) {
        stage_scaled(band, input + first * stride, gemm.rows, staged);
      } else if (staged_) {
        convert(input + first * stride, staged, gemm.rows * g.input_channels, zero_point);
      }
      if (!multiply(band, packed, gemm, first)) return;
    }
    return;
  }
  for (int64_t row = band.rows.begin; row < band.rows.end; row += strip_rows_) {
    const IndexRange strip{row, std::min(row + strip_rows_, band.rows.end)};
    stage_strip(band, strip, zero_point, staged);
    const int64_t pixels = strip.size() * g.output[x_axis];
    for (int64_t first = 0; first < pixels; first += block_pixels_) {
      gemm.rows = std::min(block_pixels_, pixels - first);
      gemm.row_offsets = row_offsets_.data() + first;
      if (!multiply(band, packed, gemm, (row - band.rows.begin) * g.output[x_axis] + first)) return;
    }
  }
}

bool GemmConv::multiply(const RowBand& band, const std::byte* packed, GemmArgs gemm,
                        int64_t first_pixel) const {
  if (should_stop()) return false;
  const PanelLayout& layout = packer_.layout;
  const int64_t channels = geometry.output_channels;
  const auto result_size = static_cast<int64_t>(size_of(gemm.output_params.dtype));
  const auto channel_of = [&, panels = layout.panels()](int64_t channel_block) {
    return geometry.groups == 1
               ? layout.starts[channel_block]
               : channel_block / panels * layout.columns + layout.starts[channel_block % panels];
  };
  for (int64_t first = band.channel_blocks.begin; first < band.channel_blocks.end;
       first += block_panels_) {
    const IndexRange panels{first, std::min(first + block_panels_, band.channel_blocks.end)};
    const IndexRange block{channel_of(panels.begin), channel_of(panels.end)};
    std::byte* results = epilogue.map
                             ? band.scratch + tile_at_
                             : band.output + (first_pixel * channels + block.begin) * result_size;
    gemm.out = results;
    gemm.out_stride = (epilogue.map ? block.size() : channels) * result_size;
    for (int64_t k = 0; k < layout.k_steps; k += block_k_steps_) {
      const Block part{
          first_pixel, panels, block.begin, {k, std::min(k + block_k_steps_, layout.k_steps)}};
      if (!multiply_panels(band, packed, gemm, part)) return false;
    }
    run_epilogue_map(band, first_pixel, gemm.rows, block, results);
  }
  return true;
}

bool GemmConv::multiply_panels(const RowBand& band, const std::byte* packed, GemmArgs& gemm,
                               const Block& block) const {
  const PanelLayout& layout = packer_.layout;
  const ColumnData data = packer_.column_data(packed);
  const int64_t panels = layout.panels();
  const auto result_size = static_cast<int64_t>(size_of(gemm.output_params.dtype));
  const auto bias_size = static_cast<int64_t>(size_of(layout.kernel.accumulator_type));
  const int64_t offset = geometry.output_offset(band.image, band.rows.begin) +
                         block.first_pixel * geometry.output_channels;
  // One float32 row reads the weights as fast as memory gives them. The hardware's prefetcher then
  // does a tenth better alone.
  const bool prefetches_weights = weight_bytes > tuning::gemm_max_unprefetched_weight_bytes &&
                                  (gemm.rows > 1 || x_type_ != DType::float32);
  const bool is_first = block.k_steps.begin == 0;
  const bool is_last = block.k_steps.end == layout.k_steps;
  gemm.k_offsets = k_offsets_.data() + block.k_steps.begin;
  gemm.k_steps = block.k_steps.size();
  gemm.output_params =
      is_last ? epilogue.output_params : OutputParams{DType::float32, -HUGE_VALF, HUGE_VALF};
  gemm.residual_stride = is_first ? geometry.output_channels * result_size : gemm.out_stride;
  const std::byte* const a = gemm.a;
  std::byte* const results = gemm.out;
  const MemoryStreams streams = streams_epilogue_ && is_last
                                    ? epilogue_streams(band, block.first_pixel, gemm.rows)
                                    : MemoryStreams();

  for (int64_t index = block.panels.begin; index < block.panels.end; ++index) {
    if (checks_each_panel_ && should_stop()) return false;
    const int64_t group = geometry.groups == 1 ? 0 : index / panels;
    const IndexRange columns = layout.columns_of(index - group * panels);
    const int64_t column = group * layout.padded_columns + columns.begin;
    const int64_t channel = group * layout.columns + columns.begin;
    if (group > 0) gemm.a = a + group * (pixel_bytes_ / geometry.groups);
    if (row_term_factor_ != 0 && (index == band.channel_blocks.begin || columns.begin == 0)) {
      auto* terms = reinterpret_cast<int32_t*>(band.scratch + terms_at_);
      input_kernels_.row_terms(gemm, layout.segment_length, row_term_factor_, terms);
      gemm.row_terms = terms;
    }
    const int64_t width = layout.width_of(index - group * panels);
    const int64_t k_step_bytes = width * layout.b_step_bytes;
    gemm.panel = packed + packer_.panel_offset(column) + block.k_steps.begin * k_step_bytes;
    gemm.columns = static_cast<int>(columns.size());
    if (packer_.holds_one_panel) {
      const size_t size = band.next_weights.size();
      const size_t begin = size * block.k_steps.begin / layout.k_steps;
      gemm.prefetch =
          band.next_weights.subspan(begin, size * block.k_steps.end / layout.k_steps - begin);
    } else if (prefetches_weights) {
      // After the last panel comes the first panel's next block of the depth, or a new panel.
      const std::byte* next = gemm.panel + layout.offset_of(width);
      if (index + 1 == block.panels.end) {
        next = gemm.panel + gemm.k_steps * k_step_bytes;
        if (!is_last) next -= (block.panels.size() - 1) * layout.offset_of(width);
      }
      gemm.prefetch = {next, static_cast<size_t>(gemm.k_steps * k_step_bytes)};
    }
    gemm.bias =
        is_first ? static_cast<const void*>(data.bias + column * bias_size) : zero_bias.data();
    gemm.multipliers = data.multipliers + column;
    if (zero_point_at_run_time_ && layout.kernel.keeps_zero_points())
      gemm.bias = bias_for_zero_point(band, data, {column, column + columns.size()});
    gemm.out = results + (channel - block.first_channel) * result_size;
    gemm.residual = is_first ? nullptr : gemm.out;
    if (is_first && epilogue.residual != 0)
      gemm.residual = band.epilogue_inputs[epilogue.residual] + (offset + channel) * result_size;
    if (!streams.empty()) {
      // The panels take the streams in turn, and each fetches the next piece of its stream.
      const size_t turn = index - block.panels.begin;
      const std::span<const std::byte> stream = streams[turn % streams.size()];
      gemm.prefetch =
          stream.subspan(stream.size() * (turn - turn % streams.size()) / block.panels.size());
    }
    layout.code.multiply(gemm);
  }
  gemm.a = a;
  gemm.out = results;
  return true;
}

const int32_t* GemmConv::bias_for_zero_point(const RowBand& band, const ColumnData& data,
                                             IndexRange columns) const {
  const int64_t zero = zero_point_in_a(packer_.layout.kernel, x_type_, zero_point_of(band));
  auto* bias = reinterpret_cast<int32_t*>(band.scratch + bias_at_);
  for (int64_t i = columns.begin; i < columns.end; ++i) {
    bias[i - columns.begin] =
        static_cast<int32_t>(reinterpret_cast<const int32_t*>(data.bias)[i] - zero * data.sums[i]);
  }
  return bias;
}

}  // namespace falconet::cpu
