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

class Layout : public ::testing::Test, public Trial {
 protected:
  Value pointwise(Value x, int64_t channels) {
    return conv_channels_first(x, constant({channels, x.dim(1), 1, 1}));
  }
};

TEST_F(Layout, ResidualNetworkIsTransposedOnlyAtItsEnds) {
  const Value x = input({1, 4, 5, 6});
  const Value trunk = relu(pointwise(x, 4) + x);
  const Value gate = sigmoid(pointwise(reduce(Reduction::mean, trunk, {2, 3}, true), 4));
  const Value y = pointwise(prelu(trunk * gate, constant({4, 1, 1})), 3);
  EXPECT_EQ(check({y}), "Copy Conv Map Reduce Conv Map Conv Copy");
}

TEST_F(Layout, MovementAndResizingStayChannelsLast) {
  const Value x = pointwise(input({1, 3, 4, 4}), 6);
  const Value both = concat({slice(x, 1, {0, 2}), pad(x, {0, 1, 0, 0}, {0, 0, 0, 0})}, 1);
  const Value larger = resize(both, {resize_axis(2, 4, {0, 0.5, 1, 2.5, 3}, {})});
  EXPECT_EQ(check({pointwise(softmax(larger, 1), 1)}), "Copy Conv Copy Resize Softmax Conv");
}

TEST_F(Layout, ChannelShuffleIsOneCopy) {
  const Value x = pointwise(input({2, 1, 4, 5}), 6);
  const Value mixed = reshape(transpose(reshape(x, {2, 2, 3, 4, 5}), {0, 2, 1, 3, 4}), x.shape());
  EXPECT_EQ(check({pointwise(relu(mixed), 1)}), "Conv Map Copy Conv");
}

TEST_F(Layout, GroupNormalisationNeedsNoTranspose) {
  const Value x = pointwise(input({1, 1, 4, 5}), 6);
  const Value y = reshape(normalise(reshape(x, {1, 2, 3, 4, 5}), {2, 3, 4}, 1e-3F), x.shape());
  EXPECT_EQ(check({pointwise(y, 1)}), "Conv Normalise Conv");
}

TEST_F(Layout, FlatteningForAReduceNeedsNoTranspose) {
  const Value x = reshape(pointwise(input({1, 1, 4, 5}), 6), {-1});
  EXPECT_EQ(check({reduce(Reduction::max, x, {0}, false)}), "Conv Reduce");
}

TEST_F(Layout, MatMulTakesASwapAsAFlag) {
  const Value a = transpose(input({2, 3, 4}), {0, 2, 1});
  EXPECT_EQ(check({matmul(a, transpose(input({2, 5, 3}), {0, 2, 1}))}), "MatMul");
}

TEST_F(Layout, AValueIsTransposedOnceForAllItsReaders) {
  const Value x = input({1, 3, 4, 5});
  EXPECT_EQ(check({pointwise(x, 1), pointwise(x, 1)}), "Copy Conv Conv");
}

}  // namespace
}  // namespace falconet::testing
