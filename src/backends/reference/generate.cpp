// Iota and Random.

#include "ops/movement/generate.hpp"
#include "ir/shape_tensor.hpp"

#include <atomic>
#include <chrono>
#include <cmath>
#include <numbers>

#include "backends/reference/kernels.hpp"

namespace falconet::reference {
namespace {

constexpr uint64_t golden_ratio = 0x9E3779B97F4A7C15;

/// SplitMix64's finaliser. Random numbers are this function of a counter, so a run can reserve all
/// of its numbers with one atomic addition.
uint64_t scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

float uniform(uint64_t bits) { return static_cast<float>(bits >> 40) * 0x1p-24F; }

/// A standard normal number, by the Box-Muller transform of the high and low 32 bits.
float normal(uint64_t bits) {
  const double radius = std::sqrt(-2 * std::log(static_cast<double>((bits >> 32) + 1) * 0x1p-32));
  const double turn = static_cast<uint32_t>(bits) * 0x1p-32;
  return static_cast<float>(radius * std::cos(2 * std::numbers::pi * turn));
}

}  // namespace

PreparedKernel iota(const Node& node) {
  return {[op = *node.as<ops::Iota>()](const Buffers& buffers) {
    Pacer().for_each(op.count,
                     [&](int64_t i) { store_integer(buffers.outputs[0], op.dtype, i, i); });
  }};
}

/// Most ShapeTensors are evaluated while planning. This runs those that a rewrite adds later.
PreparedKernel shape_tensor(const Node& node) {
  const auto& op = *node.as<ShapeTensor>();
  return {[elements = elements_of(op.type, op.words)](const Buffers& buffers) {
    std::copy_n(elements.data(), elements.size(), buffers.outputs[0]);
  }};
}

PreparedKernel random(const Node& node) {
  const auto& op = *node.as<ops::Random>();
  const uint64_t seed =
      op.seed.value_or(std::chrono::system_clock::now().time_since_epoch().count());
  // Sessions on several threads may share the plan.
  const auto counter = std::make_shared<std::atomic<uint64_t>>(scramble(seed));
  return {[counter, draw = op.normal ? normal : uniform,
           size = int64_t{node.outputs[0].size()}](const Buffers& buffers) {
    const uint64_t start = counter->fetch_add(size * golden_ratio);
    Pacer().for_each(size, [&](int64_t i) {
      buffers.output<float>()[i] = draw(scramble(start + (i + 1) * golden_ratio));
    });
  }};
}

}  // namespace falconet::reference
