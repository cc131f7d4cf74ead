// A session that is shared, cancelled, and left running. `make test-threads` runs these under
// ThreadSanitizer.

#include <atomic>
#include <thread>

#include "falconet/falconet.h"
#include "falconet/falconet.hpp"
#include "runtime/sources.hpp"

namespace falconet::testing {
namespace {

constexpr const char* demo = "examples/fashion/model.onnx";

Tensor images(int64_t batch) {
  Tensor tensor(DType::float32, {batch, 1, 28, 28});
  int64_t i = batch;
  for (float& pixel : tensor.values<float>()) pixel = static_cast<float>(++i % 37) / 37;
  return tensor;
}

TEST(Threads, EightOnOneModelWithChangingShapesGiveTheResultsOfOne) {
  constexpr int batches = 5;
  std::vector<Numbers> expected;
  Session alone(Model(demo), {.threads = 1});
  for (int i = 0; i < batches; ++i) expected.push_back(numbers_of(alone.run({images(i + 1)})[0]));

  // A new model, so that they race to pack its weights.
  const Model model(demo);
  Session shared(model, {.threads = 2});
  std::vector<std::jthread> threads;
  for (int caller = 0; caller < 8; ++caller) {
    threads.emplace_back([&, caller] {
      Session own(model, {.threads = 1 + caller % 3});
      for (int turn = 0; turn < 6; ++turn) {
        const int i = (caller + turn) % batches;
        Session& session = turn % 3 == 2 ? shared : own;
        EXPECT_EQ(numbers_of(session.run({images(i + 1)})[0]), expected[i]);
      }
    });
  }
}

/// (n, x) -> x plus the sum of every x before it, after a loop that idles n times.
Model slow_running_sum() {
  const auto unbounded = std::make_shared<Budget>(Limits{.iterations = INT64_MAX});
  const CallContext watch(unbounded);
  RegionMaker body;
  body.input();
  const Slots carried{body.input(), body.input()};
  RegionMaker main;
  const Slot count = main.input();
  const Translation accumulate = [](const Operands& operands) {
    return Values{operands.states[0] = operands.states[0] + operands.inputs[0]};
  };
  const Slot sum = main.add("sum", {main.input()}, 1, accumulate).front();
  return model_of(
      main.finish(main.add("idle", {count, no_slot, sum}, 1, Loop{body.finish(carried), 1})),
      {integer_named("n"), vector_named("x")}, {state_of({0})});
}

TEST(Threads, OneMayCancelAnothersRunWhichLeavesTheStateAsItWas) {
  Session session(slow_running_sum());
  session.cancel();
  EXPECT_THAT(numbers_of(session.run({integer(3), floats({5})})[0]), ElementsAre(5));
  {
    const std::jthread canceller([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::yield()) session.cancel();
    });
    EXPECT_THAT(error_of([&] { session.run({integer(1e18), floats({100})}); }),
                HasSubstr("cancelled"));
  }
  EXPECT_THAT(numbers_of(session.run({integer(3), floats({1})})[0]), ElementsAre(6));
}

TEST(Timeout, EndsALoop) {
  Session session(slow_running_sum(), {.timeout = 0.05});
  EXPECT_THAT(error_of([&] { session.run({integer(1e18), floats({1})}); }),
              HasSubstr("timeout of 0.05 s"));
  EXPECT_THAT(error_of([] { Session(slow_running_sum(), {.timeout = -1}); }),
              HasSubstr("the timeout is -1"));
}

TEST(Limits, AndTimeoutsAreSetThroughTheCApi) {
  falconet_model_options limits{.struct_size = sizeof limits, .max_memory = 1000};
  falconet_model* model = nullptr;
  EXPECT_EQ(falconet_model_open(demo, &limits, &model), FALCONET_LIMIT);
  limits = {.struct_size = sizeof limits, .max_rank = 3};
  EXPECT_EQ(falconet_model_open(demo, &limits, &model), FALCONET_LIMIT);
  EXPECT_THAT(falconet_last_error(), HasSubstr("'rank'"));

  ASSERT_EQ(falconet_model_open(demo, nullptr, &model), FALCONET_OK);
  const falconet_session_options hurried{.struct_size = sizeof hurried, .timeout = 1e-9};
  falconet_session* session = nullptr;
  ASSERT_EQ(falconet_session_create(model, &hurried, &session), FALCONET_OK);
  const Shape shape{1, 1, 28, 28};
  const falconet_tensor zeros{FALCONET_FLOAT32, 4, shape.data()};
  EXPECT_EQ(falconet_session_prepare(session, &zeros, 1), FALCONET_CANCELLED);
  falconet_session_cancel(nullptr);
  falconet_session_free(session);
  falconet_model_free(model);
}

}  // namespace
}  // namespace falconet::testing
