#include <cmath>

#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"
#include "trial.hpp"

namespace falconet::testing {
namespace {

using namespace ops;

class Recognition : public ::testing::Test, public Trial {
 protected:
  static Value mean(Value x, int64_t axis = -1) { return reduce(Reduction::mean, x, {axis}, true); }
  static Value square(Value x) { return map(Scalar::pow, {x, scalar_like(x, 2)}); }
  static Value root(Value x) { return map(Scalar::sqrt, {x}); }

  /// [batch, positions, 3 heads * 4] as [batch, heads, ...] in the given order.
  Value heads(int64_t positions, const Shape& order = {0, 2, 1, 3}) {
    return transpose(reshape(input({2, positions, 12}), {2, positions, 3, 4}), order);
  }
  Value keys() { return heads(6, {0, 2, 3, 1}); }
  Value weighted(Value shares) {
    return reshape(transpose(matmul(shares, heads(6)), {0, 2, 1, 3}), {2, -1, 12});
  }
};

TEST_F(Recognition, LayerNormalisation) {
  const Value x = input({2, 3, 8});
  const Value y = (x - mean(x)) / root(mean(square(x - mean(x))) + 1e-5);
  EXPECT_EQ(check({y * constant({8}) + constant({8})}), "Normalise Map");
}

TEST_F(Recognition, RmsNormalisation) {
  const Value x = input({3, 8});
  EXPECT_EQ(check({1 / root(mean(x * x) + 1e-6) * x}), "Normalise");
}

TEST_F(Recognition, KerasLayerNormalisation) {
  const Value x = input({3, 8});
  const Value centre = mean(x);
  const Value factor = 1 / root(mean(square(x - centre)) + 1e-3) * constant({8});
  EXPECT_EQ(check({x * factor + (constant({8}) - centre * factor)}), "Normalise Map");
}

TEST_F(Recognition, AMeanAlongAnotherAxisIsNotCentring) {
  const Value x = input({8, 8});
  const Value deviation = x - mean(x, 0);
  EXPECT_EQ(check({deviation / root(mean(square(deviation)) + 0.1)}), "Reduce Map Normalise");
}

TEST_F(Recognition, Softmax) {
  const Value x = input({3, 8});
  const Value powers = map(Scalar::exp, {x - reduce(Reduction::max, x, {1}, true)});
  EXPECT_EQ(check({powers / reduce(Reduction::sum, powers, {1}, true)}), "Softmax");
}

TEST_F(Recognition, HardSwishAndGeluGetOneSpelling) {
  const Value x = input({300}) * 5;
  const Value gate = map(Scalar::erf, {x / std::sqrt(2.0)}) + 1;
  check({x * relu6(x + 3) / 6, hard_swish(x), x * 0.5 * gate, gate * x * 0.5, gelu(x, false),
         x * relu6(x + 3) / 5});
  const Values& results = optimised().outputs;
  EXPECT_EQ(results[0], results[1]);
  EXPECT_EQ(results[2], results[4]);
  EXPECT_EQ(results[3], results[4]);
}

TEST_F(Recognition, AttentionWithScaledScoresAndAMask) {
  const Value scores = matmul(heads(5), keys()) / 2 + input({2, 1, 1, 6});
  EXPECT_EQ(check({weighted(softmax(scores, -1))}), "Attention");
}

TEST_F(Recognition, AttentionOfOneQuery) {
  EXPECT_EQ(check({weighted(softmax(matmul(heads(1), keys()), -1))}), "Attention");
}

TEST_F(Recognition, AttentionAsPyTorchExportsIt) {
  const Value hidden = graph().reals({0, -HUGE_VAL, 0, 0, 0}, {DType::float32, {5, 1}});
  const Value shares = softmax(matmul(heads(5) * 0.7, keys() * 0.7) + hidden, -1);
  const Value cleared = select(map(Scalar::is_nan, {shares}), scalar_like(shares, 0), shares);
  EXPECT_EQ(check({weighted(cleared)}), "Attention");
}

TEST_F(Recognition, AttentionWithABiasAndABooleanMask) {
  const Value scores = (matmul(heads(5), keys()) + constant({3, 5, 6})) * 0.5;
  const Value masked =
      select(input({2, 1, 1, 6}, {DType::boolean}), scalar_like(scores, -3e38), scores);
  EXPECT_EQ(check({weighted(softmax(masked, -1))}), "Map Attention");
}

TEST_F(Recognition, AttentionOfOneHeadNeedsNoTranspose) {
  const Value scores = matmul(input({2, 5, 4}), transpose(input({2, 6, 4}), {0, 2, 1}));
  EXPECT_EQ(check({matmul(softmax(scores, -1), input({2, 6, 3}))}), "Attention");
}

/// Repeats the heads along `axis` consecutively, as Unsqueeze, Expand and Reshape do.
Value repeat_each_head(Value x, int axis, int64_t repeats) {
  SymShape shape = x.shape();
  SymShape expanded = shape;
  expanded.insert(expanded.begin() + axis + 1, repeats);
  shape[axis] *= repeats;
  return reshape(broadcast(unsqueeze(x, {axis + 1}), expanded), shape);
}

TEST_F(Recognition, AttentionReadsACacheOfFewerHeadsInPlace) {
  const Value k = concat({input({2, 2, 7, 4}), input({2, 2, 1, 4})}, 2);
  const Value v = concat({input({2, 2, 7, 4}), input({2, 2, 1, 4})}, 2);
  const Value by_depth = transpose(repeat_each_head(k, 1, 3), {0, 1, 3, 2});
  const Value shares = softmax(matmul(input({2, 6, 1, 4}) * 0.7, by_depth * 0.7), -1);
  EXPECT_EQ(check({matmul(shares, repeat_each_head(v, 1, 3)), k, v}), "Copy Copy Attention");
}

TEST_F(Recognition, AttentionSharesHeadsThatAreRepeatedBeforeTheyAreTransposed) {
  const auto repeated = [&] {
    return transpose(repeat_each_head(input({2, 7, 2, 4}), 2, 3), {0, 2, 1, 3});
  };
  const Value scores = matmul(input({2, 6, 1, 4}), transpose(repeated(), {0, 1, 3, 2}));
  EXPECT_EQ(check({matmul(softmax(scores, -1), repeated())}), "Attention");
}

TEST_F(Recognition, HeadsThatAreRepeatedInTurnAreNotShared) {
  const auto tiled = [&] { return tile(input({2, 2, 7, 4}), {1, 3, 1, 1}); };
  const Value k = tiled();
  const Value v = tiled();
  const Value scores = matmul(input({2, 6, 1, 4}), transpose(k, {0, 1, 3, 2}));
  EXPECT_EQ(check({matmul(softmax(scores, -1), v)}), "Copy Copy Attention");
}

TEST_F(Recognition, WeightsThatAreAnOutputAreNotAttention) {
  const Value shares = softmax(matmul(input({5, 4}), input({4, 6})), -1);
  EXPECT_EQ(check({shares, matmul(shares, input({6, 3}))}), "MatMul Softmax MatMul");
}

}  // namespace
}  // namespace falconet::testing
