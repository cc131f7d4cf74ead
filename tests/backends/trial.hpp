#pragma once

// The seeded suite that holds every backend, under each instruction set, against `reference`.
//
// FALCONET_TEST_SEEDS sets how many random graphs each test tries, and FALCONET_TEST_FIRST_SEED
// where it starts. A failure prints its seed, graph and steps.
//
// FALCONET_TEST_GPU names a GPU to test in place of `cpu`, and FALCONET_TEST_LEAST_LIMITS=1 holds
// it to the least limits that its API allows. FALCONET_TEST_MOST_WORK passes over larger graphs.

#include <gtest/gtest.h>

#include <functional>

#include "backends/cpu/target.hpp"
#include "ir/graph.hpp"
#include "ops/linear/window.hpp"
#include "support/dice.hpp"

namespace falconet::testing {

/// How far a float may be from reference's. Integers must be identical, and so must NaN and the
/// infinities.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
  /// A share of the largest magnitude in the tensor, which suits sums that cancel.
  double of_largest = 0;
};

constexpr Tolerance exact{};
constexpr Tolerance reordered_sums{.absolute = 1e-6, .of_largest = 2e-5};

/// A random graph and its inputs.
class Trial : public Dice {
 public:
  explicit Trial(std::uint64_t seed);

  Value input(const Type& type) { return input(type, tensor(type)); }
  Value input(const Type& type, double low, double high);
  Value input(const Type& type, Bytes contents);
  Value input_with_corner_cases(const Type& type, double share = 0.2);
  Value constant(const Type& type, Bytes contents);

  /// An integer type with a random zero point, and a scale that spreads it over about `range`.
  ElementType quantised(DType dtype, double range = 8);

  /// A window of `most` taps at most that fits the padded input at least once.
  ops::SymWindowAxis window_axis(int64_t extent, int64_t most);

  Graph graph;
  std::vector<Bytes> inputs;
};

/// Those of the cpu backend. Each test program defines it.
std::vector<cpu::Target> targets_under_test();

/// For each seed, runs the graph whose outputs `build` gives on every backend, and compares.
void hold_against_reference(const Tolerance& tolerance, const std::function<Values(Trial&)>& build);

}  // namespace falconet::testing
