// Lowers ReadFrame to one step. Each row of the result is made from the frame's rows that it needs,
// so no intermediate value is larger than a row, and rows that the filter skips are never read.

#include "backends/cpu/lowerings.hpp"
#include "backends/cpu/parallel_step.hpp"
#include "backends/cpu/sampling/frame_kernels.hpp"

namespace falconet::cpu {
namespace {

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

  size_t scratch_size() const {
    const int64_t work = op_.is_fixed_point ? 4 * (count_ + frame_slack)
                         : only_picks_      ? 0
                                            : 4 * op_.planes.width + frame_slack;
    return (op_.padded_extent(1) + op_.planes.width + 2 * frame_slack + work) * sizeof(uint32_t);
  }

  size_t table_bytes() const {
    return heap_bytes(op_.rows.sources, op_.rows.weights, op_.columns.sources, op_.columns.weights,
                      column_weights_[0], column_weights_[1]);
  }

  void operator()(const Buffers& buffers, IndexRange rows) const {
    const int64_t width = op_.padded_extent(1);
    const int64_t left = op_.padding_before[1];
    const uint32_t fill = op_.fill * 0x01010101U;
    auto* const padded = reinterpret_cast<uint32_t*>(buffers.scratch);
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      const int64_t row = y - op_.padding_before[0];
      if (row >= 0 && row < op_.rows.extent()) {
        resample(buffers.input<uint8_t>(0), row, padded + width + frame_slack, padded + left);
        std::fill_n(padded, left, fill);
        std::fill(padded + left + count_, padded + width, fill);
      } else {
        std::fill_n(padded, width, fill);
      }
      store(padded, y, buffers);
    }
  }

 private:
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

  /// `source` has room for a row of the frame, and the rest of the scratch memory follows it.
  void resample(const uint8_t* frame, int64_t row, uint32_t* source, uint32_t* pixels) const {
    uint32_t* work = source + op_.planes.width + frame_slack;
    const int64_t first = row * op_.rows.taps;
    if (only_picks_) {
      read(frame, first, source);
      pick(source, 0, pixels);
    } else if (op_.is_fixed_point) {
      PixelTaps taps{.column_weights = {column_weights_[0].data(), column_weights_[1].data()}};
      for (int tap = 0; tap < 2; ++tap) {
        taps.row_weights[tap] = in_fixed_point(op_.rows.weights[first + tap]);
        read(frame, first + tap, source);
        for (int column_tap = 0; column_tap < 2; ++column_tap, work += count_ + frame_slack) {
          pick(source, column_tap, work);
          taps.pixels[tap][column_tap] = work;
        }
      }
      kernels_.blend(taps, std::ranges::max(op_.selection) + 1, count_, pixels);
    } else {
      auto* const sums = reinterpret_cast<float*>(work);
      std::fill_n(sums, 4 * op_.planes.width + frame_slack, 0.0F);
      for (int64_t entry = first; entry < first + op_.rows.taps; ++entry) {
        if (op_.rows.weights[entry] == 0) continue;
        read(frame, entry, source);
        kernels_.accumulate(source, op_.rows.weights[entry], op_.planes.width, sums);
      }
      kernels_.filter(sums, op_.columns, pixels);
    }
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
  const int64_t pixels_read = std::ssize(op.rows.sources) * op.planes.width;
  const int64_t column_taps = op.rows.extent() * std::ssize(op.columns.sources);
  const double nanoseconds = time_for(pixels_read + column_taps, tuning::frame_tap_ns) +
                             time_for(node.outputs[0].size(), tuning::frame_element_ns);
  const Workload load{op.padded_extent(0), nanoseconds, reader.scratch_size(),
                      reader.table_bytes()};
  add_parallel_step(builder, node, "read frame", load, std::move(reader));
}

}  // namespace falconet::cpu
