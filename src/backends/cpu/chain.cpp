#include "backends/cpu/chain.hpp"

#include <algorithm>

namespace falconet::cpu {
namespace {

constexpr size_t max_layers = 16;
constexpr size_t x = Geometry::x;
constexpr size_t y = Geometry::y;
constexpr size_t z = Geometry::z;

struct Link {
  std::unique_ptr<Layer> layer;
  /// Where its epilogue's inputs start among the step's.
  size_t extras_at = 0;
  int64_t row_bytes = 0;
  /// Unless it is the last, it writes to this many rows of scratch memory.
  int64_t window_rows = 0;
  size_t window_at = 0;
  bool wraps = false;
};

/// The input rows, within the image, that some output rows read.
Span rows_read(const Geometry& g, Span rows) {
  const int64_t first = rows.begin * g.window[y].stride - g.window[y].before;
  const int64_t begin = std::clamp<int64_t>(first, 0, g.input[y]);
  return {begin, rows.size() <= 0
                     ? begin
                     : std::clamp(first + g.rows_read(rows.size()), begin, g.input[y])};
}

class ChainKernel final : public Kernel {
 public:
  std::vector<Link> links;
  int64_t input_row_bytes = 0;
  /// The last layer's rows in one strip.
  int64_t strip = 0;
  int64_t row_tasks = 1;
  int64_t part_tasks = 1;
  /// Whether it takes long enough to check for cancellation between strips.
  bool is_long = false;

  void run(const Buffers& buffers, int64_t task) const override {
    const Layer& last = *links.back().layer;
    const int64_t height = last.geometry.output[y];
    const int64_t units = ceil_div(height, last.row_multiple);
    const Span mine = share_of(last.geometry.images() * units, task % row_tasks, row_tasks);
    const Span parts = share_of(last.parts, task / row_tasks, part_tasks);
    for (int64_t image = mine.begin / units; image * units < mine.end; ++image) {
      const int64_t begin = std::max<int64_t>(mine.begin - image * units, 0) * last.row_multiple;
      const int64_t end = std::min((mine.end - image * units) * last.row_multiple, height);
      if (!run_band(buffers, image, {begin, end}, parts)) return;
    }
  }

  /// Sizes the windows for strips of this many rows, and returns the bytes that they take.
  int64_t plan_windows(int64_t rows) {
    strip = rows;
    int64_t bytes = 0;
    for (size_t i = links.size() - 1; i-- > 0;) {
      const Geometry& reader = links[i + 1].layer->geometry;
      rows = std::min(reader.rows_read(rows), reader.input[y]);
      links[i].window_rows = rows;
      links[i].window_at = bytes;
      links[i].wraps = reader.window[y].reach() > reader.window[y].stride;
      bytes += round_up(rows * links[i].row_bytes, 64);
    }
    return bytes;
  }

  size_t windows_at = 0;

