#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/round_activations.hpp"
#include "ops/linear/attention.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"
#include "passes/trial.hpp"

namespace falconet::testing {
namespace {

using ops::operator+;
using ops::operator-;
using ops::operator*;

/// The rows of each MatMul in the optimised graph, in order.
Shape matmul_rows(const Trial& trial) {
  Shape rows;
  for (const Node& node : trial.optimised().nodes()) {
    if (node.as<ops::MatMul>()) rows.push_back(node.outputs[0].size() / node.outputs[0].dim(-1));
  }
  return rows;
}

TEST(SliceEarly, PassesAResidualBlockAndMergedAxes) {
  Trial trial;
  const Value x = trial.input({2, 5, 8});
  const Value normal = ops::normalise(x, {2}, 1e-5F) * trial.constant({8});
  const Value flat = ops::matmul(ops::reshape(normal, {10, 8}), trial.constant({8, 8}));
  const Value y = x + ops::reshape(flat + trial.constant({10, 1}), {2, 5, 8});
  const Value logits = ops::matmul(y + trial.constant({5, 8}), trial.constant({8, 30}));
  trial.check({ops::slice(logits, 1, {3, 1})});
  EXPECT_EQ(matmul_rows(trial), Shape({2, 2}));
}

TEST(SliceEarly, StopsWhereOtherPositionsAreRead) {
  const auto rows_with = [](const std::function<Value(Value)>& between, bool returns_hidden) {
    Trial trial;
    const Value hidden = ops::matmul(trial.input({1, 6, 8}), trial.constant({8, 8}));
    const Value logits = ops::matmul(between(hidden), trial.constant({8, 30}));
    Values outputs{ops::take(logits, 1, 0)};
    if (returns_hidden) outputs.push_back(ops::take(hidden, 1, 2));
    trial.check(outputs);
    return matmul_rows(trial);
  };
  const auto across_channels = [](Value x) { return ops::normalise(x, {2}, 1e-5F); };
  EXPECT_EQ(rows_with(across_channels, false), Shape({1, 1}));
  EXPECT_EQ(rows_with(across_channels, true), Shape({6, 1}));
  EXPECT_EQ(rows_with([](Value x) { return ops::softmax(x, 1); }, false), Shape({6, 1}));
  EXPECT_EQ(
      rows_with([](Value x) { return x + ops::reduce(ops::Reduction::max, x, {1}, true); }, false),
      Shape({6, 1}));
}

TEST(SliceEarly, RoundsOnlyTheRowsThatItKeeps) {
  const auto rows_with = [](int first_axis) {
    Trial trial;
    const Value hidden = ops::matmul(trial.input({1, 6, 8}), trial.constant({8, 8}));
    const Value rounded = ops::round_to_8_bits(hidden, first_axis);
    trial.check({ops::take(ops::matmul(rounded, trial.constant({8, 30})), 1, 5)});
    return matmul_rows(trial);
  };
  EXPECT_EQ(rows_with(2), Shape({1, 1}));
  EXPECT_EQ(rows_with(1), Shape({6, 6}));
}

TEST(SliceEarly, LeavesColumnsAndRegroupedRowsAlone) {
  Trial trial;
  const auto product = [&] { return ops::matmul(trial.input({6, 8}), trial.constant({8, 4})); };
  trial.check({ops::take(product(), 1, 2), ops::take(ops::reshape(product(), {8, 3}), 0, 5)});
  EXPECT_EQ(matmul_rows(trial), Shape({6, 6}));
}

Value half_of(Value x, int which) {
  return ops::slice(x, -1, {x.dim(-1) / 2 * which, x.dim(-1) / 2});
}

/// As `transformers` writes it.
Value rotated(Value x, Value cosine, Value sine) {
  return x * cosine + ops::concat({-half_of(x, 1), half_of(x, 0)}, -1) * sine;
}

TEST(Rotation, IsFoundInBothSpellings) {
  Trial trial;
  const Value x = trial.input({2, 5, 3, 20});
  const Value cosine = trial.input({5, 1, 10});
  const Value sine = trial.input({5, 1, 10});
  const Value a = half_of(x, 0);
  const Value b = half_of(x, 1);
  EXPECT_EQ(
      trial.check({ops::concat({a * cosine - sine * b, sine * a + b * cosine}, 3),
                   rotated(trial.input({3, 5, 8}), trial.input({5, 8}), trial.input({5, 8}))}),
      "Rotate Rotate");
  trial.check_on("cpu", 2);
}

TEST(Rotation, NeedsTheRightHalvesAndSigns) {
  Trial trial;
  const Value x = trial.input({1, 5, 3, 8});
  const Value whole = trial.input({5, 1, 8});
  const Value cosine = trial.input({5, 1, 4});
  const Value sine = trial.input({5, 1, 4});
  const Value a = half_of(x, 0);
  const Value b = half_of(x, 1);
  const std::string names = trial.check({
      x * whole + ops::concat({-a, b}, 3) * whole,
      x * whole + ops::concat({-half_of(trial.input({1, 5, 3, 8}), 1), a}, 3) * whole,
      ops::concat({a * cosine - b * sine, a * cosine + b * sine}, 3),
      rotated(x, trial.input({2, 5, 1, 8}), trial.input({2, 5, 1, 8})),
      rotated(x, trial.input({5, 1, 1}), trial.input({5, 1, 1})),
  });
  EXPECT_EQ(names.find("Rotate"), std::string::npos) << names;
}

TEST(JoinProjections, LeavesOneMatMulAndNoMoreCopiesForAnyLength) {
  for (const int64_t tokens : {1, 5}) {
    for (const bool has_bias : {false, true}) {
      Trial trial;
      const Value x = trial.input({1, tokens, 12});
      const Value cosine = trial.input({1, 1, tokens, 8});
      const Value sine = trial.input({1, 1, tokens, 8});
      const auto heads = [&](int64_t count) {
        const Value flat = ops::matmul(x, trial.constant({12, count * 8}),
                                       has_bias ? trial.constant({count * 8}) : Value());
        return ops::transpose(ops::reshape(flat, {1, tokens, count, 8}), {0, 2, 1, 3});
      };
      const Value q = ops::transpose(rotated(heads(4), cosine, sine), {0, 2, 1, 3});
      const Value k = ops::concat({trial.input({1, 2, 9, 8}), rotated(heads(2), cosine, sine)}, 2);
      const Value v = ops::concat({trial.input({1, 2, 9, 8}), heads(2)}, 2);
      EXPECT_EQ(trial.check({q, k, v}), "MatMul Rotate Rotate Copy Copy");
      trial.check_on("cpu", 1);
    }
  }
}

TEST(Float16Attention, ReadsRepeatedHeadsWithoutWideningThem) {
  Trial trial;
  const auto repeated = [&] {
    const Value cache = ops::widened(trial.input({1, 2, 7, 8}, {DType::float16}));
    return ops::reshape(ops::broadcast(ops::unsqueeze(cache, {2}), {1, 2, 3, 7, 8}), {1, 6, 7, 8});
  };
  ops::Attention op;
  op.heads_first = true;
  EXPECT_EQ(
      trial.check({trial.graph().apply(op, {trial.input({1, 3, 6, 8}), repeated(), repeated()})}),
      "Attention");
  trial.check_on("cpu", 2);
}

}  // namespace
}  // namespace falconet::testing
