#include "backends/cpu/conv/conv_chain.hpp"

#include <algorithm>

namespace falconet::cpu {
namespace {

constexpr size_t max_chain_length = 16;

/// One kernel of a chain, and the buffer that it writes to.
struct ChainLink {
  std::unique_ptr<RowKernel> row_kernel;
  /// Where its epilogue's inputs start among the step's inputs.
  size_t epilogue_inputs_at = 0;
  int64_t row_bytes = 0;
  /// The size and offset of its buffer in scratch memory. The last kernel writes the step's output
  /// instead.
  int64_t buffer_rows = 0;
  uint64_t buffer_at = 0;
  /// Whether the buffer is a ring, because the next kernel reads some rows in two strips.
  bool wraps = false;
};

/// Returns the input rows that some output rows read, without the padding.
IndexRange input_rows_for(const ConvGeometry& g, IndexRange rows) {
  const int64_t first = rows.begin * g.window[y_axis].stride - g.window[y_axis].before;
  const int64_t begin = std::clamp<int64_t>(first, 0, g.input[y_axis]);
  return {begin, rows.size() <= 0
                     ? begin
                     : std::clamp(first + g.rows_read(rows.size()), begin, g.input[y_axis])};
}

class ChainKernel final : public Kernel {
 public:
  std::vector<ChainLink> links;
  int64_t input_row_bytes = 0;
  /// The number of the last kernel's output rows in one strip.
  int64_t strip_rows = 0;
  int64_t row_tasks = 1;
  int64_t channel_tasks = 1;
  /// Whether it takes long enough to check for cancellation between strips.
  bool is_long = false;

  void run(const Buffers& buffers, int64_t task) const override {
    const RowKernel& last = *links.back().row_kernel;
    const int64_t height = last.geometry.output[y_axis];
    const int64_t units = ceil_div(height, last.row_multiple);
    const IndexRange share = share_of(last.geometry.images() * units, task % row_tasks, row_tasks);
    const IndexRange channel_blocks =
        share_of(last.channel_blocks, task / row_tasks, channel_tasks);
    for (int64_t image = share.begin / units; image * units < share.end; ++image) {
      const int64_t begin = std::max<int64_t>(share.begin - image * units, 0) * last.row_multiple;
      const int64_t end = std::min((share.end - image * units) * last.row_multiple, height);
      if (!run_band(buffers, image, {begin, end}, channel_blocks)) return;
    }
  }

  /// Sizes the buffers for strips of this many rows, and returns the bytes that they take.
  int64_t size_buffers(int64_t rows) {
    strip_rows = rows;
    int64_t bytes = 0;
    for (size_t i = links.size() - 1; i-- > 0;) {
      const ConvGeometry& reader = links[i + 1].row_kernel->geometry;
      rows = std::min(reader.rows_read(rows), reader.input[y_axis]);
      links[i].buffer_rows = rows;
      links[i].buffer_at = bytes;
      links[i].wraps = reader.window[y_axis].reach() > reader.window[y_axis].stride;
      bytes += round_up(rows * links[i].row_bytes, 64);
    }
    return bytes;
  }

  uint64_t buffers_at = 0;

