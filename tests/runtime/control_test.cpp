// Cuts, branches, calls and loops.

#include "runtime/sources.hpp"

namespace falconet::testing {
namespace {

Value first_elements(const Values& in) { return ops::slice(in[0], 0, {0, in[1].integer()}); }

Value is_below(Value x, double bound) {
  return ops::map(ops::Scalar::less, {x, ops::scalar_like(x, bound)});
}

TEST(Cut, AShapeMayDependOnData) {
  Session session(non_zeros_plus_one());
  EXPECT_THAT(numbers_of(session.run({floats({0, 4, 5})})[0]), ElementsAre(5, 6));
  EXPECT_THAT(numbers_of(session.run({floats({7, 0, 8})})[0]), ElementsAre(8, 9));
  EXPECT_EQ(plan_count(session), 2);
  EXPECT_THAT(numbers_of(session.run({floats({0, 0, 0})})[0]), ElementsAre());
  EXPECT_THAT(numbers_of(session.run({floats({1, 2, 3})})[0]), ElementsAre(2, 3, 4));
}

TEST(Cut, AnOperatorMayReadSeveralValuesAndEachCutsOnce) {
  RegionMaker main;
  const Slot x = main.input();
  const Slot start = main.input();
  const Slot count = main.input();
  const Slot part = main.apply("part", {x, start, count}, [](const Values& in) {
    const int64_t first = in[1].integer();
    return ops::slice(in[0], 0, {first, in[2].integer() + in[1].integer() - first});
  });
  const Slot head = main.apply("head", {x, count}, first_elements);
  Session session(model_of(main.finish({part, head}),
                           {vector_named("x"), integer_named("start"), integer_named("count")}));
  const auto outputs = session.run({floats({1, 2, 3, 4}), integer(1), integer(2)});
  EXPECT_THAT(numbers_of(outputs[0]), ElementsAre(2, 3));
  EXPECT_THAT(numbers_of(outputs[1]), ElementsAre(1, 2));
  EXPECT_EQ(plan_count(session), 3);
  EXPECT_THAT(numbers_of(session.run({floats({1, 2, 3, 4}), integer(2), integer(1)})[0]),
              ElementsAre(3));
}

TEST(Cut, ConstantsAndSequencesCrossIt) {
  RegionMaker main;
  const Slot x = main.input();
  const Slot list = main.apply("list", {x}, [](const Values& in) {
    Graph& graph = in[0].graph();
    return graph.sequence({in[0], in[0] * 2, graph.reals({7}, {DType::float32, {1}})});
  });
  const Slot item = main.apply("at", {list, main.input()}, [](const Values& in) {
    EXPECT_TRUE(in[0].items().back().is_constant());
    return in[0].items().at(in[1].integer());
  });
  Session session(model_of(main.finish({item}), {vector_named("x"), integer_named("i")}));
  for (int i = 0; const double expected : {3, 6, 7}) {
    EXPECT_THAT(numbers_of(session.run({floats({3}), integer(i++)})[0]), ElementsAre(expected));
  }
  EXPECT_THAT(error_of([&] { session.run({floats({3}), integer(3)}); }),
              HasSubstr("TEST 'at' on a sequence of 3, int64[]"));
}

TEST(If, NeverLooksAtTheDeadBranch) {
  RegionMaker main;
  const If branches{region_of(1, [](const Values& in) { return in[0] + 1; }),
                    region_of(1, [](const Values&) -> Value { unsupported("it is broken"); })};
  Session session(model_of(main.finish(main.add("if", {main.input(), main.input()}, 1, branches)),
                           {integer_named("flag"), vector_named("x")}));
  EXPECT_THAT(numbers_of(session.run({integer(1), floats({1})})[0]), ElementsAre(2));
  EXPECT_EQ(error_of([&] { session.run({integer(0), floats({1})}); }),
            "TEST 'only' on float32[1]: it is broken");
}

TEST(If, MayHaveACutInsideABranchInsideACall) {
  RegionMaker inner;
  const If branches{region_of(2, first_elements),
                    region_of(2, [](const Values& in) { return -in[0]; })};
  const Call call{
      inner.finish(inner.add("if", {inner.input(), inner.input(), inner.input()}, 1, branches))};
  RegionMaker main;
  const Slots inputs{main.input(), main.input(), main.input()};
  const Slot before =
      main.apply("before", {inputs[1]}, [](const Values& in) { return in[0] * 10; });
  const Slot result = main.add("call", inputs, 1, call)[0];
  const Slot after =
      main.apply("after", {result, before}, [](const Values& in) { return ops::concat(in, 0); });
  Session session(model_of(main.finish({after}),
                           {integer_named("flag"), vector_named("x"), integer_named("n")}));
  const auto run = [&](int flag, int count) {
    return numbers_of(session.run({integer(flag), floats({1, 2}), integer(count)})[0]);
  };
  EXPECT_THAT(run(1, 1), ElementsAre(1, 10, 20));
  EXPECT_THAT(run(1, 2), ElementsAre(1, 2, 10, 20));
  EXPECT_THAT(run(0, 1), ElementsAre(-1, -2, 10, 20));
}

/// Calls `body` `copies` times over, at each of `depth` levels.
Model nested_calls(int depth, int copies) {
  RegionMaker innermost;
  SharedRegion body = innermost.finish({innermost.input()});
  for (int level = 0; level < depth; ++level) {
    RegionMaker caller;
    Slots x{caller.input()};
    for (int i = 0; i < copies; ++i) x = caller.add("call", x, 1, Call{body});
    body = caller.finish(x);
  }
  return model_of(body, {{"x", DType::float32, Shape{1}}});
}

TEST(Call, IsLimitedInDepthAndInlinedSize) {
  EXPECT_THAT(numbers_of(Session(nested_calls(100, 1)).run({floats({3})})[0]), ElementsAre(3));
  EXPECT_THAT(error_of([] { Session{nested_calls(101, 1)}; }), HasSubstr("more than 100 deep"));
  EXPECT_THAT(error_of([] { Session{nested_calls(60, 2)}; }),
              HasSubstr("more than 1000000 operators"));
}

TEST(Loop, CarriesAndStacksForAnyTripCount) {
  Session session(doubling_loop());
  auto outputs = session.run({integer(3), floats({1, 3})});
  EXPECT_THAT(numbers_of(outputs[0]), ElementsAre(8, 24));
  EXPECT_EQ(outputs[1].shape(), (Shape{3, 2}));
  EXPECT_THAT(numbers_of(outputs[1]), ElementsAre(1, 3, 2, 6, 4, 12));
  EXPECT_EQ(plan_count(session), 3);

  outputs = session.run({integer(40), floats({1, 3})});
  const Numbers rows = numbers_of(outputs[1]);
  for (int i = 0; i < 40; ++i) EXPECT_EQ(rows.at(2 * i + 1), 3.0 * (int64_t{1} << i));

  outputs = session.run({integer(0), floats({1, 3})});
  EXPECT_THAT(numbers_of(outputs[0]), ElementsAre(1, 3));
  EXPECT_EQ(outputs[1].shape(), (Shape{0, 2}));
}

/// Adds the counter and an invariant weight to x, `trips` times.
Model counting_loop(double trips) {
  RegionMaker body;
  const Slot i = body.input();
  const Slot condition = body.input();
  const Slot sum = body.apply("add", {i, body.input(), body.input()}, [](const Values& in) {
    EXPECT_TRUE(in[2].is_constant());
    return in[1] + ops::cast(in[0], DType::float32) + in[2];
  });
  RegionMaker main;
  const Slots inputs{main.constant({trips}, {DType::int64, {}}), no_slot, main.input(),
                     main.constant({1}, {DType::float32, {}})};
  return model_of(main.finish(main.add("loop", inputs, 1, Loop{body.finish({condition, sum}), 1})),
                  {vector_named("x")});
}

TEST(Loop, IsUnrolledOnlyWhileItIsShort) {
  Session unrolled(counting_loop(10));
  EXPECT_THAT(numbers_of(unrolled.run({floats({100})})[0]), ElementsAre(155));
  EXPECT_EQ(plan_count(unrolled), 1);
  Session executed(counting_loop(2000));
  EXPECT_THAT(numbers_of(executed.run({floats({100})})[0]), ElementsAre(100 + 1000 * 2001));
  EXPECT_EQ(plan_count(executed), 3);
}

TEST(Loop, EndsByDataAndMayGrowWhatItCarries) {
  RegionMaker body;
  body.input();
  body.input();
  const Slot x = body.input();
  const Slot list = body.input();
  const Slot longer = body.apply("grow", {x}, [](const Values& in) {
    return ops::concat({ops::slice(in[0], 0, {0, 1}) * 3, in[0]}, 0);
  });
  const Slot more = body.apply(
      "test", {longer}, [](const Values& in) { return is_below(ops::take(in[0], 0, 0), 20); });
  const Slot appended = body.apply("append", {list, x}, [](const Values& in) {
    Values items = in[0].items();
    items.push_back(in[1]);
    return in[1].graph().sequence(items);
  });
  RegionMaker main;
  const Slot start = main.input();
  const Slot empty =
      main.apply("empty", {start}, [](const Values& in) { return in[0].graph().sequence({}); });
  const Slots results =
      main.add("loop", {no_slot, main.constant({1}, {DType::boolean, {}}), start, empty}, 2,
               Loop{body.finish({more, longer, appended}), 2});
  const Slot joined = main.apply("join", {results[1]},
                                 [](const Values& in) { return ops::concat(in[0].items(), 0); });
  Session session(model_of(main.finish({results[0], joined}), {vector_named("x")}));
  const auto outputs = session.run({floats({1})});
  EXPECT_THAT(numbers_of(outputs[0]), ElementsAre(27, 9, 3, 1));
  EXPECT_THAT(numbers_of(outputs[1]), ElementsAre(1, 3, 1, 9, 3, 1));
  EXPECT_THAT(numbers_of(session.run({floats({7})})[0]), ElementsAre(21, 7));
}

TEST(Loop, MayLieInsideAnotherAndReadItsCounter) {
  RegionMaker inner;
  inner.input();
  const Slot inner_condition = inner.input();
  const Slot more = inner.apply("add", {inner.input()}, [](const Values& in) { return in[0] + 1; });
  RegionMaker outer;
  const Slot i = outer.input();
  const Slot condition = outer.input();
  const Slot sum = outer.add("inner", {i, no_slot, outer.input()}, 1,
                             Loop{inner.finish({inner_condition, more}), 1})[0];
  const Slot item = outer.apply(
      "take", {sum, i}, [](const Values& in) { return ops::take(in[0], 0, in[1].integer()); });
  RegionMaker main;
  const Loop loop{outer.finish({condition, sum, item}), 1};
  Session session(
      model_of(main.finish(main.add("outer", {main.input(), no_slot, main.input()}, 2, loop)),
               {integer_named("n"), vector_named("x")}));
  const auto outputs = session.run({integer(4), floats({10, 20, 30, 40})});
  EXPECT_THAT(numbers_of(outputs[0]), ElementsAre(16, 26, 36, 46));
  EXPECT_THAT(numbers_of(outputs[1]), ElementsAre(10, 21, 33, 46));
}

TEST(Loop, ThatNeverEndsIsStopped) {
  RegionMaker body;
  body.input();
  const Slots outputs{body.input(), body.input()};
  RegionMaker main;
  const Loop loop{body.finish(outputs), 1};
  Session session(
      model_of(main.finish(main.add("forever", {no_slot, no_slot, main.input()}, 1, loop)),
               {vector_named("x")}));
  EXPECT_THAT(error_of([&] { session.run({floats({1})}); }), HasSubstr("'forever' hasn't ended"));
}

TEST(Loop, RefusesRowsOfDifferentShapes) {
  RegionMaker body;
  const Slot i = body.input();
  const Slot condition = body.input();
  const Slot row = body.apply("head", {body.input(), i}, first_elements);
  RegionMaker main;
  const Loop loop{body.finish({condition, row}), 0};
  Session session(
      model_of(main.finish(main.add("loop", {main.input(), no_slot, main.input()}, 1, loop)),
               {integer_named("n"), vector_named("x")}));
  EXPECT_THAT(error_of([&] { session.run({integer(2), floats({1, 2})}); }),
              HasSubstr("iteration 1 gives float32[1], which can't be stacked"));
  EXPECT_EQ(session.run({integer(1), floats({1, 2})})[0].shape(), (Shape{1, 0}));
}

}  // namespace
}  // namespace falconet::testing
