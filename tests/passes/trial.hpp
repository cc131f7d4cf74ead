#pragma once

#include <gtest/gtest.h>

#include <random>

#include "ir/graph.hpp"
#include "ops/linear/contraction.hpp"

namespace falconet::testing {

/// A graph to build, optimise and hold against its merely lowered form on seeded inputs.
class Trial {
 public:
  explicit Trial(unsigned seed = 1);

  Graph& graph() { return graph_; }
  /// A number in [low, high].
  int64_t between(int64_t low, int64_t high);

  /// Floats lie in [-1, 1], and 8-bit integers anywhere.
  Value input(Shape shape, ElementType element = {});
  Value constant(Shape shape, ElementType element = {});

  /// A Conv of [batch, channels, height, width] as the ONNX importer writes it.
  Value conv_channels_first(Value x, Value weights, Value bias = {}, ops::Conv op = {});

  /// Expects the optimised graph to give the same results, and names its nodes, views aside, in
  /// order. Integers may differ by `steps`. Composites other than movement stay whole.
  std::string check(Values outputs, int steps = 0);

  /// After `check`, expects the same results from a whole plan, as a session would run it.
  void check_on(const std::string& backend, int threads);

  /// The graph that `check` named.
  const Graph& optimised() const { return *optimised_; }

 private:
  Bytes random_bytes(const Type& type);
  void compare(const Graph& optimised, const std::vector<Bytes>& actual, int steps) const;

  Graph graph_;
  std::mt19937 random_;
  std::unique_ptr<Graph> optimised_;
  std::vector<Bytes> inputs_;
  std::vector<Bytes> expected_;
};

}  // namespace falconet::testing
