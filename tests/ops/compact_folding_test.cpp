#include <gtest/gtest.h>

#include <numeric>

#include "backends/backend.hpp"
#include "ir/compact_tensor.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/movement.hpp"
#include "support/compact_weights.hpp"

namespace falconet::testing {
namespace {

using ops::operator*;

Value moved_at_random(Dice& dice, Value x) {
  const int64_t axis = dice.between(0, x.rank() - 1);
  const int64_t extent = x.dim(axis);
  const int64_t start = dice.between(0, extent / 2);
  switch (dice.between(0, 4)) {
    case 0: return ops::move_axis(x, axis, dice.between(0, x.rank() - 1));
    case 1: return ops::slice(x, axis, {start, dice.between(1, extent - start)});
    case 2: return ops::slice(x, axis, {0, ceil_div(extent, 2), 2});
    case 3: return ops::concat({x, ops::slice(x, axis, {start, extent - start})}, axis);
    default: return ops::reshape(x, {std::gcd<int64_t>(x.size(), dice.between(2, 12)), -1});
  }
}

TEST(CompactFolding, AFormThatSurvivesMovementDescribesTheSameElements) {
  int survivors = 0;
  for (int seed = 0; seed < 300; ++seed) {
    Dice dice(seed);
    Graph graph(evaluate);
    const Shape shape{dice.between(4, 12), dice.pick({6, 8, 12}), dice.pick({32, 40, 48})};
    Value x = random_compact_weights(
        dice, graph, shape, {dice.pick({1, 1, 3}), dice.pick({1, 4, 12}), dice.pick({8, 16, 48})});
    for (int64_t moves = dice.between(1, 3); moves > 0; --moves) x = moved_at_random(dice, x);
    const CompactTensor* form = compact_form_of(x);
    if (form == nullptr || form->parts.empty()) continue;
    ++survivors;
    ASSERT_TRUE(std::ranges::equal(expanded(*form)->bytes().span(), x.bytes().span()))
        << "seed " << seed;
  }
  EXPECT_GT(survivors, 100);
}

TEST(CompactFolding, OtherArithmeticIsRecordedAsAnExpansion) {
  Dice dice(0);
  Graph graph(evaluate);
  const Value weights = random_compact_weights(dice, graph, {40, 64}, {1, 32});
  const CompactTensor* form = compact_form_of(weights * 2.0);
  ASSERT_NE(form, nullptr);
  EXPECT_TRUE(form->parts.empty());
}

}  // namespace
}  // namespace falconet::testing