 private:
  /// Computes the last kernel's rows in `band`, a strip at a time. Returns false if the call is
  /// cancelled.
  bool run_band(const Buffers& buffers, int64_t image, IndexRange band,
                IndexRange channel_blocks) const {
    const size_t last = links.size() - 1;
    const ConvGeometry& first = links.front().row_kernel->geometry;
    const int64_t volume = first.input[z_axis] * first.input[y_axis] * input_row_bytes;
    // Kernel i reads rows[i] and writes rows[i + 1].
    std::array<ImageRows, max_chain_length + 1> rows;
    rows[0] = {const_cast<std::byte*>(buffers.inputs[0]) + image / first.output[z_axis] * volume,
               input_row_bytes};
    for (size_t i = 0; i < last; ++i) {
      const ChainLink& link = links[i];
      rows[i + 1] = {buffers.scratch + buffers_at + link.buffer_at, link.row_bytes, 0,
                     link.wraps ? link.buffer_rows : 0};
    }
    const int64_t image_bytes =
        links[last].row_kernel->geometry.output[y_axis] * links[last].row_bytes;
    rows[last + 1] = {buffers.outputs[0] + image * image_bytes, links[last].row_bytes};

    // The rows that each kernel has to compute for this strip, worked out from the last one back.
    std::array<IndexRange, max_chain_length> due{};
    for (int64_t row = band.begin; row < band.end; row += strip_rows) {
      if (is_long && should_stop()) return false;
      due[last] = {row, std::min(row + strip_rows, band.end)};
      for (size_t i = last; i-- > 0;) {
        // Rows that the strip before computed are still in the ring.
        const IndexRange needed = input_rows_for(links[i + 1].row_kernel->geometry, due[i + 1]);
        const int64_t begin = std::max(needed.begin, due[i].end);
        due[i] = needed.size() > 0 ? IndexRange{begin, std::max(begin, needed.end)}
                                   : IndexRange{due[i].end, due[i].end};
        if (!links[i].wraps || row == band.begin) rows[i + 1].first = needed.begin;
      }
      for (size_t i = 0; i <= last; ++i) {
        const RowKernel& row_kernel = *links[i].row_kernel;
        const ImageRows& out = rows[i + 1];
        for (int64_t at = due[i].begin; at < due[i].end;) {
          const int64_t end =
              out.ring == 0 ? due[i].end
                            : std::min(due[i].end, at + out.ring - (at - out.first) % out.ring);
          row_kernel.run({rows[i],
                          out.at(at),
                          image,
                          {at, end},
                          i == last ? channel_blocks : IndexRange{0, row_kernel.channel_blocks},
                          buffers.inputs + links[i].epilogue_inputs_at,
                          buffers.scratch,
                          i == last});
          at = end;
        }
      }
    }
    return true;
  }
};

}  // namespace

ConvChain::ConvChain(Value input, std::unique_ptr<RowKernel> first) : input_(input) {
  append(std::move(first));
}

bool ConvChain::gains_from(const ConvGeometry& next, int64_t weight_bytes,
                           const StepBuilder& builder) const {
  const ConvGeometry& last = kernels_.back()->geometry;
  if (kernels_.size() == max_chain_length || last.output != next.input || last.input[z_axis] != 1 ||
      next.output[z_axis] != 1 || next.window[z_axis] != ops::WindowAxis{} ||
      last.window[z_axis] != ops::WindowAxis{}) {
    return false;
  }
  for (const auto& row_kernel : kernels_) weight_bytes += row_kernel->weight_bytes;
  if (weight_bytes > tuning::chain_max_weight_bytes()) return false;

  // Neighbouring threads both compute the rows that their bands share.
  const int64_t bands = ceil_div(builder.context.threads, next.batch);
  int64_t rows = next.rows_read(ceil_div(next.output[y_axis], bands)) - next.window[y_axis].before;
  double time = 0;
  double recomputed = 0;
  for (auto row_kernel = kernels_.rbegin(); row_kernel != kernels_.rend() && bands > 1;
       ++row_kernel) {
    const ConvGeometry& g = (*row_kernel)->geometry;
    time += (*row_kernel)->nanoseconds;
    recomputed += (*row_kernel)->nanoseconds *
                  (static_cast<double>(rows * bands) / static_cast<double>(g.output[y_axis]) - 1);
    rows = g.rows_read(rows) - g.window[y_axis].before;
  }
  if (recomputed > tuning::chain_max_recomputed_share * time) return false;
  const auto image_bytes = static_cast<int64_t>(output().type().byte_size()) / last.batch;
  return image_bytes * last.batch > tuning::chain_buffer_bytes() &&
         next.output[y_axis] >= tuning::chain_min_band_rows * bands;
}

void ConvChain::lower(const Node& node, StepBuilder& builder) && {
  auto kernel = std::make_unique<ChainKernel>();
  const ConvGeometry& first = kernels_.front()->geometry;
  kernel->input_row_bytes =
      first.input[x_axis] * first.input_channels * static_cast<int64_t>(size_of(input_.dtype()));
  const Value result = output();
  Values inputs{input_};
  Origins origins;
  std::string name;
  double nanoseconds = 0;
  size_t table_bytes = 0;
  size_t weight_bytes = 0;
  std::string weight_format;
  for (auto& row_kernel : kernels_) {
    weight_bytes += row_kernel->weight_bytes;
    if (weight_format.empty()) weight_format = row_kernel->weight_format;
    Epilogue& epilogue = row_kernel->epilogue;
    const ConvGeometry& g = row_kernel->geometry;
    const auto row_bytes = g.output[x_axis] * g.output_channels *
                           static_cast<int64_t>(size_of(epilogue.output.dtype()));
    const size_t epilogue_inputs_at = inputs.size();
    inputs.insert(inputs.end(), epilogue.inputs.begin(), epilogue.inputs.end());
    origins.insert(origins.end(), epilogue.origins.begin(), epilogue.origins.end());
    name += (name.empty() ? "" : " > ") + row_kernel->name + (epilogue.map ? " + map" : "");
    nanoseconds +=
        row_kernel->nanoseconds + epilogue.nanoseconds() * static_cast<double>(g.output_size());
    kernel->buffers_at = std::max<uint64_t>(
        kernel->buffers_at, round_up(static_cast<int64_t>(row_kernel->scratch_size), 64));
    table_bytes += sizeof(ChainLink) + row_kernel->footprint();
    kernel->links.push_back({std::move(row_kernel), epilogue_inputs_at, row_bytes});
  }

  const RowKernel& last = *kernel->links.back().row_kernel;
  const int64_t height = last.geometry.output[y_axis];
  const int64_t row_units = last.geometry.images() * ceil_div(height, last.row_multiple);
  int64_t buffer_bytes = kernel->size_buffers(height);
  if (kernel->links.size() == 1) {
    // Every task reads all of the weights or all of the activations, so the larger of the two is
    // the one that is split.
    const auto activation_bytes =
        static_cast<int64_t>(input_.type().byte_size() + result.type().byte_size());
    const int64_t tasks = builder.task_count(nanoseconds, row_units * last.channel_blocks);
    const bool by_channels =
        last.weight_bytes > activation_bytes ||
        row_units < tuning::min_row_groups_per_thread * builder.context.threads;
    // A split by channels gets one task for each thread, since each task reads all the activations.
    const int64_t threads = std::min<int64_t>(tasks, builder.context.threads);
    kernel->channel_tasks = by_channels && last.channel_blocks >= threads ? threads : 1;
    const int64_t most =
        last.weight_bytes > tuning::max_weight_bytes_for_extra_tasks() ? threads : tasks;
    kernel->row_tasks = kernel->channel_tasks > 1 ? 1 : std::min(most, row_units);
  } else {
    kernel->row_tasks =
        std::min<int64_t>(builder.task_count(nanoseconds, row_units), builder.context.threads);
    const int64_t unit = std::max<int64_t>(last.row_multiple, 2);
    // Shrinks the strip until the buffers fit their budget.
    int64_t units = ceil_div(height, unit);
    while (units > 1 && buffer_bytes > tuning::chain_buffer_bytes()) {
      units = units * 3 / 4;
      buffer_bytes = kernel->size_buffers(units * unit);
    }
  }
  kernel->is_long = nanoseconds > tuning::check_interval_ns;
  const int64_t tasks = kernel->row_tasks * kernel->channel_tasks;
  const uint64_t scratch_size = kernel->buffers_at + buffer_bytes;
  const bool streams_weights = kernel->channel_tasks > 1;
  Step& step = builder.add_step(node, name, std::move(kernel), tasks, scratch_size);
  step.inputs = std::move(inputs);
  step.outputs = {result};
  step.origins = std::move(origins);
  step.table_bytes = table_bytes;
  step.weight_bytes = weight_bytes;
  if (streams_weights) step.streamed_weights = last.panels;
  step.weight_format = std::move(weight_format);
  if (step.weight_format.empty() && weight_bytes > 0) step.weight_format = name_of(input_.dtype());
}

}  // namespace falconet::cpu
