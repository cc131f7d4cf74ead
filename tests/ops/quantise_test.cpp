#include "ops/elementwise/quantise.hpp"

#include <cmath>

#include "folding.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::ops {
namespace {

using Quantised = Folding;

ElementType int8(float scale, int32_t zero_point) {
  return {DType::int8, per_tensor(scale, zero_point)};
}

TEST_F(Quantised, RoundsTiesToEvenAndSaturates) {
  const std::vector<double> numbers{0.25, 0.75, -0.25, 1e30, -HUGE_VAL, NAN};
  const Numbers expected{3, 5, 3, 127, -128, 3};
  EXPECT_EQ(quantise(reals(numbers), int8(0.5F, 3)).integers(), expected);
  EXPECT_EQ(requantise(reals(numbers), int8(0.5F, 3)).integers(), expected);
  for (size_t i = 0; i < numbers.size(); ++i) {
    EXPECT_EQ(quantise_number(numbers[i], int8(0.5F, 3)), expected[i]);
  }
}

TEST_F(Quantised, ClampsToTheBoundsOwnValues) {
  const Value y = relu6(list({-9, 0, 20}, int8(0.5F, -4)));
  EXPECT_THAT(y.integers(), ElementsAre(-4, 0, 8));
  EXPECT_EQ(y.type().element(), int8(0.5F, -4));
}

TEST_F(Quantised, AProductIsTheSameInIntegersAndInFloats) {
  const Value a = counting({2, 3}, int8(0.5F, 1));
  const Value b = counting({3, 2}, {DType::int8, share({{0.25F, 2}, {0, 3}, 1})});
  const Value bias = list({8, -4}, {DType::int32, per_tensor(99, 0)});
  MatMul op;
  op.output = int8(0.125F, -20);
  EXPECT_THAT(matmul(a, b, bias, op).integers(), ElementsAre(-8, -20, 10, -20));
  EXPECT_THAT(matmul(a, b, bias).reals(), ElementsAre(1.5, 0, 3.75, 0));
  EXPECT_THAT(matmul(dequantise(a), b, reals({1, -4})).reals(), ElementsAre(1.5, 0, 3.75, 0));
}

TEST_F(Quantised, AMeanRoundsOnce) {
  const Value x = list({1, 2, 2, 2}, int8(1, 1));
  EXPECT_EQ(reduce(Reduction::mean, x, {0}, false, int8(0.25F, 0)).integer(), 3);
  EXPECT_EQ(reduce(Reduction::max, x, {0}, false, int8(0.25F, 0)).integer(), 4);
}

TEST_F(Quantised, SoftmaxFollowsItsRuleToTheBit) {
  const Numbers levels{-128, 90, 127, 120, 127, 3, 111};
  const ElementType output = int8(1.0F / 255, -128);
  const std::vector<int32_t> table = softmax_table(0.07F, 1.5F);
  int64_t sum = 0;
  for (const int64_t level : levels) sum += table[127 - level];
  const int64_t reciprocal = (int64_t{1} << 62) / sum;
  const float r = 1 / output.scale() * 0x1p-62F * static_cast<float>(reciprocal);

  const Value x = list(levels, int8(0.07F, 5));
  const Numbers exact = softmax(x, 0, 1.5F, output).integers();
  const Numbers real = softmax(dequantise(x), 0, 1.5F, output).integers();
  for (size_t i = 0; i < levels.size(); ++i) {
    EXPECT_EQ(exact[i], requantise_sum(table[127 - levels[i]], r, output));
    EXPECT_LE(std::abs(exact[i] - real[i]), 1);
  }
}

}  // namespace
}  // namespace falconet::ops
