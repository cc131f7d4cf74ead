#include <random>

#include "backends/arena_plan.hpp"
#include "passes/optimise.hpp"
#include "runtime/sources.hpp"

namespace falconet::testing {
namespace {

TEST(ArenaPlan, NoTwoLiveBlocksOverlap) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 60; ++trial) {
    // Long lives crowd the arena beyond the blocks that may share it.
    const size_t longest = trial % 2 == 0 ? 6 : 100;
    std::vector<Lifetime> blocks(random() % 250);
    for (Lifetime& block : blocks) {
      block = {random() % (size_t{1} << random() % 16), random() % 100};
      block.last = block.first + random() % longest;
    }
    const ArenaPlan plan = plan_arena(blocks);
    for (size_t a = 0; a < blocks.size(); ++a) {
      ASSERT_EQ(plan.offsets[a] % arena_alignment, 0);
      ASSERT_LE(plan.offsets[a] + blocks[a].size, plan.size);
      for (size_t b = 0; b < a; ++b) {
        ASSERT_TRUE(blocks[a].last < blocks[b].first || blocks[b].last < blocks[a].first ||
                    plan.offsets[a] + blocks[a].size <= plan.offsets[b] ||
                    plan.offsets[b] + blocks[b].size <= plan.offsets[a]);
      }
    }
  }
}

TEST(ArenaPlan, AChainTakesTwoBlocksHoweverLongAndCrowded) {
  std::vector<Lifetime> blocks(5000, {64, 0, 50'000});
  for (size_t step = 0; step < 50'000; ++step) blocks.push_back({1024, step, step + 1});
  EXPECT_EQ(plan_arena(blocks).size, 5000 * 64 + 2 * 1024);
}

MemoryPlan plan_of(const std::function<Value(Value)>& function) {
  Graph graph(evaluate);
  graph.outputs = {function(graph.input({DType::float32, {4, 16}}))};
  const auto lowered = lower(graph, [](const Node&) { return false; });
  WeightCache weights;
  Placement placement({.backend = "reference"});
  const Uses uses(*lowered);
  const DenormalUsers users(uses, weights);
  return plan_memory(*lowered, placement.compile({*lowered, uses, weights}, users).steps);
}

TEST(MemoryPlan, ContiguousSlicesAndConcatenationsCopyNothing) {
  const MemoryPlan plan = plan_of([](Value x) {
    const Values parts = ops::split(x, 0, {1, 3});
    return ops::concat({ops::reshape(parts[1] + 1, {48}), ops::reshape(parts[0] * 2, {16})}, 0);
  });
  EXPECT_EQ(plan.steps.size(), 2);
  EXPECT_EQ(plan.arena_size, 0);
}

TEST(MemoryPlan, OnlyThePartsThatCantBeWrittenInPlaceAreCopied) {
  const MemoryPlan plan = plan_of([](Value x) { return ops::concat({x + 1, x}, 0); });
  ASSERT_EQ(plan.steps.size(), 2);
  EXPECT_EQ(plan.steps[1].inputs.size(), 1);
  EXPECT_EQ(plan.arena_size, 0);
}

/// A tangle of views, slices, concatenations and arithmetic on int32 vectors.
Values tangle(Value x, unsigned seed) {
  std::mt19937 random(seed);
  Values values{x, x.graph().integers({5, 6, 7}, {DType::int32, {3}})};
  const auto any = [&] {
    return values[values.size() - 1 - random() % std::min<size_t>(values.size(), 6)];
  };
  const auto below = [&](int64_t bound) { return static_cast<int64_t>(random() % bound); };
  const std::function<Value(Value)> moves[] = {
      [&](Value v) { return v + static_cast<double>(below(100) + 1); },
      [&](Value v) { return v - ops::take(any(), 0, 0); },
      [&](Value v) { return ops::reverse(v, {0}); },
      [&](Value v) { return ops::reshape(ops::reshape(v, {1, -1}) + 1, {-1}); },
      [&](Value v) { return v.size() > 100 ? v : ops::concat({v, any()}, 0); },
      [&](Value v) { return v.size() > 100 ? v : ops::concat({any(), v, any()}, 0); },
      [&](Value v) {
        const int64_t start = below(v.size());
        return ops::slice(v, 0, {start, 1 + below(v.size() - start)});
      },
      [&](Value v) {
        if (v.size() == 1) return v;
        const Value bytes = ops::bitcast(v, {DType::uint8, {4 * v.size()}});
        const Value shifted = ops::slice(bytes, 0, {1, 4 * (v.size() - 1)});
        return ops::bitcast(shifted, {DType::int32, {v.size() - 1}});
      },
  };
  while (values.size() < 16) {
    const auto& move = moves[random() % std::size(moves)];
    values.push_back(move(any()));
  }
  return {values.back(), any(), values[random() % values.size()]};
}

TEST(MemoryPlan, SharingMemoryNeverChangesAResult) {
  const std::vector<int64_t> numbers{3, 1, 4, 1, 5, 9, 2, 6};
  const Tensor input = tensor_of({numbers.begin(), numbers.end()}, DType::int32, {8});
  for (unsigned seed = 0; seed < 400; ++seed) {
    RegionMaker main;
    const Translation translation = [=](const Operands& on) { return tangle(on.inputs[0], seed); };
    const Model model = model_of(main.finish(main.add("tangle", {main.input()}, 3, translation)),
                                 {{"x", DType::int32, Shape{8}}});
    const auto outputs =
        Session(model, {.backend = seed % 2 == 0 ? "cpu" : "reference"}).run({input});

    // Constant folding gives every value memory of its own.
    Graph folded(evaluate);
    const Values expected = tangle(folded.integers(numbers, {DType::int32, {8}}), seed);
    for (size_t i = 0; i < outputs.size(); ++i) {
      ASSERT_EQ(numbers_of(outputs[i]), expected[i].reals()) << "seed " << seed;
    }
  }
}

TEST(MemoryPlan, ALargeCopyIsSharedAmongTasks) {
  Session session(
      model_of(region_of(1, [](const Values& in) { return ops::concat({in[0], -in[0]}, 0); }),
               {vector_named("x")}));
  Numbers numbers(200'003);
  for (double next = 0; double& number : numbers) number = ++next;
  Numbers result = numbers_of(session.run({floats(numbers)})[0]);
  EXPECT_EQ(result.back(), -numbers.back());
  result.resize(numbers.size());
  EXPECT_EQ(result, numbers);
}

}  // namespace
}  // namespace falconet::testing
