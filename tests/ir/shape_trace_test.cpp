#include "ir/shape_trace.hpp"

#include <gmock/gmock.h>

#include <random>

namespace falconet {
namespace {

using ::testing::HasSubstr;

bool accepts(const ShapeTrace& trace, const Shape& symbols) {
  SymbolValues values;
  return trace.evaluate(symbols, values);
}

TEST(ShapeTrace, FormulasThatAreAlgebraicallyEqualNeedNoGuard) {
  ShapeTrace trace;
  const SymInt batch = trace.symbol(3);
  const SymInt length = trace.symbol(7);
  EXPECT_TRUE(length * 384 / 32 == length * 12);
  EXPECT_TRUE((batch * length + batch) / batch == length + 1);
  EXPECT_FALSE((length - length).is_symbolic());
  EXPECT_TRUE(accepts(trace, {5, 100}));
  // The division still needs its divisor not to be zero.
  EXPECT_FALSE(accepts(trace, {0, 100}));
}

TEST(ShapeTrace, AComparisonGuardsItsAnswer) {
  ShapeTrace trace;
  const SymInt length = trace.symbol(7);
  EXPECT_TRUE(length < 10);
  EXPECT_FALSE(length == 4);
  EXPECT_TRUE(accepts(trace, {9}));
  EXPECT_FALSE(accepts(trace, {10}));
  EXPECT_FALSE(accepts(trace, {4}));
}

TEST(ShapeTrace, AConversionToAnIntegerGuardsTheValueAndNamesTheLayer) {
  ShapeTrace trace;
  trace.current_layer = [] { return "pool"; };
  const int64_t half = trace.symbol(8) / 2;
  EXPECT_EQ(half, 4);
  EXPECT_TRUE(accepts(trace, {9}));
  SymbolValues values;
  std::string reason;
  EXPECT_FALSE(trace.evaluate(Shape{10}, values, &reason));
  EXPECT_THAT(reason, HasSubstr("layer 'pool' was planned for a size equal to 4, which is now 5"));
}

TEST(ShapeTrace, AnOverflowForAnotherShapeIsRefused) {
  ShapeTrace trace;
  const SymInt length = trace.symbol(2);
  EXPECT_EQ((length * length * length).hint(), 8);
  EXPECT_TRUE(accepts(trace, {int64_t{1} << 20}));
  EXPECT_FALSE(accepts(trace, {int64_t{1} << 21}));
}

/// Runs a random program of arithmetic and branches, and returns every number that it computes.
template <class Integer>
std::vector<Integer> random_program(unsigned seed, std::vector<Integer> numbers) {
  std::mt19937 random(seed);
  for (int step = 0; step < 10; ++step) {
    const Integer a = numbers[random() % numbers.size()];
    const Integer b = numbers[random() % numbers.size()];
    const auto small = static_cast<int64_t>(random() % 5 + 1);
    switch (random() % 8) {
      case 0: numbers.push_back(a + b); break;
      case 1: numbers.push_back(a - b - small); break;
      case 2: numbers.push_back(a * numbers[random() % 2]); break;
      case 3: numbers.push_back(a * small); break;
      case 4: numbers.push_back(a / small); break;
      case 5: numbers.push_back(a % small); break;
      case 6: numbers.push_back(b == 0 ? a : a / b); break;
      default: numbers.push_back(a < b ? a + small : b);
    }
  }
  return numbers;
}

TEST(ShapeTrace, WhereTheGuardsHoldTheFormulasGiveWhatIntegersWould) {
  std::mt19937 random(1);
  const auto extent = [&] { return static_cast<int64_t>(random() % 12); };
  int accepted = 0;
  for (unsigned seed = 0; seed < 300; ++seed) {
    ShapeTrace trace;
    const auto traced = random_program<SymInt>(seed, {trace.symbol(extent()), trace.symbol(7)});
    for (int trial = 0; trial < 20; ++trial) {
      const Shape symbols{extent(), extent()};
      SymbolValues values;
      if (!trace.evaluate(symbols, values)) continue;
      ++accepted;
      Shape results(traced.size());
      std::ranges::transform(traced, results.begin(), std::cref(values));
      ASSERT_EQ(results, random_program<int64_t>(seed, symbols)) << "seed " << seed;
    }
  }
  EXPECT_GT(accepted, 2000);
}

}  // namespace
}  // namespace falconet
