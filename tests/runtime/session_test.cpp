#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <thread>

#include "ops/linear/contraction.hpp"
#include "runtime/sources.hpp"

namespace falconet::testing {
namespace {

Model plus_one(const TensorInfo& input = vector_named("x")) {
  return model_of(region_of(1, [](const Values& in) { return in[0] + 1; }), {input});
}

TEST(Session, RunsAnyShapeThatIsOpen) {
  Session session(plus_one());
  EXPECT_THAT(numbers_of(session.run({floats({1, 2})})[0]), ElementsAre(2, 3));
  EXPECT_THAT(numbers_of(session.run({floats({5})})[0]), ElementsAre(6));
  EXPECT_EQ(session.run({floats({})})[0].shape(), Shape{0});
  EXPECT_THAT(numbers_of(session.run({floats({3, 4})})[0]), ElementsAre(4, 5));
  EXPECT_EQ(plan_count(session), 3);
}

TEST(Session, SaysWhatIsWrongWithAnInput) {
  Session session(plus_one({"image", DType::float32, Shape{-1, 2}}));
  const auto error_for = [&](const std::vector<Tensor>& inputs) {
    return error_of([&] { session.run(inputs); });
  };
  EXPECT_EQ(error_for({Tensor(DType::float32, {1, 3})}),
            "input 'image' has the shape [1, 3], but the model needs [?, 2]");
  EXPECT_THAT(error_for({floats({1, 2})}), HasSubstr("has the shape [2]"));
  EXPECT_THAT(error_for({Tensor(DType::int8, {1, 2})}),
              HasSubstr("'image' is int8, but the model needs float32"));
  EXPECT_THAT(error_for({Tensor()}), HasSubstr("'image' is missing"));
  EXPECT_EQ(error_for({}), "0 inputs are given, but the model needs 1: 'image'");
  EXPECT_THAT(error_of([&] { session.prepare({{-1, 2}}); }), HasSubstr("'image' has the shape"));
}

TEST(Session, ChecksItsOptions) {
  const auto error_for = [](const SessionOptions& options) {
    return error_of([&] { Session(plus_one(), options); });
  };
  EXPECT_EQ(error_for({.backend = " Reference, "}), "no error");
  EXPECT_THAT(error_for({.backend = "abacus"}), HasSubstr("no backend named 'abacus'"));
  EXPECT_THAT(error_for({.backend = ""}), HasSubstr("no backend is named"));
  EXPECT_THAT(error_for({.threads = -1}), HasSubstr("-1 threads"));
  EXPECT_THAT(error_for({.state = {{"h", "y0"}}}),
              HasSubstr("no input named 'h'; its inputs are: 'x'"));
}

TEST(Session, NamesTheOperatorThatFailsAndDoesSoEarlyWhereShapesAreFixed) {
  const SharedRegion sum = region_of(2, [](const Values& in) { return in[0] + in[1]; });
  const Model fixed =
      model_of(sum, {{"a", DType::float32, Shape{2}}, {"b", DType::float32, Shape{3}}});
  EXPECT_THAT(error_of([&] { Session{fixed}; }),
              ::testing::StartsWith("TEST 'only' on float32[2], float32[3]: "));

  Session open(model_of(sum, {vector_named("a"), vector_named("b")}));
  EXPECT_THAT(error_of([&] { open.run({floats({1, 2}), floats({1, 2, 3})}); }),
              HasSubstr("can't run on 'a' [2], 'b' [3]: TEST 'only'"));
}

TEST(Session, IgnoresOperatorsThatNothingNeeds) {
  RegionMaker main;
  const Slot x = main.input();
  main.apply("dead", {x}, [](const Values&) -> Value { unsupported("never"); });
  Session session(model_of(main.finish({x}), {vector_named("x")}));
  EXPECT_THAT(numbers_of(session.run({floats({7})})[0]), ElementsAre(7));
}

TEST(Session, TurnsExhaustedMemoryIntoAnError) {
  Session session(model_of(
      region_of(1, [](const Values& in) { return ops::broadcast(in[0], {1 << 20, 1 << 19}); }),
      {vector_named("x")}));
  EXPECT_THAT(error_of([&] { session.run({floats({1})}); }), HasSubstr("out of memory"));
  Session other(model_of(region_of(1, [](const Values&) -> Value { throw std::bad_alloc(); }),
                         {vector_named("x")}));
  EXPECT_THAT(error_of([&] { other.run({floats({1})}); }), HasSubstr("out of memory"));
}

TEST(Session, ReturnsInputsConstantsAndOneValueTwice) {
  RegionMaker main;
  const Slot x = main.input();
  const Slot twice = main.apply("twice", {x}, [](const Values& in) { return in[0] * 2; });
  const Slot nine = main.constant({9}, {DType::float32, {1}});
  Session session(model_of(main.finish({twice, x, nine, twice}), {vector_named("x")}));
  const Tensor input = floats({4});
  const std::vector<Tensor> outputs = session.run({input});
  for (size_t i = 0; const double expected : {8, 4, 9, 8}) {
    EXPECT_THAT(numbers_of(outputs[i++]), ElementsAre(expected));
  }
  EXPECT_NE(outputs[1].data(), input.data());
  EXPECT_NE(outputs[0].data(), outputs[3].data());
}

TEST(Session, KeepsOutputsThatFitAndRefusesViewsThatDont) {
  Session session(plus_one());
  std::vector<Tensor> outputs{floats({0, 0})};
  const void* const address = outputs[0].data();
  session.run(std::vector{floats({1, 2})}, outputs);
  EXPECT_EQ(outputs[0].data(), address);
  session.run(std::vector{floats({1, 2, 3})}, outputs);
  EXPECT_THAT(numbers_of(outputs[0]), ElementsAre(2, 3, 4));

  const float memory[2] = {};
  outputs[0] = Tensor::view(memory, {2});
  EXPECT_EQ(error_of([&] { session.run(std::vector{floats({1})}, outputs); }),
            "output 'y0' is float32[1], but the buffer for it is float32[2]");
}

TEST(Session, OutputsMayOverlapInputsButNotEachOther) {
  RegionMaker main;
  const Slot x = main.input();
  const Slot reversed =
      main.apply("reverse", {x}, [](const Values& in) { return ops::reverse(in[0], {0}); });
  Session session(model_of(main.finish({reversed, x}), {vector_named("x")}));
  const std::vector inputs{floats({1, 2, 3})};
  std::vector<Tensor> outputs{inputs[0], {}};
  session.run(inputs, outputs);
  EXPECT_THAT(numbers_of(outputs[0]), ElementsAre(3, 2, 1));
  EXPECT_THAT(numbers_of(outputs[1]), ElementsAre(1, 2, 3));

  outputs[1] = outputs[0];
  EXPECT_THAT(error_of([&] { session.run(inputs, outputs); }), HasSubstr("'y0' and 'y1' overlap"));
}

TEST(Session, StaysWithinBuffersOfAnyAlignment) {
  // Two pages that may be used, each between pages that may not.
  const size_t page = sysconf(_SC_PAGESIZE);
  auto* const pages =
      static_cast<char*>(mmap(nullptr, 5 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(pages + page, page, PROT_READ | PROT_WRITE);
  mprotect(pages + 3 * page, page, PROT_READ | PROT_WRITE);
  Session session(plus_one());
  const Tensor values = floats({1, 2, 3, 4, 5});
  const size_t last = page - values.byte_size();
  for (const size_t offset : {size_t{0}, size_t{1}, last - 3, last}) {
    std::memcpy(pages + page + offset, values.data(), values.byte_size());
    std::memset(pages + 3 * page, 0x55, page);
    const Tensor input = Tensor::view(pages + page + offset, DType::float32, {5});
    Tensor output = Tensor::view(pages + 3 * page + offset, DType::float32, {5});
    session.run({&input, 1}, {&output, 1});
    EXPECT_THAT(numbers_of(output), ElementsAre(2, 3, 4, 5, 6));
    EXPECT_EQ(std::count(pages + 3 * page, pages + 4 * page, 0x55), last);
  }
  munmap(pages, 5 * page);
}

TEST(Session, ThreadsTakeTurnsOnOneSessionAndShareAModel) {
  const Model model = running_sum();
  Session shared(model);
  std::vector<std::jthread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      Session own(model);
      for (int run = 1; run <= 200; ++run) {
        shared.run({floats({1, 2})});
        ASSERT_THAT(numbers_of(own.run({floats({1, 2})})[0]), ElementsAre(run, 2 * run));
      }
    });
  }
  threads.clear();
  EXPECT_THAT(numbers_of(shared.run({floats({0, 0})})[0]), ElementsAre(800, 1600));
}

TEST(Session, WorksInAChildThatIsForkedDuringARun) {
  Session session(doubling_loop());
  std::atomic<bool> running = false;
  const std::jthread busy([&] {
    session.run({integer(1), floats({1})});
    running = true;
    session.run({integer(100'000), floats({1})});
  });
  while (!running) std::this_thread::yield();
  usleep(2000);
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    _exit(static_cast<int>(numbers_of(session.run({integer(3), floats({1})})[0]).at(0)));
  }
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_TRUE(::testing::ExitedWithCode(8)(status)) << status;
}

TEST(Model, CountsMultiplyAddsUnlessTheyDependOnData) {
  const auto product = [](const Values& in) {
    return ops::matmul(in[0], ops::filled(in[0].graph(), {DType::float32, {3, 5}}, 1));
  };
  const Model model = model_of(region_of(1, product), {{"x", DType::float32, Shape{-1, 3}}});
  EXPECT_EQ(model.summary().multiply_adds, 15);
  EXPECT_EQ(model.summary(std::vector<Shape>{{4, 3}}).multiply_adds, 60);
  EXPECT_THAT(error_of([&] { model.summary(std::vector<Shape>{{4, 4}}); }), HasSubstr("[?, 3]"));
  EXPECT_EQ(doubling_loop().summary().multiply_adds, std::nullopt);
}

}  // namespace
}  // namespace falconet::testing
