// `falconet bench`: times runs of a model, on one set of shapes or on shapes that keep changing.

#include <algorithm>
#include <chrono>
#include <numeric>

#include "bench_report.hpp"
#include "commands.hpp"
#include "inputs.hpp"
#include "message.hpp"
#include "platform/memory.hpp"
#include "random_inputs.hpp"
#include "shape_sweep.hpp"

namespace falconet::cli {
namespace {

using Clock = std::chrono::steady_clock;

/// Bounds on the number of runs under --seconds: enough for a median, but not so many that storing
/// their times would show in the peak memory.
constexpr size_t min_runs = 5;
constexpr size_t max_runs = 100'000;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// The inputs of each run in turn. Without a range they never change.
class BenchInputs {
 public:
  BenchInputs(const InputPorts& ports, const Options& options) : ports_(ports) {
    if (!ports.has_ranges()) {
      tensors_ = given_or_random_inputs(ports, options);
      return;
    }
    tensors_ = read_inputs(ports, options);
    sweep_.emplace(ports, tensors_);
    for (size_t i = 0; i < ports.size(); ++i) {
      if (!tensors_[i]) generate(i);
      if (sweep_->varies(i)) varying_.push_back(i);
    }
  }

  const std::vector<Tensor>& tensors() const { return tensors_; }
  size_t shape_count() const { return sweep_ ? sweep_->size() : 1; }

  void advance() {
    ++run_;
    for (const size_t port : varying_) generate(port);
  }

  std::vector<BenchInput> descriptions() const {
    std::vector<BenchInput> inputs;
    for (size_t i = 0; i < ports_.size(); ++i) {
      inputs.push_back({ports_[i].info.name, tensors_[i].shape()});
    }
    for (const size_t port : varying_) inputs[port].ranges = sweep_->extents(port);
    return inputs;
  }

  /// Names the shape of this run, for an error. Empty unless shapes change.
  std::string current_shape() const {
    if (varying_.empty()) return "";
    const size_t port = varying_.front();
    return concat("with input '", ports_[port].info.name, "' at ", describe(tensors_[port].shape()),
                  ": ");
  }

 private:
  void generate(size_t port) {
    tensors_[port] = random_tensor(ports_[port].info, sweep_->shape(port, run_), generator_);
  }

  const InputPorts& ports_;
  std::optional<ShapeSweep> sweep_;
  std::vector<size_t> varying_;
  std::vector<Tensor> tensors_;
  std::minstd_rand generator_;
  size_t run_ = 0;
};

/// Returns the run's time in milliseconds.
double time_run(Session& session, const BenchInputs& inputs, std::span<Tensor> outputs) {
  const Clock::time_point start = Clock::now();
  try {
    session.run(inputs.tensors(), outputs);
  } catch (const Error& error) {
    fail(inputs.current_shape(), error.what());
  }
  return milliseconds_since(start);
}

/// Returns the time of each run after the first, in order. Making the inputs isn't timed.
std::vector<float> time_runs(Session& session, BenchInputs& inputs, std::span<Tensor> outputs,
                             const Options& options) {
  const size_t run_limit = options.runs > 0 ? options.runs : max_runs;
  const size_t required_runs = options.runs > 0 ? options.runs : min_runs;
  std::vector<float> times;
  times.reserve(run_limit);
  const Clock::time_point begin = Clock::now();
  while (times.size() < required_runs ||
         (times.size() < run_limit && milliseconds_since(begin) < options.seconds * 1000)) {
    inputs.advance();
    times.push_back(static_cast<float>(time_run(session, inputs, outputs)));
  }
  return times;
}

/// Sorts `times` in place.
RunTimes summarise(std::span<float> times) {
  if (times.empty()) return {};
  std::ranges::sort(times);
  const auto percentile = [&](size_t percent) {
    return times[(times.size() * percent + 99) / 100 - 1];
  };
  return {.runs = times.size(),
          .median_ms = percentile(50),
          .mean_ms =
              std::accumulate(times.begin(), times.end(), 0.0) / static_cast<double>(times.size()),
          .p99_ms = percentile(99),
          .max_ms = times.back()};
}

}  // namespace

void bench(const Options& options) {
  BenchReport report{.model = options.model, .backend = options.backend};
  const Clock::time_point start = Clock::now();
  const Model model = open_model(options);
  Session session = open_session(model, options);
  report.load_ms = milliseconds_since(start);
  report.threads = session.threads();

  const InputPorts ports(model, options, InputPorts::Ranges::allowed);
  BenchInputs inputs(ports, options);
  report.inputs = inputs.descriptions();
  report.shapes = inputs.shape_count();

  std::vector<Tensor> outputs(session.outputs().size());
  report.first_run_ms = time_run(session, inputs, outputs);
  report.first_run_planning_ms = session.planning().seconds * 1e3;

  std::vector<float> times = time_runs(session, inputs, outputs, options);
  if (report.shapes > 1) {
    // The first run has used one of the shapes.
    const size_t new_runs = std::min(times.size(), report.shapes - 1);
    report.new_shapes = summarise(std::span(times).first(new_runs));
    report.repeated_shapes = summarise(std::span(times).subspan(new_runs));
  }
  report.all = summarise(times);
  report.planning = session.planning();
  report.peak_memory_bytes = platform::peak_resident_bytes();
  options.json ? print_json(to_json(report)) : print_lines(to_table(report));
}

}  // namespace falconet::cli