 private:
  /// False if the call is cancelled.
  bool run_band(const Buffers& buffers, int64_t image, Span band, Span parts) const {
    const size_t last = links.size() - 1;
    const Geometry& first = links.front().layer->geometry;
    const int64_t volume = first.input[z] * first.input[y] * input_row_bytes;
    // Layer i reads rows[i] and writes rows[i + 1].
    std::array<Rows, max_layers + 1> rows;
    rows[0] = {const_cast<std::byte*>(buffers.inputs[0]) + image / first.output[z] * volume,
               input_row_bytes};
    for (size_t i = 0; i < last; ++i) {
      const Link& link = links[i];
      rows[i + 1] = {buffers.scratch + windows_at + link.window_at, link.row_bytes, 0,
                     link.wraps ? link.window_rows : 0};
    }
    const int64_t image_bytes = links[last].layer->geometry.output[y] * links[last].row_bytes;
    rows[last + 1] = {buffers.outputs[0] + image * image_bytes, links[last].row_bytes};

    std::array<Span, max_layers> due{};
    for (int64_t row = band.begin; row < band.end; row += strip) {
      if (is_long && should_stop()) return false;
      due[last] = {row, std::min(row + strip, band.end)};
      for (size_t i = last; i-- > 0;) {
        // Rows that the strip before computed are still in the ring.
        const Span needed = rows_read(links[i + 1].layer->geometry, due[i + 1]);
        const int64_t begin = std::max(needed.begin, due[i].end);
        due[i] = needed.size() > 0 ? Span{begin, std::max(begin, needed.end)}
                                   : Span{due[i].end, due[i].end};
        if (!links[i].wraps || row == band.begin) rows[i + 1].first = needed.begin;
      }
      for (size_t i = 0; i <= last; ++i) {
        const Layer& layer = *links[i].layer;
        const Rows& out = rows[i + 1];
        for (int64_t at = due[i].begin; at < due[i].end;) {
          const int64_t end =
              out.ring == 0 ? due[i].end
                            : std::min(due[i].end, at + out.ring - (at - out.first) % out.ring);
          layer.run({rows[i],
                     out.at(at),
                     image,
                     {at, end},
                     i == last ? parts : Span{0, layer.parts},
                     buffers.inputs + links[i].extras_at,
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

Chain::Chain(Value input, std::unique_ptr<Layer> first) : input_(input) {
  append(std::move(first));
}

bool Chain::gains_from(const Geometry& next, int64_t weight_bytes, const Lowering& lowering) const {
  const Geometry& last = layers_.back()->geometry;
  if (layers_.size() == max_layers || last.output != next.input || last.input[z] != 1 ||
      next.output[z] != 1 || next.window[z] != ops::WindowAxis{} ||
      last.window[z] != ops::WindowAxis{}) {
    return false;
  }
  // Every strip reads all the weights again, so they have to stay in the cache as well.
  for (const auto& layer : layers_) weight_bytes += layer->weight_bytes;
  if (weight_bytes > cache_bytes() / 3) return false;

  // Neighbouring threads both compute the rows that their bands share.
  const int64_t bands = ceil_div(lowering.context.threads, next.batch);
  int64_t rows = next.rows_read(ceil_div(next.output[y], bands)) - next.window[y].before;
  double time = 0;
  double repeated = 0;
  for (auto layer = layers_.rbegin(); layer != layers_.rend() && bands > 1; ++layer) {
    const Geometry& g = (*layer)->geometry;
    time += (*layer)->nanoseconds;
    repeated += (*layer)->nanoseconds *
                (static_cast<double>(rows * bands) / static_cast<double>(g.output[y]) - 1);
    rows = g.rows_read(rows) - g.window[y].before;
  }
  if (repeated > 0.12 * time) return false;
  const auto image_bytes = static_cast<int64_t>(output().type().byte_size()) / last.batch;
  return image_bytes * last.batch > cache_bytes() / 5 && next.output[y] >= 8 * bands;
}

void Chain::lower(const Node& node, Lowering& lowering) && {
  auto kernel = std::make_unique<ChainKernel>();
  const Geometry& first = layers_.front()->geometry;
  kernel->input_row_bytes =
      first.input[x] * first.input_channels * static_cast<int64_t>(size_of(input_.dtype()));
  const Value result = output();
  Values inputs{input_};
  Origins origins;
  std::string name;
  double nanoseconds = 0;
  size_t table_bytes = 0;
  for (auto& layer : layers_) {
    Epilogue& epilogue = layer->epilogue;
    const Geometry& g = layer->geometry;
    const auto row_bytes =
        g.output[x] * g.output_channels * static_cast<int64_t>(size_of(epilogue.output.dtype()));
    const size_t extras_at = inputs.size();
    inputs.insert(inputs.end(), epilogue.inputs.begin(), epilogue.inputs.end());
    origins.insert(origins.end(), epilogue.origins.begin(), epilogue.origins.end());
    name += (name.empty() ? "" : " > ") + layer->name + (epilogue.rest ? " + map" : "");
    nanoseconds +=
        layer->nanoseconds + epilogue.nanoseconds() * static_cast<double>(g.output_size());
    kernel->windows_at = std::max<size_t>(kernel->windows_at,
                                          round_up(static_cast<int64_t>(layer->scratch_size), 64));
    table_bytes += sizeof(Link) + layer->footprint();
    kernel->links.push_back({std::move(layer), extras_at, row_bytes});
  }

  const Layer& last = *kernel->links.back().layer;
  const int64_t height = last.geometry.output[y];
  const int64_t row_units = last.geometry.images() * ceil_div(height, last.row_multiple);
  int64_t window_bytes = kernel->plan_windows(height);
  if (kernel->links.size() == 1) {
    // Whichever of the weights and the activations is larger is split, and the other read by all.
    const auto activation_bytes =
        static_cast<int64_t>(input_.type().byte_size() + result.type().byte_size());
    const int64_t tasks = lowering.task_count(nanoseconds, row_units * last.parts);
    const bool by_parts =
        last.weight_bytes > activation_bytes || row_units < 4 * lowering.context.threads;
    // More tasks than threads would each read all of the other again.
    const int64_t threads = std::min<int64_t>(tasks, lowering.context.threads);
    kernel->part_tasks = by_parts && last.parts >= threads ? threads : 1;
    const int64_t most = last.weight_bytes > cache_bytes() / 3 ? threads : tasks;
    kernel->row_tasks = kernel->part_tasks > 1 ? 1 : std::min(most, row_units);
  } else {
    kernel->row_tasks =
        std::min<int64_t>(lowering.task_count(nanoseconds, row_units), lowering.context.threads);
    const int64_t unit = std::max<int64_t>(last.row_multiple, 2);
    int64_t units = ceil_div(height, unit);
    while (units > 1 && window_bytes > cache_bytes() / 5) {
      units = units * 3 / 4;
      window_bytes = kernel->plan_windows(units * unit);
    }
  }
  kernel->is_long = nanoseconds > check_interval;
  const int64_t tasks = kernel->row_tasks * kernel->part_tasks;
  const size_t scratch_size = kernel->windows_at + window_bytes;
  Step& step = lowering.add_step(node, name, std::move(kernel), tasks, scratch_size);
  step.inputs = std::move(inputs);
  step.outputs = {result};
  step.origins = std::move(origins);
  step.table_bytes = table_bytes;
}

}  // namespace falconet::cpu
