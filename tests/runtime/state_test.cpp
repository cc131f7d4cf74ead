#include "ops/movement/indexing.hpp"
#include "runtime/sources.hpp"

namespace falconet::testing {
namespace {

Numbers first_output(Session& session, const std::vector<Tensor>& inputs) {
  return numbers_of(session.run(inputs).at(0));
}

TEST(State, LastsUntilResetAndPrepareLeavesIt) {
  Session session(running_sum());
  session.prepare({{2}});
  EXPECT_THAT(first_output(session, {floats({1, 2})}), ElementsAre(1, 2));
  EXPECT_THAT(numbers_of(session.prepare_for({floats({5, 5})})[0]), ElementsAre(6, 7));
  EXPECT_THAT(first_output(session, {floats({1, 2})}), ElementsAre(2, 4));
  session.reset();
  EXPECT_THAT(first_output(session, {floats({1, 2})}), ElementsAre(1, 2));
}

TEST(State, IsSetByTheInitialiserAndNeverRefersToTheCallersMemory) {
  RegionMaker initialiser;
  const Translation exchange = [](const Operands& operands) {
    return Values{std::exchange(operands.states[0], operands.inputs[0])};
  };
  initialiser.add("set", {initialiser.constant({7}, {DType::float32, {1}})}, 0, exchange);
  RegionMaker main;
  Session session(model_of(main.finish(main.add("delay", {main.input()}, 1, exchange)),
                           {vector_named("x")}, {{"last"}}, initialiser.finish({})));
  Tensor input = floats({1, 2});
  EXPECT_THAT(first_output(session, {input}), ElementsAre(7));
  input.values<float>()[0] = 3;
  EXPECT_THAT(first_output(session, {input}), ElementsAre(1, 2));
  session.reset();
  EXPECT_THAT(first_output(session, {input}), ElementsAre(7));
}

TEST(State, AdvancesOnceAcrossACutAndNotAtAllInAFailedRun) {
  RegionMaker main;
  const Slots inputs{main.input(), main.input()};
  const Translation count = [](const Operands& operands) {
    operands.states[0] = operands.states[0] + 1;
    return Values{ops::slice(operands.states[0], 0, {0, operands.inputs[0].integer()})};
  };
  const Slot head = main.add("count", {inputs[0]}, 1, count)[0];
  const Slot item = main.apply("lookup", {head, inputs[1]},
                               [](const Values& in) { return ops::gather(in[0], in[1], 0); });
  Session session(model_of(main.finish({item}), {integer_named("n"), integer_named("i")},
                           {state_of({10, 20, 30})}));
  EXPECT_THAT(first_output(session, {integer(2), integer(1)}), ElementsAre(21));
  EXPECT_THAT(error_of([&] { session.run({integer(2), integer(55)}); }),
              AllOf(HasSubstr("layer 'lookup'"), HasSubstr("55")));
  EXPECT_THAT(first_output(session, {integer(2), integer(1)}), ElementsAre(22));
}

TEST(State, MayChangeInsideALoop) {
  RegionMaker body;
  body.input();
  const Slot condition = body.input();
  body.add("count", {}, 0, [](const Operands& operands) {
    operands.states[0] = operands.states[0] + 1;
    return Values{};
  });
  RegionMaker main;
  main.add("loop", {main.input(), no_slot}, 0, Loop{body.finish({condition})});
  const Slots read =
      main.add("read", {}, 1, [](const Operands& operands) { return operands.states; });
  Session session(model_of(main.finish(read), {integer_named("n")}, {state_of({0})}));
  EXPECT_THAT(first_output(session, {integer(3)}), ElementsAre(3));
  EXPECT_THAT(first_output(session, {integer(4)}), ElementsAre(7));
}

TEST(Tie, FeedsAnOutputBackAndTakesItsBatchFromTheInputs) {
  Session session(tied_sum(), {.state = {{"total", "y0"}}});
  ASSERT_EQ(session.inputs().size(), 1);
  const Tensor one = tensor_of({1, 2}, DType::float32, {1, 2});
  const Tensor two = tensor_of({1, 2, 3, 4}, DType::float32, {2, 2});
  session.run({one})[0].values<float>()[0] = 100;
  EXPECT_THAT(first_output(session, {one}), ElementsAre(2, 4));
  EXPECT_THAT(error_of([&] { session.run({two}); }), HasSubstr("'x' [2, 2], 'total' [1, 2]"));

  session.reset();
  session.prepare({{3, 2}});
  EXPECT_THAT(first_output(session, {two}), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(first_output(session, {two}), ElementsAre(2, 4, 6, 8));
  session.reset();
  EXPECT_THAT(first_output(session, {one}), ElementsAre(1, 2));
}

TEST(Tie, MayGrow) {
  const Model model = model_of(region_of(2, [](const Values& in) { return ops::concat(in, 0); }),
                               {vector_named("past"), vector_named("x")});
  Session session(model, {.state = {{"past", "y0"}}});
  EXPECT_THAT(first_output(session, {floats({1, 2})}), ElementsAre(1, 2));
  EXPECT_THAT(first_output(session, {floats({3})}), ElementsAre(1, 2, 3));
}

TEST(Tie, ThatContradictsItselfFailsInTheFirstRun) {
  const Model model = model_of(region_of(2, [](const Values& in) { return ops::concat(in, 0); }),
                               {{"past", DType::float32, Shape{2}}, vector_named("x")});
  Session session(model, {.state = {{"past", "y0"}}});
  EXPECT_THAT(error_of([&] { session.run({floats({1})}); }),
              HasSubstr("the input is float32[2], but the output came out as float32[3]"));
  EXPECT_THAT(numbers_of(session.get_state("past")), ElementsAre(0, 0));
}

TEST(Tie, IsPreparedThoughTheInputsSuitOnlyItsPresentLength) {
  const auto masked = [](const Values& in) {
    const Value present = ops::concat({in[0], in[1]}, 0);
    require(present.shape() == in[2].shape(), "the mask doesn't suit the cache");
    return present * in[2];
  };
  Session session(model_of(region_of(3, masked),
                           {vector_named("past"), vector_named("x"), vector_named("mask")}),
                  {.state = {{"past", "y0"}}});
  session.prepare({{2}, {2}});
  EXPECT_THAT(first_output(session, {floats({1, 2}), floats({3, 4})}), ElementsAre(3, 8));
}

TEST(Tie, NeedsNoNewTemplateWhenItsCapacityGrows) {
  const Model model =
      model_of(region_of(2, [](const Values& in) { return ops::concat(in, 1); }),
               {{"past", DType::float32, Shape{2, -1}}, {"x", DType::float32, Shape{2, 1}}});
  Session session(model, {.state = {{"past", "y0"}}, .omit_tied_outputs = true});
  Numbers expected(600);
  int64_t compiled = 0;
  for (int i = 0; i < 300; ++i) {
    if (i == 8) compiled = session.planning().compiled;
    expected[i] = i;
    expected[300 + i] = -i;
    session.run({tensor_of({expected[i], expected[300 + i]}, DType::float32, {2, 1})});
  }
  EXPECT_EQ(session.planning().compiled, compiled);
  EXPECT_EQ(numbers_of(session.get_state("past")), expected);
}

TEST(Tie, MayBeLeftOutOfTheOutputs) {
  Session session(tied_sum(), {.state = {{"total", "y0"}}, .omit_tied_outputs = true});
  EXPECT_TRUE(session.outputs().empty());
  const Tensor x = tensor_of({1, 2}, DType::float32, {1, 2});
  for (int run = 0; run < 3; ++run) EXPECT_TRUE(session.run({x}).empty());
  EXPECT_THAT(numbers_of(session.get_state("total")), ElementsAre(3, 6));
}

TEST(State, OfTheModelsOwnIsAppendedToInPlaceAndTruncated) {
  RegionMaker main;
  const Translation append = [](const Operands& operands) {
    operands.states[0] = ops::concat({operands.states[0], operands.inputs[0]}, 0);
    return Values{operands.inputs[0]};
  };
  Session session(model_of(main.finish(main.add("log", {main.input()}, 1, append)),
                           {vector_named("x")}, {state_of({7})}));
  const std::string name = session.state_names().at(0);
  std::vector<std::string> steps;
  session.impl().executor.workspace.observer = [&](const StepRun& run) {
    steps.push_back(run.step.name);
  };
  session.run({floats({1, 2})});
  EXPECT_THAT(steps, ElementsAre(HasSubstr("Append")));
  session.truncate_state(2);
  session.run({floats({3})});
  EXPECT_THAT(numbers_of(session.get_state(name)), ElementsAre(7, 1, 3));
  EXPECT_THAT(error_of([&] { session.set_state(name, integer(1)); }), HasSubstr("is int64[]"));
  session.reset();
  EXPECT_THAT(numbers_of(session.get_state(name)), ElementsAre(7));
}

TEST(Tie, NeedsOneTypeAtBothEnds) {
  EXPECT_EQ(error_of([] { Session(doubling_loop(), {.state = {{"n", "y0"}}}); }),
            "input 'n' can't be fed from output 'y0': one is int64, the other float32");
}

}  // namespace
}  // namespace falconet::testing
