// Lowers ReadFrame to one step. Each row of the result is made from the frame's rows that it needs,
// so a thread holds no more rows than the filter has taps, and never reads those that it skips.

#include <cstring>
#include <utility>

#include "backends/cpu/lowerings.hpp"
#include "backends/cpu/parallel_step.hpp"
#include "backends/cpu/sampling/frame_kernels.hpp"

namespace falconet::cpu {
namespace {

/// Each piece of work starts with an empty ring of rows, so it must be long enough to repay that.
constexpr int64_t min_frame_piece_rows = 64;

/// Writes one channel of `count` pixels. `samples` points at its component of the first pixel.
template <class Element>
void look_up_channel(const uint8_t* samples, int64_t count, const std::byte* table,
                     std::byte* results, int64_t step) {
  const auto* entries = reinterpret_cast<const Element*>(table);
  auto* result = reinterpret_cast<Element*>(results);
#pragma GCC unroll 8
  for (int64_t x = 0; x < count; ++x) result[x * step] = entries[samples[4 * x]];
}

/// Computes the rows of a ReadFrame's padded picture.
class FrameReader {
 public:
  FrameReader(const ops::ReadFrame& op, size_t element_size, Target target)
      : op_(op),
        kernels_(kernels<FrameKernels>(target.isa)),
        element_size_(static_cast<int64_t>(element_size)),
        look_up_(element_size == 1   ? look_up_channel<uint8_t>
                 : element_size == 2 ? look_up_channel<uint16_t>
                 : element_size == 4 ? look_up_channel<uint32_t>
                                     : look_up_channel<uint64_t>),
        count_(op.columns.extent()),
        only_picks_(op.rows.weights.empty() && op.columns.weights.empty()) {
    op_.rows.weights.resize(op.rows.sources.size(), 1);
    op_.columns.weights.resize(op.columns.sources.size(), 1);
    for (int tap = 0; op.is_fixed_point && tap < 2; ++tap) {
      column_weights_[tap].resize(count_ + frame_slack);
      for (int64_t x = 0; x < count_; ++x)
        column_weights_[tap][x] = in_fixed_point(op.columns.weights[2 * x + tap]);
    }
  }

  uint64_t scratch_size() const {
    const int64_t taps = op_.rows.taps;
    const int64_t work = op_.is_fixed_point ? 4 * (count_ + frame_slack)
                         : only_picks_      ? 0
                                       : 4 * op_.planes.width + frame_slack + 4 * taps * count_;
    return taps * (sizeof(float*) + sizeof(int64_t)) +
           (op_.padded_extent(1) + op_.planes.width + 2 * frame_slack + work) * sizeof(uint32_t);
  }

  size_t table_bytes() const {
    return heap_bytes(op_.rows.sources, op_.rows.weights, op_.columns.sources, op_.columns.weights,
                      column_weights_[0], column_weights_[1]);
  }

  void operator()(const Buffers& buffers, IndexRange rows) const {
    const int64_t width = op_.padded_extent(1);
    const int64_t left = op_.padding_before[1];
    const uint32_t fill = op_.fill * 0x01010101U;
    const Scratch scratch = divide_scratch(buffers.scratch);
    uint32_t* const padded = scratch.padded;
    std::fill_n(scratch.held_rows, op_.rows.taps, -1);
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      const int64_t row = y - op_.padding_before[0];
      if (row >= 0 && row < op_.rows.extent()) {
        const auto resample = only_picks_          ? &FrameReader::pick_row
                              : op_.is_fixed_point ? &FrameReader::blend_row
                                                   : &FrameReader::filter_row;
        (this->*resample)(buffers.input<uint8_t>(0), row * op_.rows.taps, scratch, padded + left);
        std::fill_n(padded, left, fill);
        std::fill(padded + left + count_, padded + width, fill);
      } else if (y > rows.begin && row != op_.rows.extent() && !op_.is_transposed) {
        repeat_row_above(y, buffers);
        continue;
      } else {
        std::fill_n(padded, width, fill);
      }
      store(padded, y, buffers);
    }
  }

 private:
  struct Scratch {
    /// The frame's row whose sums each slot of a ring holds, or -1.
    int64_t* held_rows;
    /// For each tap of the rows, its sums.
    const float** tap_sums;
    /// A row of the padded picture, a row of the frame, and what the filter needs besides.
    uint32_t *padded, *source, *work;
  };

  Scratch divide_scratch(std::byte* memory) const {
    Scratch scratch{.held_rows = reinterpret_cast<int64_t*>(memory)};
    scratch.tap_sums = reinterpret_cast<const float**>(scratch.held_rows + op_.rows.taps);
    scratch.padded = reinterpret_cast<uint32_t*>(scratch.tap_sums + op_.rows.taps);
    scratch.source = scratch.padded + op_.padded_extent(1) + frame_slack;
    scratch.work = scratch.source + op_.planes.width + frame_slack;
    return scratch;
  }

  static int32_t in_fixed_point(float weight) {
    return static_cast<int32_t>(weight * ops::ReadFrame::weight_unit);
  }

  void read(const uint8_t* frame, int64_t entry, uint32_t* source) const {
    kernels_.read_row(op_.planes, op_.conversion ? &*op_.conversion : nullptr, frame,
                      op_.rows.sources[entry], source);
  }

