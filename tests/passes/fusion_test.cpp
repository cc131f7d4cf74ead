#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/movement/blocks.hpp"
#include "ops/movement/movement.hpp"
#include "trial.hpp"

namespace falconet::testing {
namespace {

using namespace ops;

class Fusion : public ::testing::Test, public Trial {
 protected:
  const ElementType bytes{DType::int8, per_tensor(0.05F, 3)};

  const Node& node_before(Value value) {
    const Node* node = value.producer();
    return node->op->is_view() ? *node->inputs[0].producer() : *node;
  }
};

TEST_F(Fusion, BranchesThatMeetAgainBecomeOneMap) {
  EXPECT_EQ(check({hard_swish(gelu(input({4, 100}) - input({100}), false))}), "Map");
}

TEST_F(Fusion, AValueThatIsNeededElsewhereIsComputedOnce) {
  const Value shared = sigmoid(input({400}));
  EXPECT_EQ(check({shared, relu(shared) * 2}), "Map Map");
  EXPECT_EQ(optimised().outputs[1].producer()->inputs[0], optimised().outputs[0]);
}

TEST_F(Fusion, BroadcastWorkIsNotRepeated) {
  EXPECT_EQ(check({input({100, 8}) * sigmoid(input({8}))}), "Map Map");
}

TEST_F(Fusion, AMapTakesTheShapeOfTheProductBeforeIt) {
  const Value product = reshape(matmul(input({6, 4}), constant({4, 8})), {2, 3, 8});
  EXPECT_EQ(check({relu(reshape(product + input({2, 3, 8}), {48}))}), "MatMul Map");
  int products = 0;
  for (const Value& operand : node_before(optimised().outputs[0]).inputs) {
    products += operand.producer() && operand.producer()->as<MatMul>();
  }
  EXPECT_EQ(products, 1);
}

TEST_F(Fusion, LongChainsAreCutIntoBoundedMaps) {
  Value x = input({300});
  for (int i = 0; i < 100; ++i) x = ops::tanh(x + input({300}));
  check({x});
  EXPECT_LT(optimised().nodes().size(), 20U);
  for (const Node& node : optimised().nodes()) {
    EXPECT_LE(node.inputs.size(), 8U);
    EXPECT_LE(node.as<Map>()->expression.size(), 48U);
  }
}

TEST_F(Fusion, FunctionsOfOneByteBecomeOneTable) {
  const Value x = input({300}, bytes);
  const Value gate = requantise(sigmoid(dequantise(x)), bytes);
  EXPECT_EQ(check({relu6(requantise(dequantise(x) * dequantise(gate), bytes))}), "Map");
}

TEST_F(Fusion, ATableIsNotMergedWithOtherInputs) {
  const Value gate = requantise(sigmoid(dequantise(input({300}, bytes))), bytes);
  const Value y = requantise(dequantise(input({300}, bytes)) * dequantise(gate), bytes);
  EXPECT_EQ(check({relu(y)}), "Map Map");
}

TEST_F(Fusion, NoFloatCopyOfASharedQuantisedValueIsMade) {
  const Value x = input({300}, bytes);
  EXPECT_EQ(check({requantise(dequantise(x) * 2, bytes), requantise(dequantise(x) + 1, bytes)}),
            "Map Map");
}

TEST_F(Fusion, ChainsOfMovementBecomeOneCopy) {
  const Value joined = concat({input({2, 3, 4}), reverse(input({2, 5, 4}), {1})}, 1);
  const Value moved = reshape(transpose(slice(joined, 1, {1, 6}), {1, 0, 2}), {6, 8});
  EXPECT_EQ(check({pad(moved, {1, 0}, {0, 2})}), "Copy");
}

TEST_F(Fusion, MovementThatCancelsVanishes) {
  const Value x = input({2, 6});
  EXPECT_EQ(
      check({concat(split(x, 1, {2, 4}), 1), slice(concat({input({2, 1}), x}, 1), 1, {1, 6})}), "");
}

TEST_F(Fusion, PixelShufflesWaitForActivationsAndNarrowing) {
  const auto doubled = [&](Value x, int64_t channels) {
    return depth_to_space(conv(x, constant({channels * 4, 1, 1, x.dim(-1)}), {}, {}), 2);
  };
  EXPECT_EQ(check({sigmoid(doubled(relu(doubled(input({1, 3, 4, 5}), 12)), 1))}),
            "Conv Map Conv Map Copy");
}

TEST_F(Fusion, ACopyThatSplitsPixelsStaysBeforeAConv) {
  EXPECT_EQ(check({conv(reverse(input({1, 3, 4}), {2}), constant({2, 1, 4}), {}, {})}),
            "Copy Conv");
}

TEST_F(Fusion, OriginsOfMergedNodesAreKeptInOrder) {
  Value x = input({300});
  for (const char* name : {"first", "second"}) {
    graph().origins = {name};
    x = hard_swish(x);
  }
  EXPECT_EQ(check({x}), "Map");
  EXPECT_EQ(optimised().nodes().back().origins, (Origins{"first", "second"}));
}

}  // namespace
}  // namespace falconet::testing
