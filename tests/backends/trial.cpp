#include "backends/trial.hpp"

#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "backends/cpu/cpu.hpp"
#include "backends/gpu/drivers.hpp"
#include "backends/gpu/gpu.hpp"
#include "ops/linear/contraction.hpp"
#include "support/execution.hpp"

namespace falconet::testing {
namespace {

int setting(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoi(value) : otherwise;
}

/// The GPU that takes the place of the cpu backend, if any.
const char* const gpu_name = std::getenv("FALCONET_TEST_GPU");

struct Candidate {
  std::string name;
  std::unique_ptr<Backend> backend;
  std::vector<Execution> executions;
};

/// What Vulkan and OpenCL 1.2 promise of every device. The grid is narrower still than Vulkan's
/// 65,535 groups, so that small graphs need its second axis.
gpu::driver::Limits least_limits(const gpu::Device& device) {
  if (device.language == gpu::Language::glsl) return {128 << 20, 16 << 10, 4, 128, 64};
  return {128 << 20, 32 << 10, 24, 1, INT32_MAX};
}

/// It takes a random tiling for each dispatch, as tuning could choose any.
std::unique_ptr<Backend> gpu_under_test(int seed) {
  static const auto& device = *new std::shared_ptr(gpu::open_device(gpu_name));
  gpu::Settings settings;
  if (setting("FALCONET_TEST_LEAST_LIMITS", 0) != 0) settings.limits = least_limits(*device);
  settings.choose = [seed](const gpu::Dispatch&, Digest shape, std::span<const gpu::Variant> all) {
    return std::bit_cast<std::array<uint64_t, 2>>(shape.mix(seed))[0] % all.size();
  };
  return make_gpu_backend(device, std::move(settings));
}

std::vector<Candidate> candidates(int seed, const Backend& reference) {
  std::vector<Candidate> list;
  if (gpu_name != nullptr) {
    list.push_back({gpu_name, gpu_under_test(seed), {{1, false, seed % 2 == 0, &reference}}});
    return list;
  }
  for (const cpu::Target& target : targets_under_test()) {
    list.push_back({text("cpu {}", target.name()),
                    make_cpu_backend(target),
                    {{1, seed % 3 == 2, seed % 2 == 0}, {3, seed % 3 == 1, seed % 2 == 1}}});
  }
  return list;
}

int64_t work_of(const Graph& graph) {
  int64_t work = 0;
  for (const Node& node : graph.nodes()) {
    work += ops::multiply_adds(node) / 4 + node.outputs[0].size() +
            (node.inputs.empty() ? 0 : node.inputs[0].size().hint());
  }
  return work;
}

double largest_finite(const Bytes& tensor, const Type& type) {
  double largest = 0;
  for (int64_t i = 0, size = type.size(); i < size; ++i) {
    const double magnitude = std::abs(load_real(tensor.data(), type.dtype, i));
    if (std::isfinite(magnitude) && magnitude > largest) largest = magnitude;
  }
  return largest;
}

/// Describes the first element that is wrong, or is empty.
std::string difference(const Type& type, const Bytes& expected, const Bytes& actual,
                       const Tolerance& tolerance) {
  const std::byte* wanted = expected.data();
  const std::byte* found = actual.data();
  if (std::memcmp(wanted, found, expected.size()) == 0) return {};
  const double floor = tolerance.absolute + tolerance.of_largest * largest_finite(expected, type);
  for (int64_t i = 0, size = type.size(); i < size; ++i) {
    const double a = load_real(wanted, type.dtype, i);
    const double b = load_real(found, type.dtype, i);
    const bool agrees =
        !is_float(type.dtype)
            ? load_integer(wanted, type.dtype, i) == load_integer(found, type.dtype, i)
        : std::isfinite(a) ? std::abs(a - b) <= floor + tolerance.relative * std::abs(a)
                           : a == b || (std::isnan(a) && std::isnan(b));
    if (!agrees) return text("element {} of {} is {}, but should be {}", i, type, b, a);
  }
  return {};
}

}  // namespace

Trial::Trial(uint64_t seed) : Dice(seed), graph(evaluate) {}

Value Trial::input(const Type& type, Bytes contents) {
  inputs.push_back(std::move(contents));
  return graph.input(type);
}

Value Trial::input(const Type& type, double low, double high) {
  return input(type, tensor(type, low, high));
}

Value Trial::input_with_corner_cases(const Type& type, double share) {
  const Bytes contents = is_float(type.dtype) ? tensor(type, -6, 6) : tensor(type);
  add_corner_cases(contents, type, share);
  return input(type, contents);
}

Value Trial::constant(const Type& type, Bytes contents) {
  return graph.constant(type, Constant::stored(std::move(contents)));
}

ElementType Trial::quantised(DType dtype, double range) {
  const int64_t lowest = lowest_of(dtype);
  const int64_t levels = highest_of(dtype) - lowest + 1;
  // A scale that is a power of two makes ties, where ways of rounding differ.
  const double scale = range / static_cast<double>(levels) * (chance(0.25) ? 1 : real(0.5, 2));
  const int64_t zero_point = chance(0.2)       ? lowest
                             : is_8_bit(dtype) ? lowest + between(0, levels - 1)
                                               : lowest + levels / 2;
  return {dtype, per_tensor(static_cast<float>(scale), static_cast<int32_t>(zero_point))};
}

ops::SymWindowAxis Trial::window_axis(int64_t extent, int64_t most) {
  ops::SymWindowAxis axis{
      .size = between(1, most), .stride = pick({1, 1, 2, 2, 3}), .dilation = pick({1, 1, 1, 2, 3})};
  if (chance(0.4)) {
    axis.pad_same(extent);
  } else if (chance(0.6)) {
    axis.before = between(0, axis.reach());
    axis.after = between(0, axis.reach());
  }
  axis.after = std::max(axis.after, axis.reach() - extent - axis.before);
  return axis;
}

void hold_against_reference(const Tolerance& tolerance,
                            const std::function<Values(Trial&)>& build) {
  const auto reference = make_backend("reference");
  const int first = setting("FALCONET_TEST_FIRST_SEED", 0);
  int left = setting("FALCONET_TEST_SEEDS", 12);
  constexpr int most_passed_over = 40;
  for (int seed = first, passed_over = 0; left > 0; ++seed) {
    // Tests draw their first choices alike, so each gets a series of its own.
    const std::string name = ::testing::UnitTest::GetInstance()->current_test_info()->name();
    uint64_t series = seed;
    for (const char letter : name) series = series * 131 + letter;
    Trial trial(series);
    trial.graph.outputs = build(trial);
    if (work_of(trial.graph) > setting("FALCONET_TEST_MOST_WORK", INT32_MAX)) {
      if (++passed_over == most_passed_over) GTEST_SKIP() << "Its graphs are too large.";
      continue;
    }
    --left;
    SCOPED_TRACE(text("seed {}\n{}", seed, to_text(trial.graph)));
    const Outcome expected = execute(trial.graph, *reference, trial.inputs);
    for (const auto& [backend_name, backend, executions] : candidates(seed, *reference)) {
      for (const Execution& execution : executions) {
        const Outcome actual = execute(trial.graph, *backend, trial.inputs, execution);
        for (size_t i = 0; i < actual.outputs.size(); ++i) {
          const Type& type = trial.graph.outputs[i].type();
          ASSERT_EQ(difference(type, expected.outputs[i], actual.outputs[i], tolerance), "")
              << "output " << i << " on " << backend_name << ":\n"
              << actual.steps;
        }
      }
    }
  }
}

}  // namespace falconet::testing