  /// Copies the pixels that one tap of the columns reads. Scalar moves do that faster than the
  /// gather instructions of most CPUs.
  void pick(const uint32_t* source, int tap, uint32_t* picked) const {
    const int32_t* positions = op_.columns.sources.data() + tap;
    const int64_t count = count_, taps = op_.columns.taps;
#pragma GCC unroll 8
    for (int64_t x = 0; x < count; ++x) picked[x] = source[positions[x * taps]];
  }

  // Each of these resamples the row whose first tap is entry `first` of the table.

  void pick_row(const uint8_t* frame, int64_t first, const Scratch& scratch,
                uint32_t* pixels) const {
    read(frame, first, scratch.source);
    pick(scratch.source, 0, pixels);
  }

  void blend_row(const uint8_t* frame, int64_t first, const Scratch& scratch,
                 uint32_t* pixels) const {
    PixelTaps taps{.column_weights = {column_weights_[0].data(), column_weights_[1].data()}};
    uint32_t* picked = scratch.work;
    for (int tap = 0; tap < 2; ++tap) {
      taps.row_weights[tap] = in_fixed_point(op_.rows.weights[first + tap]);
      read(frame, first + tap, scratch.source);
      for (int column_tap = 0; column_tap < 2; ++column_tap, picked += count_ + frame_slack) {
        pick(scratch.source, column_tap, picked);
        taps.pixels[tap][column_tap] = picked;
      }
    }
    kernels_.blend(taps, std::ranges::max(op_.selection) + 1, count_, pixels);
  }

  /// Neighbouring rows share most of their taps, so the frame's rows are kept in a ring once their
  /// columns are filtered. One row's taps are consecutive, so they never share a slot.
  void filter_row(const uint8_t* frame, int64_t first, const Scratch& scratch,
                  uint32_t* pixels) const {
    auto* const fractions = reinterpret_cast<float*>(scratch.work);
    float* const ring = fractions + 4 * op_.planes.width + frame_slack;
    const int taps = op_.rows.taps;
    for (int tap = 0; tap < taps; ++tap) {
      const int64_t row = op_.rows.sources[first + tap], slot = row % taps;
      float* const sums = ring + slot * 4 * count_;
      scratch.tap_sums[tap] = sums;
      if (std::exchange(scratch.held_rows[slot], row) == row) continue;
      read(frame, first + tap, scratch.source);
      kernels_.filter_columns(scratch.source, op_.planes.width, op_.columns, fractions, sums);
    }
    kernels_.filter_rows(scratch.tap_sums, &op_.rows.weights[first], taps, count_, pixels);
  }

  void store(const uint32_t* pixels, int64_t y, const Buffers& buffers) const {
    const int64_t height = op_.padded_extent(0), width = op_.padded_extent(1);
    const int64_t channels = std::ssize(op_.selection);
    const int64_t pixel_step = op_.channels_first ? 1 : channels;
    const int64_t channel_step = op_.channels_first ? height * width : 1;
    const int64_t start = (op_.is_transposed ? y : y * width) * pixel_step;
    for (int64_t channel = 0; channel < channels; ++channel) {
      look_up_(reinterpret_cast<const uint8_t*>(pixels) + op_.selection[channel], width,
               buffers.inputs[1] + 256 * channel * element_size_,
               buffers.outputs[0] + (start + channel * channel_step) * element_size_,
               op_.is_transposed ? height * pixel_step : pixel_step);
    }
  }

  void repeat_row_above(int64_t y, const Buffers& buffers) const {
    const int64_t channels = std::ssize(op_.selection), planes = op_.channels_first ? channels : 1;
    const int64_t row_bytes = op_.padded_extent(1) * channels / planes * element_size_;
    for (int64_t plane = 0; plane < planes; ++plane) {
      std::byte* row = buffers.outputs[0] + (plane * op_.padded_extent(0) + y) * row_bytes;
      std::memcpy(row, row - row_bytes, row_bytes);
    }
  }

  /// In this copy, both tables have weights.
  ops::ReadFrame op_;
  const FrameKernels& kernels_;
  int64_t element_size_;
  decltype(&look_up_channel<uint8_t>) look_up_;
  /// The resampled pixels in a row.
  int64_t count_;
  bool only_picks_;
  std::array<std::vector<int32_t>, 2> column_weights_;
};

}  // namespace

void lower_read_frame(const Node& node, StepBuilder& builder) {
  const auto& op = *node.as<ops::ReadFrame>();
  FrameReader reader(op, size_of(node.outputs[0].dtype()), builder.target);
  const int64_t rows_read = std::min<int64_t>(std::ssize(op.rows.sources), op.planes.height);
  const int64_t taps_in_row = op.planes.width + std::ssize(op.columns.sources);
  const double nanoseconds = time_for(rows_read * taps_in_row, tuning::frame_tap_ns) +
                             time_for(node.outputs[0].size(), tuning::frame_element_ns);
  const int64_t rows = op.padded_extent(0);
  const Workload load{rows, nanoseconds, reader.scratch_size(), reader.table_bytes(),
                      std::max(units_between_checks(rows, nanoseconds), min_frame_piece_rows)};
  add_parallel_step(builder, node, "read frame", load, std::move(reader));
}

}  // namespace falconet::cpu
