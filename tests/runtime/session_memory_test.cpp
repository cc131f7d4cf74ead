// What a session keeps between runs, and when it gives that back.

#include <malloc.h>

#include "ops/linear/contraction.hpp"
#include "ops/linear/fourier.hpp"
#include "ops/linear/resize.hpp"
#include "ops/reduction/reduction.hpp"
#include "runtime/allocations.hpp"
#include "runtime/sources.hpp"

namespace falconet::testing {
namespace {

constexpr int64_t large = 1 << 20;

/// x -> twice its running sum, in two stages, so that it needs both the arena and the pool.
Model two_stages() {
  RegionMaker main;
  const Slot x = main.input();
  const Slot sums = main.apply("sums", {x}, [](const Values& in) {
    return in[0].graph().apply(ops::Scan(), {in[0] + 1}) * 2;
  });
  const Slot y = main.apply("cut", {sums, main.input()},
                            [](const Values& in) { return in[0] + in[1].real(); });
  return model_of(main.finish({y}), {vector_named("x"), integer_named("n")});
}

std::vector<Tensor> inputs_of(int64_t length) {
  return {Tensor(DType::float32, {length}), integer(0)};
}

size_t held_by(const Session& session) {
  const Executor& executor = session.impl().executor;
  return executor.workspace.arena.size() + executor.pool.size();
}

TEST(SessionMemory, ALargeInputsMemoryIsGivenBack) {
  Session session(two_stages());
  session.run(inputs_of(large));
  EXPECT_GE(session.impl().executor.workspace.arena.size(), 4 * large);
  EXPECT_GE(session.impl().executor.pool.size(), 4 * large);
  for (int i = 0; i < 2 * MemoryTrimmer::shortest_window; ++i) {
    ASSERT_THAT(numbers_of(session.run(inputs_of(3))[0]), ElementsAre(2, 4, 6));
  }
  EXPECT_LT(held_by(session), 4096);
  EXPECT_EQ(numbers_of(session.run(inputs_of(large))[0]).back(), 2 * large);
}

TEST(SessionMemory, SizesThatAlternateSoonKeepTheirMemory) {
  for (const int period : {2, 20, 100}) {
    Session session(two_stages());
    int trims = 0;
    for (int i = 0; i < 8 * period; ++i) {
      const size_t before = held_by(session);
      session.run(inputs_of(i % period == 0 ? large / 4 : 3));
      trims += held_by(session) < before ? 1 : 0;
    }
    EXPECT_LE(trims, period == 2 ? 0 : 2) << period;
  }
}

TEST(SessionMemory, APreparedShapeKeepsItsPlansAndMemory) {
  Session session(two_stages());
  const std::vector<Tensor> inputs = inputs_of(large);
  std::vector<Tensor> outputs = session.prepare_for(inputs);
  for (size_t i = 1; i <= PlanCache::max_plans; ++i) {
    session.run({Tensor(DType::float32, {1}), integer(static_cast<double>(i))});
  }
  EXPECT_EQ(allocations_in([&] { session.run(inputs, outputs); }), 0);
  EXPECT_GE(held_by(session), 8 * large);
}

TEST(SessionMemory, ALargeRunAmongPreparedOnesGivesItsMemoryBackItself) {
  Session session(two_stages());
  const std::vector<Tensor> inputs = inputs_of(100);
  std::vector<Tensor> outputs = session.prepare_for(inputs);
  const size_t prepared = held_by(session);
  const auto allocations_in_prepared_runs = [&] {
    return allocations_in([&] {
      for (int i = 0; i < 100; ++i) session.run(inputs, outputs);
    });
  };
  session.run(inputs_of(large));
  EXPECT_EQ(held_by(session), prepared);
  EXPECT_EQ(allocations_in_prepared_runs(), 0);

  // It has come again, so now its memory stays, and prepared runs don't free it.
  session.run(inputs_of(large));
  EXPECT_EQ(allocations_in_prepared_runs(), 0);
  EXPECT_GE(held_by(session), 8 * large);
}

TEST(SessionMemory, AUsedSessionRunsWhatAFreshOneDoes) {
  const std::vector<Tensor> inputs = inputs_of(large);
  const auto runs_within = [&](size_t limit, bool is_used, bool prepares) {
    const Model model = within(std::make_shared<Budget>(Limits{.memory = limit}), two_stages);
    Session session(model);
    for (int64_t length = large / 2; is_used && length > 100; length /= 2) {
      session.prepare_for(inputs_of(length));
    }
    return error_of([&] { prepares ? session.prepare_for(inputs) : session.run(inputs); }) ==
           "no error";
  };
  for (const bool prepares : {false, true}) {
    size_t limit = 8 * large + 4096;
    ASSERT_FALSE(runs_within(limit, false, prepares));
    while (!runs_within(limit, false, prepares)) limit += 4 * large;
    EXPECT_TRUE(runs_within(limit, true, prepares)) << limit;
  }
}

Value ones(Graph& graph, const Shape& shape) {
  return graph.reals(Numbers(element_count(shape), 1), {DType::float32, shape});
}

TEST(SessionMemory, ThePlanCacheCountsWhatPlansHold) {
  if (!can_count_allocations()) GTEST_SKIP() << "a sanitizer has replaced the allocator";
  const auto convolution = [](int64_t size, int64_t groups) {
    return [=](const Values& in) {
      ops::Conv op;
      op.window = {{.size = size}, {.size = size}};
      op.groups = groups;
      return ops::conv(in[0], ones(in[0].graph(), {16, size, size, 16 / groups}), {}, op);
    };
  };
  const std::map<std::string, std::function<Value(const Values&)>> layers = {
      {"convolution", convolution(2, 1)},
      {"depthwise", convolution(3, 16)},
      {"staged depthwise", convolution(4, 16)},
      {"pool",
       [](const Values& in) {
         ops::Pool op;
         op.window = {{.size = 4}, {.size = 4}};
         return ops::pool(in[0], op);
       }},
      {"resize",
       [](const Values& in) {
         return ops::resize_image(in[0], 5, 2 * in[0].dim(2), ops::Filter::linear, false, true);
       }},
      {"fft",
       [](const Values& in) {
         const Value pairs = ops::reshape(in[0], {32, in[0].dim(2), 2});
         return ops::fft(pairs, 1, pairs.dim(1), false);
       }},
      {"folded",
       [](const Values& in) {
         return in[0] * (ops::filled(in[0].graph(), {DType::float32, {in[0].dim(2), 1}}, 1) + 1);
       }},
      {"many steps",
       [](const Values& in) {
         Value x = in[0];
         for (int i = 0; i < 8; ++i) x = x.graph().apply(ops::Scan(), {x * x + 1});
         return x;
       }},
  };
  const auto in_use = [] { return static_cast<double>(mallinfo2().uordblks + mallinfo2().hblkhd); };
  for (const char* backend : {"cpu", "reference"}) {
    for (const auto& [name, layer] : layers) {
      Session session(model_of(region_of(1, layer), {{"x", DType::float32, Shape{1, 4, -1, 16}}}),
                      {.backend = backend, .threads = 1});
      const Executor& executor = session.impl().executor;
      const auto run = [&](int64_t width) {
        session.run({Tensor(DType::float32, {1, 4, width, 16})});
      };
      // The second shape makes the template, which is no part of a plan.
      run(400);
      run(399);
      const double used_before = in_use() - static_cast<double>(held_by(session));
      const size_t counted_before = executor.plans.footprint();
      for (int64_t width = 300; width < 360; ++width) run(width);
      const double used = in_use() - static_cast<double>(held_by(session)) - used_before;
      const auto counted = static_cast<double>(executor.plans.footprint() - counted_before);
      EXPECT_NEAR(counted / used, 1.1, 0.4) << name << " on " << backend;
    }
  }
}

}  // namespace
}  // namespace falconet::testing
