// Resize works on two neighbouring axes at a time, as the rows and columns of images. Each output
// row is made from input rows and then resampled, so nothing larger than a row lies in between.

#include "ops/linear/resize.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/copy_kernels.hpp"
#include "backends/cpu/resize_kernels.hpp"
#include "backends/cpu/secondary.hpp"
#include "backends/cpu/split.hpp"

namespace falconet::cpu {
namespace {

/// Resamples [images, height, width, channels]. An axis that stays has extent 1.
struct Stage {
  ops::ResizeAxis rows{.sources = {0}};
  ops::ResizeAxis columns{.sources = {0}};
  int64_t images = 1;
  int64_t height = 1;
  int64_t width = 1;
  int64_t channels = 1;

  int64_t result_size() const { return images * rows.extent() * columns.extent() * channels; }
};

std::vector<Stage> stages_of(const ops::Resize& op, Shape shape) {
  std::vector<Stage> stages;
  for (size_t i = 0; i < op.axes.size(); ++i) {
    const ops::ResizeAxis& table = op.axes[i];
    const Along along(shape, table.axis, table.axis + 1);
    Stage& stage = stages.emplace_back(Stage{.images = along.outer, .channels = along.inner});
    const bool is_pair = i + 1 < op.axes.size() && op.axes[i + 1].axis == table.axis + 1;
    if (is_pair || along.inner >= 64) {
      stage.rows = table;
      stage.height = along.extent;
    } else {
      stage.columns = table;
      stage.width = along.extent;
    }
    shape[table.axis] = table.extent();
    if (!is_pair) continue;
    stage.columns = op.axes[++i];
    stage.width = std::exchange(shape[stage.columns.axis], stage.columns.extent());
    stage.channels /= stage.width;
  }
  return stages;
}

Step& add_picks(const Node& node, Lowering& lowering, const Stage& stage) {
  const int64_t pixel_bytes =
      stage.channels * static_cast<int64_t>(size_of(node.inputs[0].dtype()));
  std::vector<int64_t> offsets;
  offsets.reserve(stage.columns.sources.size());
  for (const int32_t source : stage.columns.sources) offsets.push_back(source * pixel_bytes);
  const int64_t row_bytes = std::ssize(offsets) * pixel_bytes;
  const int64_t rows = stage.images * stage.rows.extent();
  const Workload load{
      rows, time_for(rows, time_for(row_bytes, 0.04) + time_for(std::ssize(offsets), 0.5)), 0,
      heap_bytes(offsets, stage.rows.sources)};
  return add_split_step(lowering, node, "resize nearest", load,
                        [=, sources = stage.rows.sources, height = stage.height,
                         source_row_bytes = stage.width * pixel_bytes,
                         pick = kernels<CopyKernels>(lowering.target.isa).pick(pixel_bytes)](
                            const Buffers& buffers, Span share) {
                          int64_t previous = -1;
                          for (int64_t row = share.begin; row < share.end; ++row) {
                            const int64_t source =
                                row / std::ssize(sources) * height + sources[row % sources.size()];
                            std::byte* target = buffers.outputs[0] + row * row_bytes;
                            if (std::exchange(previous, source) == source && pixel_bytes < 64) {
                              std::memcpy(target, target - row_bytes, row_bytes);
                            } else {
                              pick(buffers.inputs[0] + source * source_row_bytes, offsets.data(),
                                   std::ssize(offsets), pixel_bytes, target);
                            }
                          }
                        });
}

Blend blend_of(const ops::ResizeAxis& table, int64_t stride) {
  Blend blend{table.taps, table.extent(), table.sources, table.weights};
  for (int32_t& offset : blend.offsets) offset = static_cast<int32_t>(offset * stride);
  blend.weights.resize(blend.offsets.size(), 1);
  return blend;
}

/// The same with an entry for each channel, and the taps outermost.
Blend by_elements(const Blend& pixels, int32_t channels) {
  Blend blend{pixels.taps, pixels.extent * channels, {}, {}};
  for (int64_t tap = 0; tap < pixels.taps; ++tap) {
    for (int64_t entry = tap; entry < std::ssize(pixels.offsets); entry += pixels.taps) {
      for (int32_t channel = 0; channel < channels; ++channel) {
        blend.offsets.push_back(pixels.offsets[entry] + channel);
        blend.weights.push_back(pixels.weights[entry]);
      }
    }
  }
  blend.offsets.resize(blend.offsets.size() + resize_slack);
  blend.weights.resize(blend.offsets.size());
  return blend;
}

Step& add_blends(const Node& node, Lowering& lowering, const Stage& stage, DType from, DType to) {
  const ResizeKernels& functions = kernels<ResizeKernels>(lowering.target.isa);
  const int64_t channels = stage.channels;
  const int64_t length = stage.width * channels;
  const bool is_narrow = 4 * channels <= lowering.target.lanes();
  Blend columns = blend_of(stage.columns, channels);
  if (is_narrow) columns = by_elements(columns, static_cast<int32_t>(channels));
  const ColumnBlender across =
      is_narrow ? functions.single_elements(to) : functions.pixels(to, columns.taps);
  const int64_t image_bytes = stage.height * length * static_cast<int64_t>(size_of(from));
  const int64_t row_bytes = stage.columns.extent() * channels * static_cast<int64_t>(size_of(to));
  Blend rows = blend_of(stage.rows, length);
  const int64_t units = stage.images * stage.rows.extent();
  // A filter that shrinks an image has many taps, so a row can take far longer than its size says.
  const int64_t taps_in_row = rows.taps * length + std::ssize(stage.columns.sources) * channels;
  const Workload load{units, time_for(stage.result_size(), is_narrow ? 0.8 : 0.2),
                      (length + resize_slack) * sizeof(float),
                      heap_bytes(rows.offsets, rows.weights, columns.offsets, columns.weights),
                      units_between_checks(units, time_for(units, time_for(taps_in_row, 0.2)))};
  return add_split_step(
      lowering, node, "resize", load,
      [=, rows = std::move(rows), columns = std::move(columns), down = functions.rows(from),
       format = ResultFormat({to})](const Buffers& buffers, Span share) {
        auto* blended = reinterpret_cast<float*>(buffers.scratch);
        std::fill_n(blended + length, resize_slack, 0.0F);
        for (int64_t row = share.begin; row < share.end; ++row) {
          const int64_t entry = row % rows.extent * rows.taps;
          down(buffers.inputs[0] + row / rows.extent * image_bytes, &rows.offsets[entry],
               &rows.weights[entry], rows.taps, length, blended);
          across(blended, columns, channels, format, buffers.outputs[0] + row * row_bytes);
        }
      });
}

}  // namespace

void lower_resize(const Node& node, Lowering& lowering) {
  const auto& op = *node.as<ops::Resize>();
  Value x = node.inputs[0];
  const std::vector<Stage> stages = stages_of(op, x.shape());
  const bool picks =
      std::ranges::all_of(op.axes, [](const auto& table) { return table.weights.empty(); });
  const bool offsets_fit = std::ranges::all_of(stages, [](const Stage& stage) {
    return stage.height * stage.width * stage.channels <= INT32_MAX;
  });
  if (!picks && !(fits_lanes(x.dtype()) && offsets_fit)) return lower_scalar(node, lowering);
  for (const Stage& stage : stages) {
    const Type between(picks ? x.dtype() : DType::float32, {stage.result_size()});
    const Value result =
        &stage == &stages.back() ? node.outputs[0] : lowering.context.graph.temporary(between);
    Step& step = picks ? add_picks(node, lowering, stage)
                       : add_blends(node, lowering, stage, x.dtype(), result.dtype());
    step.inputs = {x};
    step.outputs = {result};
    x = result;
  }
}

}  // namespace falconet::cpu
