#include <cmath>

#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/resize.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"
#include "trial.hpp"

namespace falconet::testing {
namespace {

using namespace ops;

class Folding : public ::testing::Test, public Trial {
 protected:
  static Value bordered(Value x, Value fill = {}) {
    return pad(x, {0, 1, 2, 0}, {0, 2, 0, 0}, PadMode::constant, fill);
  }
  static Value pooled(Value x, Pooling kind) {
    Pool op;
    op.kind = kind;
    op.window = {{3, 1, 1, 1, 1}, {2, 2}};
    return pool(x, op);
  }
  static Value upsampled(Value x, Filter filter) {
    return resize_image(x, 6, 8, filter, false, true);
  }
  Value mixed(Value x) { return conv(x, constant({5, 1, 1, x.dim(-1)}), constant({5}), {}); }
  Value convolved(Value x) { return conv(x, constant({4, 3, 3, x.dim(-1)}), {}, {}); }
};

TEST_F(Folding, ZeroPaddingGoesIntoWindows) {
  const Value x = bordered(input({1, 5, 5, 2}));
  EXPECT_EQ(check({convolved(x), pooled(x, Pooling::average)}), "Conv Pool");
}

TEST_F(Folding, PaddingWithTheZeroPointGoesIntoAQuantisedConv) {
  const ElementType element{DType::int8, per_tensor(0.1F, 7)};
  Conv op;
  op.output = ElementType{DType::int8, per_tensor(9, 0)};
  const Value x = bordered(input({1, 5, 5, 2}, element));
  EXPECT_EQ(check({conv(x, constant({4, 3, 3, 2}, element), {}, op)}), "Conv");
}

TEST_F(Folding, OtherPaddingStays) {
  const Value x = input({1, 5, 5, 2});
  EXPECT_EQ(check({pooled(bordered(x), Pooling::max), convolved(bordered(x, scalar_like(x, 1)))}),
            "Copy Pool Copy Conv");
}

TEST_F(Folding, BatchNormGoesIntoAChannelsFirstConv) {
  const Value x = conv_channels_first(input({1, 1, 4, 4}), constant({3, 1, 2, 2}), constant({3}));
  const Value y = batch_norm(x, 1, constant({3}), constant({3}), constant({3}), constant({3}), 2);
  EXPECT_EQ(check({y}), "Conv Copy");
}

TEST_F(Folding, ArithmeticGoesIntoAMatMulAcrossAReshape) {
  const Value x = reshape(matmul(input({6, 4}), constant({4, 10})), {2, 3, 2, 5});
  EXPECT_EQ(check({(1 - -(x + constant({2, 5}))) / 3 - constant({2, 5})}), "MatMul");
}

TEST_F(Folding, ArithmeticAlongOtherAxesOrByInfinityStays) {
  const auto product = [&] { return matmul(input({4, 4}), constant({4, 4})); };
  EXPECT_EQ(check({product() * constant({4, 1}), product() * HUGE_VAL}), "MatMul Map MatMul Map");
}

TEST_F(Folding, FoldedWeightsAreTheSameRecipeForEveryInputShape) {
  const auto weights = Constant::stored(constant({40, 40}).bytes());
  const auto digest_for = [&](int64_t rows) {
    Trial trial;
    const Value b = trial.graph().constant({DType::float32, {40, 40}}, weights);
    EXPECT_EQ(trial.check({matmul(trial.input({rows, 40}), b) * 0.5}), "MatMul");
    const Value folded = trial.optimised().nodes().front().inputs[1];
    EXPECT_GT(folded.constant()->depth(), 0);
    return folded.constant()->digest();
  };
  EXPECT_TRUE(digest_for(1) == digest_for(7));
}

TEST_F(Folding, APointwiseConvMovesBeforeUpsamplingAndNeedsNoConcat) {
  const Value coarse = upsampled(input({2, 3, 4, 7}), Filter::nearest);
  EXPECT_EQ(check({relu(mixed(concat({coarse, input({2, 6, 8, 3})}, 3)))}), "Conv Resize Conv Map");
  check_on("cpu", 2);
}

TEST_F(Folding, PartsThatAreNotUpsampledShareOneConv) {
  const Value coarse = upsampled(input({1, 2, 2, 4}), Filter::linear);
  EXPECT_EQ(check({mixed(concat({input({1, 6, 8, 2}), coarse, input({1, 6, 8, 3})}, 3))}),
            "Conv Resize Copy Conv Map");
}

TEST_F(Folding, DenseLayersBeforeTheUpsamplingMergeWithTheConv) {
  MatMul transposing;
  transposing.transpose_b = true;
  const Value fine = matmul(input({1, 48, 2}), constant({2, 6}), constant({6}));
  const Value coarse = matmul(input({1, 12, 3}), constant({6, 3}), {}, transposing);
  const Value both = concat(
      {upsampled(reshape(coarse, {1, 3, 4, 6}), Filter::linear), reshape(fine, {1, 6, 8, 6})}, 3);
  EXPECT_EQ(check({mixed(both)}), "MatMul Resize MatMul Map");
}

TEST_F(Folding, UpsamplingStaysBeforeAWiderWindowOrASecondReader) {
  const Value shared = upsampled(input({1, 3, 4, 7}), Filter::linear);
  EXPECT_EQ(
      check({mixed(shared), shared, convolved(upsampled(input({1, 3, 4, 7}), Filter::linear))}),
      "Resize Conv Resize Conv");
}

TEST_F(Folding, IdentitiesGo) {
  const Value x = input({3});
  const Value counts = input({3}, {DType::int32});
  EXPECT_EQ(check({scalar_like(x, 1) * x, counts + 0}), "");
}

TEST_F(Folding, WhatOnlyLooksLikeAnIdentityStays) {
  const Value x = input({3});
  const Value minus_zero = map(Scalar::abs, {x}) * -0.0;
  EXPECT_EQ(check({cast(cast(x, DType::float16), DType::float32), 1 / (minus_zero + 0)}),
            "Map Map");
}

TEST_F(Folding, EqualChainsAreComputedOnce) {
  const Value x = input({2, 3});
  const auto chain = [&] { return softmax(reduce(Reduction::sum, relu(x), {0}, true), 1); };
  EXPECT_EQ(check({chain(), chain()}), "Map Reduce Softmax");
}

}  // namespace
}  // namespace falconet::testing
