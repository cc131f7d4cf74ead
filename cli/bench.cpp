// `falconet bench`: times repeated runs of a model.

#include <algorithm>
#include <chrono>

#include "bench_report.hpp"
#include "commands.hpp"
#include "message.hpp"
#include "platform/memory.hpp"
#include "random_inputs.hpp"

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

/// Returns the time of each run in milliseconds, sorted in ascending order.
std::vector<float> time_runs(Session& session, std::span<const Tensor> inputs,
                             std::span<Tensor> outputs, const Options& options) {
  const size_t run_limit = options.runs > 0 ? options.runs : max_runs;
  const size_t required_runs = options.runs > 0 ? options.runs : min_runs;
  std::vector<float> times;
  times.reserve(run_limit);
  const Clock::time_point begin = Clock::now();
  while (times.size() < required_runs ||
         (times.size() < run_limit && milliseconds_since(begin) < options.seconds * 1000)) {
    const Clock::time_point start = Clock::now();
    session.run(inputs, outputs);
    times.push_back(static_cast<float>(milliseconds_since(start)));
  }
  std::ranges::sort(times);
  return times;
}

double percentile(const std::vector<float>& sorted, size_t percent) {
  return sorted[(sorted.size() * percent + 99) / 100 - 1];
}

}  // namespace

void bench(const Options& options) {
  BenchReport report{.model = options.model, .backend = options.backend};
  Clock::time_point start = Clock::now();
  const Model model = open_model(options);
  Session session = open_session(model, options);
  report.load_ms = milliseconds_since(start);
  report.threads = session.threads();

  const InputPorts ports(model, options);
  const std::vector<Tensor> inputs = given_or_random_inputs(ports, options);
  for (size_t i = 0; i < ports.size(); ++i) {
    report.inputs.emplace_back(ports[i].info.name, inputs[i].shape());
  }

  start = Clock::now();
  std::vector<Tensor> outputs = session.run(inputs);
  report.first_run_ms = milliseconds_since(start);

  const std::vector<float> times = time_runs(session, inputs, outputs, options);
  report.runs = times.size();
  report.median_ms = percentile(times, 50);
  report.p99_ms = percentile(times, 99);
  report.max_ms = times.back();
  report.peak_memory_bytes = platform::peak_resident_bytes();
  options.json ? print_json(to_json(report)) : print_lines(to_table(report));
}

}  // namespace falconet::cli
