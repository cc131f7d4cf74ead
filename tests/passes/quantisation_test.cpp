#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/linear/held_weights.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"
#include "passes/match.hpp"
#include "passes/rules.hpp"
#include "trial.hpp"

namespace falconet::testing {
namespace {

using namespace ops;

class Qdq : public ::testing::Test, public Trial {
 protected:
  const ElementType narrow{DType::uint8, per_tensor(0.01F, 120)};
  const ElementType wide{DType::uint8, per_tensor(0.05F, 30)};

  Value activations(Shape shape) {
    return dequantise(marked(input(std::move(shape), {DType::uint8}), narrow.quantisation));
  }
  /// `axis` has 3 scales.
  Value weights(Shape shape, int axis) {
    const ElementType element{DType::int8, share({{0.01F, 0.02F, 0.005F}, {0, 0, 0}, axis})};
    return dequantise_holding_weights(constant(std::move(shape), element));
  }
  const Node& contraction() const {
    return *std::ranges::find_if(optimised().nodes(), passes::is_contraction);
  }
  static Value quantised(Value x, const ElementType& target) { return raw(quantise(x, target)); }
};

TEST_F(Qdq, ConvWithBiasAndRelu) {
  const Value y =
      conv_channels_first(activations({1, 2, 5, 5}), weights({3, 2, 2, 2}, 0), constant({3}));
  EXPECT_EQ(check({quantised(relu(y), wide)}, 1), "Copy Conv Map Copy");
  for (const Node& node : optimised().nodes()) EXPECT_EQ(node.outputs[0].dtype(), DType::uint8);
}

TEST_F(Qdq, MatMulWithASeparateBias) {
  const Value y =
      matmul(reshape(activations({4, 2, 3}), {4, 6}), weights({6, 3}, 1)) + constant({3});
  EXPECT_EQ(check({quantised(y, wide)}, 1), "MatMul");
}

TEST_F(Qdq, ScalesAlongTheSummedAxisStayInFloatWithANotice) {
  graph().origins = {"dense"};
  EXPECT_EQ(check({quantised(matmul(activations({4, 3}), weights({3, 5}, 0)), wide)}, 1),
            "Map MatMul Map");
  const std::vector<std::string> notices = passes::float_contraction_notices(Uses(graph()));
  ASSERT_EQ(notices.size(), 1);
  EXPECT_TRUE(notices[0].starts_with("'dense' is computed in float")) << notices[0];
}

TEST_F(Qdq, ADeadChannelWithAHugeBiasIsCoarsened) {
  const ElementType element{DType::int8, share({{0.01F, 1e-8F, 0.005F}, {0, 0, 0}, 0})};
  const Value bias = graph().reals({0.5, 0x1p31 * 0.01 * 1e-8, -0.25}, {DType::float32, {3}});
  const Value y = conv_channels_first(
      activations({1, 2, 5, 5}), dequantise_holding_weights(constant({3, 2, 2, 2}, element)), bias);
  EXPECT_EQ(check({quantised(y, wide)}, 1), "Copy Conv Copy");
  EXPECT_EQ(contraction().outputs[0].dtype(), DType::uint8);
  EXPECT_NEAR(static_cast<double>(contraction().inputs[2].integers()[1]), 0x1p30, 1e3);
}

TEST_F(Qdq, ABiasThatSuitsNoIntegerSumIsAddedAfterIt) {
  const Value y = matmul(activations({4, 6}), weights({6, 3}, 1), constant({3}) * 1e9);
  EXPECT_EQ(check({quantised(y, wide)}, 1), "MatMul Map");
  EXPECT_EQ(contraction().outputs[0].dtype(), DType::int32);
}

TEST_F(Qdq, AResultThatStaysFloatIsStillSummedInIntegers) {
  graph().origins = {"conv"};
  const Value y =
      conv_channels_first(activations({1, 2, 5, 5}), weights({3, 2, 2, 2}, 0), constant({3}));
  check({quantised(relu(y + input({1, 3, 4, 4})), wide), y}, 1);
  EXPECT_EQ(contraction().outputs[0].dtype(), DType::int32);
  EXPECT_TRUE(passes::float_contraction_notices(Uses(graph())).empty());
  check_on("cpu", 2);
}

TEST_F(Qdq, WeightsOfAFloatProductBecomeAConstant) {
  EXPECT_EQ(check({matmul(input({4, 6}), weights({6, 3}, 1)) * 2}), "MatMul");
}

TEST_F(Qdq, PoolsReductionsAndSoftmax) {
  Pool average;
  average.kind = Pooling::average;
  average.window = {{2, 2}};
  const ElementType shares{DType::uint8, per_tensor(1.0F / 256, 0)};
  EXPECT_EQ(check({quantised(pool(activations({1, 6, 3}), average), wide),
                   quantised(reduce(Reduction::mean, activations({4, 5}), {1}, false), wide),
                   quantised(softmax(activations({4, 5}), 1), shares)},
                  1),
            "Pool Reduce Softmax");
}

TEST_F(Qdq, MovementIsExact) {
  const Value moved = pad(transpose(activations({2, 3}), {1, 0}), {1, 0}, {0, 0});
  EXPECT_EQ(check({quantised(concat({moved, activations({4, 2})}, 1), narrow)}), "Copy");
}

}  // namespace
}  // namespace falconet::testing
