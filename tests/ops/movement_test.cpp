#include "ops/movement/movement.hpp"

#include "folding.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/movement/blocks.hpp"
#include "ops/movement/copy.hpp"

namespace falconet::ops {
namespace {

using Movement = Folding;
using testing::error_of;

TEST_F(Movement, SlicesAsPythonDoes) {
  const auto cut = [&](int64_t start, int64_t stop, int64_t step) {
    return slice(counting({5}), 0, Range::python(start, stop, step, 5)).integers();
  };
  EXPECT_THAT(cut(-4, INT64_MAX, 2), ElementsAre(1, 3));
  EXPECT_THAT(cut(9, INT64_MIN, -2), ElementsAre(4, 2, 0));
  EXPECT_THAT(cut(3, 0, INT64_MIN), ElementsAre(3));
  EXPECT_THAT(cut(3, 1, 1), ElementsAre());
}

TEST_F(Movement, PadsFurtherThanTheAxisIsLong) {
  const auto padded = [&](PadMode mode) { return pad(counting({3}), {4}, {3}, mode).integers(); };
  EXPECT_THAT(padded(PadMode::edge), ElementsAre(0, 0, 0, 0, 0, 1, 2, 2, 2, 2));
  EXPECT_THAT(padded(PadMode::wrap), ElementsAre(2, 0, 1, 2, 0, 1, 2, 0, 1, 2));
  EXPECT_THAT(padded(PadMode::reflect), ElementsAre(0, 1, 2, 1, 0, 1, 2, 1, 0, 1));
  EXPECT_THAT(padded(PadMode::symmetric), ElementsAre(2, 2, 1, 0, 0, 1, 2, 2, 1, 0));
  EXPECT_THAT(error_of([&] { pad(counting({2}), {1 << 30}, {0}, PadMode::wrap); }),
              HasSubstr("repeats it more than"));
}

TEST_F(Movement, PadsWithRealZeroAndCrops) {
  const Value x = counting({2, 3}, {DType::int8, per_tensor(0.5F, -7)});
  EXPECT_THAT(pad(x, {1, -1}, {0, 1}).integers(), ElementsAre(-7, -7, -7, 1, 2, -7, 4, 5, -7));
  EXPECT_THAT(pad(x, {0, -4}, {-1, 3}).integers(), ElementsAre(-7, -7));
}

TEST_F(Movement, AQuantisedAxisFollowsItsData) {
  const Value x = counting({2, 3}, {DType::int8, share({{1, 2, 4}, {0, 1, 2}, 1})});
  const auto moved = [](Value v) {
    return reverse(transpose(broadcast(unsqueeze(v, {1}), {2, 2, 2, 3}), {3, 0, 1, 2}), {0});
  };
  EXPECT_EQ(dequantise(moved(x)).reals(), moved(dequantise(x)).reals());
  EXPECT_THAT(error_of([&] { reshape(x, {6}); }), HasSubstr("quantised axis"));
}

TEST_F(Movement, ATransposeOfUnitAxesStaysUntilItIsDecomposed) {
  const Node& node = *transpose(unknown({1, 4, 1}), {0, 2, 1}).producer();
  ASSERT_TRUE(node.as<Transpose>());
  EXPECT_TRUE(node.op->decompose(node.inputs).front().producer()->as<Reshape>());
}

TEST_F(Movement, JoinsAndRepeats) {
  const Value joined = concat({counting({2, 1}), counting({2, 0}), counting({2, 2})}, -1);
  EXPECT_THAT(joined.integers(), ElementsAre(0, 0, 1, 1, 2, 3));
  EXPECT_THAT(tile(counting({2, 1}), {2, 2}).integers(), ElementsAre(0, 0, 1, 1, 0, 0, 1, 1));
  EXPECT_THAT(error_of([&] { concat({counting({2, 1}), counting({3, 0})}, 1); }),
              HasSubstr("int32[2, 1] and int32[3, 0]"));
}

TEST_F(Movement, BlocksGoThereAndBack) {
  const Value x = counting({1, 2, 2, 2});
  EXPECT_THAT(space_to_depth(x, 2, true).integers(), ElementsAre(0, 2, 4, 6, 1, 3, 5, 7));
  EXPECT_EQ(depth_to_space(space_to_depth(x, 2, true), 2, true).integers(), x.integers());

  const Value spread = space_to_batch(counting({2, 3, 1}), {2}, {1}, {0});
  EXPECT_THAT(spread.integers(), ElementsAre(0, 1, 0, 4, 0, 2, 3, 5));
  EXPECT_THAT(batch_to_space(spread, {2}, {1}, {0}).integers(), ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST_F(Movement, ACopyStaysWithinItsArrays) {
  const auto error_in = [&](const CopyRegion& region) {
    return error_of([&] { copy({unknown({6})}, {DType::float32, {3}}, {region}); });
  };
  EXPECT_EQ(error_in({0, {3}, 4, {-2}, 0, {1}}), "no error");
  EXPECT_THAT(error_in({0, {3}, 3, {-2}, 0, {1}}), HasSubstr("outside float32[6]"));
  EXPECT_THAT(error_in({0, {3}, 0, {1}, 1, {1}}), HasSubstr("outside float32[3]"));
  EXPECT_THAT(error_in({0, {3}, 0, {INT64_MAX}, 0, {1}}), HasSubstr("too large"));
  EXPECT_THAT(error_in({0, {2}, 0, {1}, 0, {1}}), HasSubstr("writes 2 elements"));
}

}  // namespace
}  // namespace falconet::ops
