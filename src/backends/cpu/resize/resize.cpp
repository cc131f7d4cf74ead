// Lowers Resize. Each step resamples up to two neighbouring axes, as the rows and columns of
// images. It filters input rows vertically into one row, and then that row horizontally, so no
// intermediate value is larger than a row.

#include "ops/linear/resize.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/lowerings.hpp"
#include "backends/cpu/movement/copy_kernels.hpp"
#include "backends/cpu/parallel_step.hpp"
#include "backends/cpu/resize/resize_kernels.hpp"
#include "base/sizes.hpp"

namespace falconet::cpu {
namespace {

/// One step's work, with its input seen as [images, height, width, channels]. If it resizes only
/// one axis, the other has extent 1.
struct ResizePass {
  ops::ResizeAxis rows{.sources = {0}};
  ops::ResizeAxis columns{.sources = {0}};
  int64_t images = 1;
  int64_t height = 1;
  int64_t width = 1;
  int64_t channels = 1;

  int64_t result_size() const { return images * rows.extent() * columns.extent() * channels; }
};

std::vector<ResizePass> resize_passes(const ops::Resize& op, Shape shape) {
  std::vector<ResizePass> passes;
  for (size_t i = 0; i < op.axes.size(); ++i) {
    const ops::ResizeAxis& table = op.axes[i];
    const AxisView view(shape, table.axis, table.axis + 1);
    ResizePass& pass =
        passes.emplace_back(ResizePass{.images = view.outer, .channels = view.inner});
    const bool is_pair = i + 1 < op.axes.size() && op.axes[i + 1].axis == table.axis + 1;
    if (is_pair || view.inner >= tuning::resize_min_row_elements) {
      pass.rows = table;
      pass.height = view.extent;
    } else {
      pass.columns = table;
      pass.width = view.extent;
    }
    shape[table.axis] = table.extent();
    if (!is_pair) continue;
    pass.columns = op.axes[++i];
    pass.width = std::exchange(shape[pass.columns.axis], pass.columns.extent());
    pass.channels /= pass.width;
  }
  return passes;
}

Step& add_nearest_step(const Node& node, StepBuilder& builder, const ResizePass& pass) {
  const int64_t pixel_bytes = pass.channels * static_cast<int64_t>(size_of(node.inputs[0].dtype()));
  std::vector<int64_t> offsets;
  offsets.reserve(pass.columns.sources.size());
  for (const int32_t source : pass.columns.sources) offsets.push_back(source * pixel_bytes);
  const int64_t row_bytes = std::ssize(offsets) * pixel_bytes;
  const int64_t rows = pass.images * pass.rows.extent();
  const Workload load{
      rows,
      time_for(rows, time_for(row_bytes, tuning::copy_byte_ns) +
                         time_for(std::ssize(offsets), tuning::resize_nearest_pixel_ns)),
      0, heap_bytes(offsets, pass.rows.sources)};
  return add_parallel_step(builder, node, "resize nearest", load,
                           [=, sources = pass.rows.sources, height = pass.height,
                            source_row_bytes = pass.width * pixel_bytes,
                            pick = kernels<CopyKernels>(builder.target.isa).pick(pixel_bytes)](
                               const Buffers& buffers, IndexRange share) {
                             int64_t previous = -1;
                             for (int64_t row = share.begin; row < share.end; ++row) {
                               const int64_t source = row / std::ssize(sources) * height +
                                                      sources[row % sources.size()];
                               std::byte* target = buffers.outputs[0] + row * row_bytes;
                               if (std::exchange(previous, source) == source &&
                                   pixel_bytes < tuning::resize_min_repicked_pixel_bytes) {
                                 std::memcpy(target, target - row_bytes, row_bytes);
                               } else {
                                 pick(buffers.inputs[0] + source * source_row_bytes, offsets.data(),
                                      std::ssize(offsets), pixel_bytes, target);
                               }
                             }
                           });
}

ResizeFilter make_filter(const ops::ResizeAxis& table, int64_t stride) {
  ResizeFilter filter{table.taps, table.extent(), table.sources, table.weights};
  for (int32_t& offset : filter.offsets) offset = static_cast<int32_t>(offset * stride);
  filter.weights.resize(filter.offsets.size(), 1);
  return filter;
}

/// Rewrites a filter for ResizeKernels::single_elements, with an entry for each channel and the
/// taps outermost.
ResizeFilter filter_by_elements(const ResizeFilter& pixels, int32_t channels) {
  ResizeFilter filter{pixels.taps, pixels.extent * channels, {}, {}};
  for (int64_t tap = 0; tap < pixels.taps; ++tap) {
    for (int64_t entry = tap; entry < std::ssize(pixels.offsets); entry += pixels.taps) {
      for (int32_t channel = 0; channel < channels; ++channel) {
        filter.offsets.push_back(pixels.offsets[entry] + channel);
        filter.weights.push_back(pixels.weights[entry]);
      }
    }
  }
  filter.offsets.resize(filter.offsets.size() + resize_slack);
  filter.weights.resize(filter.offsets.size());
  return filter;
}

Step& add_filter_step(const Node& node, StepBuilder& builder, const ResizePass& pass, DType from,
                      DType to) {
  const ResizeKernels& functions = kernels<ResizeKernels>(builder.target.isa);
  const int64_t channels = pass.channels;
  const int64_t length = pass.width * channels;
  const bool is_narrow = tuning::resize_gather_ratio * channels <= builder.target.lanes();
  ResizeFilter columns = make_filter(pass.columns, channels);
  if (is_narrow) columns = filter_by_elements(columns, static_cast<int32_t>(channels));
  const HorizontalFilterFunction across =
      is_narrow ? functions.single_elements(to) : functions.pixels(to, columns.taps);
  const int64_t image_bytes = pass.height * length * static_cast<int64_t>(size_of(from));
  const int64_t row_bytes = pass.columns.extent() * channels * static_cast<int64_t>(size_of(to));
  ResizeFilter rows = make_filter(pass.rows, length);
  const int64_t units = pass.images * pass.rows.extent();
  // A filter that shrinks an image has many taps, so a row can take far longer than its size says.
  const int64_t taps_in_row = rows.taps * length + std::ssize(pass.columns.sources) * channels;
  const Workload load{
      units,
      time_for(pass.result_size(),
               is_narrow ? tuning::resize_gathered_element_ns : tuning::resize_element_ns),
      bytes_for<float>(length + resize_slack),
      heap_bytes(rows.offsets, rows.weights, columns.offsets, columns.weights),
      units_between_checks(units, time_for(units, time_for(taps_in_row, tuning::resize_tap_ns)))};
  return add_parallel_step(
      builder, node, "resize", load,
      [=, rows = std::move(rows), columns = std::move(columns), down = functions.rows(from),
       format = ResultFormat({to})](const Buffers& buffers, IndexRange share) {
        auto* filtered = reinterpret_cast<float*>(buffers.scratch);
        std::fill_n(filtered + length, resize_slack, 0.0F);
        for (int64_t row = share.begin; row < share.end; ++row) {
          const int64_t entry = row % rows.extent * rows.taps;
          down(buffers.inputs[0] + row / rows.extent * image_bytes, &rows.offsets[entry],
               &rows.weights[entry], rows.taps, length, filtered);
          across(filtered, columns, channels, format, buffers.outputs[0] + row * row_bytes);
        }
      });
}

}  // namespace

void lower_resize(const Node& node, StepBuilder& builder) {
  const auto& op = *node.as<ops::Resize>();
  Value x = node.inputs[0];
  const std::vector<ResizePass> passes = resize_passes(op, x.shape());
  const bool is_nearest =
      std::ranges::all_of(op.axes, [](const auto& table) { return table.weights.empty(); });
  const bool offsets_fit = std::ranges::all_of(passes, [](const ResizePass& pass) {
    return pass.height * pass.width * pass.channels <= INT32_MAX;
  });
  if (!is_nearest && !(fits_lanes(x.dtype()) && offsets_fit))
    return lower_to_reference(node, builder);
  for (const ResizePass& pass : passes) {
    const Type between(is_nearest ? x.dtype() : DType::float32, {pass.result_size()});
    const Value result =
        &pass == &passes.back() ? node.outputs[0] : builder.context.graph.temporary(between);
    Step& step = is_nearest ? add_nearest_step(node, builder, pass)
                            : add_filter_step(node, builder, pass, x.dtype(), result.dtype());
    step.inputs = {x};
    step.outputs = {result};
    x = result;
  }
}

}  // namespace falconet::cpu
