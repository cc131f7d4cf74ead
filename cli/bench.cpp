#include <algorithm>
#include <chrono>
#include <fstream>
#include <random>

#include "bench_report.hpp"
#include "commands.hpp"
#include "elements.hpp"
#include "inputs.hpp"
#include "message.hpp"

namespace falconet::cli {
namespace {

using Clock = std::chrono::steady_clock;

/// Bounds for --seconds: enough for a median, and too few for their times to show in peak memory.
constexpr size_t fewest_runs = 5;
constexpr size_t most_runs = 100'000;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// Floats lie in [0, 1), and pixels and quantised numbers anywhere. Other integers are 1, which is
/// a valid index, length, mask and divisor.
Tensor random_input(const Port& port, std::minstd_rand& generator) {
  Tensor tensor(port.info.dtype, smallest_shape(port));
  if (has_open_dimensions(port)) {
    notice(concat("input '", port.info.name, "' is taken as ", describe(tensor.shape()),
                  "; --shape sets its open dimensions"));
  }
  const DType dtype = tensor.dtype();
  if (port.info.quantisation || dtype == DType::int8 || dtype == DType::uint8) {
    std::generate_n(static_cast<uint8_t*>(tensor.data()), tensor.byte_size(),
                    [&] { return generator() >> 8; });
    return tensor;
  }
  std::vector<float> values(tensor.size(), 1);
  std::uniform_real_distribution<float> unit;
  if (is_floating(dtype)) std::ranges::generate(values, [&] { return unit(generator); });
  assign(tensor, values, std::nullopt);
  return tensor;
}

/// The milliseconds of each run, in rising order.
std::vector<float> time_runs(Session& session, std::span<const Tensor> inputs,
                             std::span<Tensor> outputs, const Options& options) {
  const size_t most = options.runs > 0 ? options.runs : most_runs;
  const size_t fewest = options.runs > 0 ? options.runs : fewest_runs;
  std::vector<float> times;
  times.reserve(most);
  const Clock::time_point begin = Clock::now();
  while (times.size() < fewest ||
         (times.size() < most && milliseconds_since(begin) < options.seconds * 1000)) {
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

/// Unlike getrusage's figure, this one leaves out the process that started the command.
size_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  size_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kibibytes;
  }
  return kibibytes * 1024;
}

}  // namespace

void bench(const Options& options) {
  BenchReport report{.model = options.model, .backend = options.backend};
  Clock::time_point start = Clock::now();
  const Model model = open_model(options);
  Session session = open_session(model, options);
  report.load_ms = milliseconds_since(start);
  report.threads = session.threads();

  const Ports ports(model, options);
  std::vector<Tensor> inputs = read_inputs(ports, options);
  std::minstd_rand generator;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!inputs[i]) inputs[i] = random_input(ports[i], generator);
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
  report.peak_memory_bytes = peak_resident_bytes();
  print(options.json ? to_json(report) : to_table(report));
}

}  // namespace falconet::cli
