// Where a model's time goes, step by step. For those who tune kernels and passes.

#include <algorithm>
#include <cstdio>
#include <sstream>

#include "runtime/ports.hpp"
#include "runtime/session.hpp"

namespace falconet {
namespace {

constexpr const char* usage = R"(usage: step_times MODEL [THREADS] [INPUT...]

Each INPUT is SHAPE, SHAPE=VALUE or =VALUE, in the model's order. Without a shape, open dimensions
are 1. Without a value, floats and quantised tensors are random, and other integers are 0.

  step_times mobilenet.tflite
  step_times silero_vad.onnx 1 1x576 2x1x128 =16000
)";

using Clock = std::chrono::steady_clock;

double microseconds(Clock::duration time) {
  return std::chrono::duration<double, std::micro>(time).count();
}

template <class Action>
double microseconds_of(const Action& action) {
  const auto start = Clock::now();
  action();
  return microseconds(Clock::now() - start);
}

template <class... Args>
void print(fmt::string_view pattern, const Args&... arguments) {
  std::puts(text(pattern, arguments...).c_str());
}

Tensor make_input(const TensorInfo& info, const std::string& argument) {
  const size_t equals = argument.find('=');
  Shape shape;
  std::istringstream extents(argument.substr(0, equals));
  for (std::string extent; std::getline(extents, extent, 'x');) shape.push_back(std::stoll(extent));
  Tensor tensor(info.dtype, shape.empty() && info.shape ? default_shape(info) : shape);
  const double span = is_float(info.dtype) ? 1 : info.quantisation ? 100 : 0;
  std::uint32_t seed = 1;
  for (int64_t i = 0; i < static_cast<int64_t>(tensor.size()); ++i) {
    seed = seed * 1664525 + 1013904223;
    store_real(tensor.data(), info.dtype, i,
               equals != std::string::npos ? std::stod(argument.substr(equals + 1))
                                           : span * seed / UINT32_MAX);
  }
  return tensor;
}

struct Times {
  std::vector<double> samples;

  double least() const { return std::ranges::min(samples); }
  double median() {
    std::ranges::sort(samples);
    return samples[samples.size() / 2];
  }
};

/// Runs for about a second, and gives each run's time.
template <class Action>
Times repeat(const Action& action) {
  Times times;
  for (double total = 0;
       times.samples.size() < 5 || (total < 1e6 && times.samples.size() < 2000);) {
    total += times.samples.emplace_back(microseconds_of(action));
  }
  return times;
}

struct Row {
  StepInfo step;
  /// A step in a loop has one sample for each call.
  Times times;
};

void print_steps(std::vector<Row>& rows, size_t runs) {
  print("{:>9} {:>9} {:>5}  {:<34} {:<26} {:>11} {:>7}  {}", "min us", "median", "calls", "kernel",
        "output", "mul-adds", "GFLOP/s", "layer");
  std::map<std::string, std::pair<double, size_t>> by_kernel;
  double total = 0;
  for (auto& [step, times] : rows) {
    const size_t calls = std::max<size_t>(1, times.samples.size() / runs);
    const double flops = 2e-3 * static_cast<double>(step.multiply_adds) / times.least();
    std::string_view layer = step.origins.empty() ? "" : step.origins.front();
    layer.remove_prefix(layer.size() - std::min<size_t>(layer.size(), 50));  // Names differ last.
    print("{:9.2f} {:9.2f} {:5}  {:<34} {:<26} {:11} {:7.1f}  {}", times.least(), times.median(),
          calls, step.name, text("{}{}", step.type.dtype, step.type.shape), step.multiply_adds,
          flops, layer);
    const double time = times.least() * static_cast<double>(calls);
    by_kernel[step.name].first += time;
    by_kernel[step.name].second += calls;
    total += time;
  }
  print("\n{:>9} {:>9} {:>5}  {}", "min us", "share", "calls", "kernel");
  for (const auto& [name, sum] : by_kernel) {
    print("{:9.2f} {:8.1f}% {:5}  {}", sum.first, 100 * sum.first / total, sum.second, name);
  }
  print("\n{} steps, whose minima add up to {:.1f} us", rows.size(), total);
}

void report(const std::vector<std::string>& arguments) {
  std::optional<Model> model;
  const double load = microseconds_of([&] { model.emplace(arguments[0]); });
  const SessionOptions options{.threads = arguments.size() > 1 ? std::stoi(arguments[1]) : 1};
  std::vector<Tensor> inputs;
  for (const TensorInfo& info : model->inputs()) {
    const size_t position = 2 + inputs.size();
    inputs.push_back(make_input(info, position < arguments.size() ? arguments[position] : ""));
  }

  std::optional<Session> session;
  std::vector<Tensor> outputs;
  const double first =
      microseconds_of([&] { outputs = session.emplace(*model, options).run(inputs); });
  Times whole = repeat([&] { session->run(inputs, outputs); });

  std::vector<Row> rows;
  std::map<const StepInfo*, size_t> row_of;
  Workspace& workspace = session->impl().executor.workspace;
  workspace.observer = [&](const StepInfo& step, std::chrono::nanoseconds time) {
    const auto [entry, is_new] = row_of.try_emplace(&step, rows.size());
    if (is_new) rows.push_back({step});
    rows[entry->second].times.samples.push_back(microseconds(time));
  };
  const size_t runs = repeat([&] { session->run(inputs, outputs); }).samples.size();
  print_steps(rows, runs);

  // The first session keeps the packed weights, so another one pays only for its plans.
  Times misses;
  for (int i = 0; i < 5; ++i) {
    std::optional<Session> other;
    double running = 0;
    const double time = microseconds_of([&] {
      other.emplace(*model, options).impl().executor.workspace.observer =
          [&](const StepInfo&, std::chrono::nanoseconds step) { running += microseconds(step); };
      other->run(inputs, outputs);
    });
    misses.samples.push_back(time - running);
  }
  print("run: min {:.1f} us, median {:.1f} us", whole.least(), whole.median());
  print("load {:.2f} ms, session and first run {:.2f} ms, plan miss {:.2f} ms", load / 1e3,
        first / 1e3, misses.least() / 1e3);
  print("arena {} KiB, {} plans", workspace.arena.size() >> 10,
        session->impl().executor.plans.size());
}

}  // namespace
}  // namespace falconet

int main(int argc, char** argv) {
  if (argc < 2 || argv[1][0] == '-') {
    std::fputs(falconet::usage, stderr);
    return 2;
  }
  try {
    falconet::report({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "step_times: %s\n", error.what());
    return 1;
  }
}
