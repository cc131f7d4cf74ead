#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/attention.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"
#include "passes/trial.hpp"

namespace falconet::testing {
namespace {

using ops::operator+;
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

TEST(SliceEarly, LeavesColumnsAndRegroupedRowsAlone) {
  Trial trial;
  const auto product = [&] { return ops::matmul(trial.input({6, 8}), trial.constant({8, 4})); };
  trial.check({ops::take(product(), 1, 2), ops::take(ops::reshape(product(), {8, 3}), 0, 5)});
  EXPECT_EQ(matmul_rows(trial), Shape({6, 6}));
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
