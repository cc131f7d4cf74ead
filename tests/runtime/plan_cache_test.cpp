#include "ops/linear/contraction.hpp"
#include "ops/movement/generate.hpp"
#include "runtime/sources.hpp"

namespace falconet::testing {
namespace {

TEST(PlanCache, ANewShapeOrSessionPacksNoWeights) {
  RegionMaker main;
  const Slots inputs{main.input(),
                     main.constant(Numbers(64 * 64, 0.5), {DType::float32, {64, 64}})};
  const Slot y = main.apply("dense", inputs, [](const Values& in) {
    return ops::matmul(in[0], ops::transpose(in[1] * 2, {1, 0}));
  });
  const Model model = model_of(main.finish({y}), {{"x", DType::float32, Shape{-1, 64}}});
  for (const char* backend : {"cpu", "reference"}) {
    Session session(model, {.backend = backend});
    session.prepare({{8, 64}});
    const size_t made = model.impl()->weights.entries_made();
    EXPECT_GT(made, 0);
    for (const int64_t rows : {1, 2, 33, 200}) session.prepare({{rows, 64}});
    Session(model, {.backend = backend}).prepare({{5, 64}});
    EXPECT_EQ(model.impl()->weights.entries_made(), made) << backend;
  }
}

TEST(PlanCache, HoldsALimitedNumberOfPlans) {
  const auto add_value = [](const Values& in) { return in[0] + in[1].real(); };
  Session session(model_of(region_of(2, add_value), {vector_named("x"), integer_named("n")}));
  for (int n = 0; n < static_cast<int>(PlanCache::max_plans) + 50; ++n) {
    ASSERT_THAT(numbers_of(session.run({floats({1}), integer(n)})[0]), ElementsAre(n + 1));
  }
  EXPECT_EQ(plan_count(session), PlanCache::max_plans);
}

TEST(PlanCache, DropsTheLeastRecentlyUsedOfPlansThatHoldMuch) {
  // Each plan has a constant of its own, of which `min_plans` exceed the limit.
  const auto large_constant = [&](const Values& in) {
    const int64_t size = PlanCache::max_footprint / PlanCache::min_plans + in[0].size();
    return ops::iota(in[0].graph(), size / 8 + in[0].size(), DType::int64);
  };
  Session session(model_of(region_of(1, large_constant), {vector_named("x")}));
  const int count = PlanCache::min_plans + 4;
  for (int length = 1; length <= count; ++length) {
    session.prepare({{length}});
    session.prepare({{1}});
  }
  EXPECT_EQ(plan_count(session), PlanCache::min_plans);
  const auto plans_made = [&] { return session.planning().compiled + session.planning().derived; };
  EXPECT_EQ(plans_made(), count);
  session.prepare({{2}});
  EXPECT_EQ(plans_made(), count + 1);
}

}  // namespace
}  // namespace falconet::testing
