// How many bytes of a state cross between the host and a device. The driver is a mock, so the
// results are checked elsewhere, in tests/gpu.

#include "ops/linear/attention.hpp"
#include "ops/movement/indexing.hpp"
#include "runtime/sources.hpp"
#include "support/mock_gpu.hpp"

namespace falconet::testing {
namespace {

class StateOnAMockGpu : public ::testing::Test {
 protected:
  static constexpr int64_t heads = 4;
  static constexpr int64_t depth = 256;
  static constexpr size_t token_bytes = heads * depth * sizeof(float);
  /// A new shape uploads a few small tables.
  static constexpr size_t tables = 2048;

  std::unique_ptr<Session::Impl> open(const Model& model, const SessionOptions& options) {
    std::vector<std::unique_ptr<Backend>> backends;
    backends.push_back(make_gpu_backend(device));
    auto session = std::make_unique<Session::Impl>(model, options, Placement(std::move(backends)));
    session->start();
    return session;
  }

  /// The bytes that a run transfers.
  size_t run(Session::Impl& session, const std::vector<Tensor>& inputs) {
    mock.take_traffic();
    std::vector<Tensor> outputs(session.returned.infos.size());
    with_session_locked(session, [&] { session.run(inputs, outputs); });
    return mock.take_traffic();
  }

  /// (x, past keys, past values) -> causal attention, and the two caches with multiples of x
  /// appended.
  static Model decoder() {
    RegionMaker main;
    const Slots inputs{main.input(), main.input(), main.input()};
    const Translation layer = [](const Operands& operands) {
      const Value x = operands.inputs[0];
      const Value keys = ops::concat({operands.inputs[1], x * 3.0}, 1);
      const Value values = ops::concat({operands.inputs[2], x * 2.0}, 1);
      ops::Attention op;
      op.causal = true;
      return Values{x.graph().apply(op, {x, keys, values}), keys, values};
    };
    const Shape shape{1, -1, heads, depth};
    return model_of(
        main.finish(main.add("layer", inputs, 3, layer)),
        {{"x", DType::float32, shape}, {"k", DType::float32, shape}, {"v", DType::float32, shape}});
  }

  std::unique_ptr<Session::Impl> open_decoder(const Model& model) {
    return open(model, {.state = {{"k", "y1"}, {"v", "y2"}}, .omit_tied_outputs = true});
  }

  static Tensor tokens(int64_t count) { return {DType::float32, {1, count, heads, depth}}; }

  MockState mock;
  std::shared_ptr<gpu::Device> device = open_mock_gpu(mock);
};

TEST_F(StateOnAMockGpu, ATokenTransfersOnlyItselfHoweverTheCacheChanges) {
  const Model model = decoder();
  const auto session = open_decoder(model);
  run(*session, {tokens(10)});
  // The cache outgrows its capacity three times.
  for (int token = 0; token < 60; ++token) {
    ASSERT_LT(run(*session, {tokens(1)}), 2 * token_bytes + tables) << token;
  }
  EXPECT_LT(session->executor.planner.totals().compiled, 10);

  const auto other = open_decoder(model);
  session->state.truncate(20);
  other->state.assign(session->state.lend());
  EXPECT_EQ(mock.take_traffic(), 0);
  EXPECT_LT(run(*session, {tokens(1)}), 2 * token_bytes + tables);
  EXPECT_LT(run(*other, {tokens(1)}), 2 * token_bytes + tables);

  const Tensor keys = session->state.get("k");
  EXPECT_GE(mock.take_traffic(), 21 * token_bytes);
  session->state.set("k", keys);
  EXPECT_GE(run(*session, {tokens(1)}), 23 * token_bytes);
  EXPECT_LT(run(*session, {tokens(1)}), 2 * token_bytes + tables);
}

TEST_F(StateOnAMockGpu, ADeferredOutputTravelsWhenItIsRead) {
  const auto session = open(decoder(), {.state = {{"k", "y1"}, {"v", "y2"}}});
  run(*session, {tokens(10)});
  std::vector<Tensor> outputs(3);
  std::vector<Session::DeferredTensor> deferred(3);
  session->run(std::vector{tokens(1)}, outputs, nullptr, deferred);
  EXPECT_LT(mock.take_traffic(), 2 * token_bytes + tables);
  EXPECT_LT(run(*open_decoder(session->model), {tokens(1)}), 2 * token_bytes + tables);
  EXPECT_EQ(deferred[1]().shape(), tokens(11).shape());
  EXPECT_GE(mock.take_traffic(), 11 * token_bytes);
}

TEST_F(StateOnAMockGpu, AVariableStaysThereAndSettlesOnTwoRecordings) {
  const auto session = open(running_sum(), {});
  for (int turn = 0; turn < 3; ++turn) run(*session, {floats({1, 2})});
  const MockState before = mock;
  for (int turn = 0; turn < 5; ++turn) {
    // The input goes there, and the output comes back.
    EXPECT_EQ(run(*session, {floats({1, 2})}), 4 * sizeof(float));
  }
  EXPECT_EQ(mock.recordings, before.recordings);
  EXPECT_EQ(mock.allocations, before.allocations);
}

TEST_F(StateOnAMockGpu, ManyStatesOfOneSizeKeepToTwoSetsOfBlocks) {
  constexpr size_t count = 7;
  RegionMaker main;
  const Translation shift = [](const Operands& operands) {
    Value next = operands.inputs[0];
    for (size_t i = 0; i < count; ++i)
      next = std::exchange(operands.states[3 * i % count], next + 1.0);
    return Values{next * 2.0};
  };
  const auto session = open(model_of(main.finish(main.add("shift", {main.input()}, 1, shift)),
                                     {vector_named("x")}, std::vector(count, state_of({0, 0}))),
                            {});
  for (int turn = 0; turn < 3; ++turn) run(*session, {floats({1, 2})});
  const int recordings = mock.recordings;
  for (int turn = 0; turn < 20; ++turn)
    EXPECT_EQ(run(*session, {floats({1, 2})}), 4 * sizeof(float));
  EXPECT_EQ(mock.recordings, recordings);
}

TEST_F(StateOnAMockGpu, AnOverwriteTransfersOnlyItsRowsAndTheirJournal) {
  constexpr int64_t row = heads * depth;
  const SharedRegion main =
      region_of(3, [](const Values& in) { return in[0].graph().apply(ops::Scatter(), in); });
  const Model model = model_of(main, {{"table", DType::float32, Shape{100, row}},
                                      {"at", DType::int64, Shape{1}},
                                      {"rows", DType::float32, Shape{1, row}}});
  const auto session = open(model, {.state = {{"table", "y0"}}, .omit_tied_outputs = true});
  const std::vector<Tensor> inputs{{DType::int64, {1}}, {DType::float32, {1, row}}};
  EXPECT_GT(run(*session, inputs), 100 * token_bytes);
  const int allocations = mock.allocations;
  for (int turn = 0; turn < 3; ++turn) EXPECT_LT(run(*session, inputs), 2 * token_bytes + tables);
  EXPECT_EQ(mock.allocations, allocations);
}

}  // namespace
}  // namespace falconet::testing
