#include "runtime/decoder_transforms.hpp"

#include <cmath>

#include "ops/linear/attention.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/in_place.hpp"
#include "ops/movement/indexing.hpp"
#include "runtime/sources.hpp"

namespace falconet::testing {
namespace {

constexpr int64_t token_width = 8;
constexpr int64_t vocabulary = 40;
constexpr int64_t cache_room = 32;

enum class CacheUpdate : std::uint8_t { concat, ragged, scatter };

/// Multiples of 1/8, which float16 holds exactly.
Numbers eighths(int64_t count, int64_t seed) {
  Numbers numbers;
  for (int64_t i = 0; i < count; ++i)
    numbers.push_back(static_cast<double>((i * 7 + seed) % 13 - 6) / 8);
  return numbers;
}

/// (x, cache, length) -> (logits, cache). x is [1, tokens, width], and serves as the queries, keys
/// and values of one head.
SharedRegion decoder_layer(CacheUpdate update) {
  RegionMaker maker;
  const Slots inputs{maker.input(), maker.input(), maker.input()};
  const Slot cache = maker.apply("update", inputs, [=](const Values& in) {
    const Value rows = ops::unsqueeze(in[0], {1});
    Graph& graph = rows.graph();
    if (update == CacheUpdate::concat) return ops::concat({in[1], rows}, 2);
    if (update == CacheUpdate::ragged) {
      return graph.apply(ops::RaggedConcat(), {in[1], rows, ops::reshape(in[2], {1, 1})});
    }
    const Value positions = in[2] + ops::iota(graph, in[0].dim(1), DType::int64);
    const Value flat = graph.apply(ops::Scatter(), {ops::reshape(in[1], {cache_room, token_width}),
                                                    positions, ops::squeeze(in[0], {0})});
    return ops::reshape(flat, in[1].shape());
  });
  const Slot weights = maker.constant(eighths(token_width * vocabulary, 1),
                                      {DType::float32, {token_width, vocabulary}});
  const Slot logits =
      maker.apply("attend", {inputs[0], cache, inputs[2], weights}, [](const Values& in) {
        ops::Attention op;
        op.heads_first = op.causal = true;
        const Value end = ops::reshape(in[2] + ops::extent_like(in[2], in[0].dim(1)), {1});
        const Value y =
            end.graph().apply(op, {ops::unsqueeze(in[0], {2}), in[1], in[1], {}, {}, end});
        return ops::matmul(ops::squeeze(y, {2}), in[3]);
      });
  return maker.finish({logits, cache});
}

/// With `branches`, the layer is inside an If whose condition is an input.
Model tiny_decoder(CacheUpdate update, bool branches) {
  const Shape cache{1, 1, update == CacheUpdate::scatter ? cache_room : -1, token_width};
  RegionMaker maker;
  const Slots inputs{maker.input(), maker.input(), maker.input(), maker.input()};
  const SharedRegion layer = decoder_layer(update);
  const Slots outputs =
      branches
          ? maker.add("merged", {inputs[3], inputs[0], inputs[1], inputs[2]}, 2, If{layer, layer})
          : maker.add("layer", {inputs[0], inputs[1], inputs[2]}, 2, Call{layer});
  return model_of(maker.finish(outputs), {{"x", DType::float32, Shape{1, -1, token_width}},
                                          {"past", DType::float32, cache},
                                          integer_named("length"),
                                          integer_named("branch")});
}

const std::map<std::string, std::string> cache_ties{{"past", "y1"}};

/// Runs a session on one piece of a sequence after another, and notes the steps of the last run.
class DecoderRun {
 public:
  explicit DecoderRun(const Model& model) : session(model, {.threads = 1, .state = cache_ties}) {
    if ((*model.inputs()[1].shape)[2] < 0) {
      session.set_state("past", Tensor(model.inputs()[1].dtype, {1, 1, 0, token_width}));
    }
  }

  std::vector<Tensor> inputs(int64_t tokens) const {
    return {
        tensor_of(eighths(tokens * token_width, length_), DType::float32, {1, tokens, token_width}),
        integer(static_cast<double>(length_)), integer(static_cast<double>(length_ % 2))};
  }

  Tensor logits(int64_t tokens) {
    const std::vector<Tensor> given = inputs(tokens);
    length_ += tokens;
    return session.run(given).at(0);
  }

  /// The steps of a run of this many tokens.
  std::vector<StepInfo> steps(int64_t tokens) {
    std::vector<StepInfo> seen;
    Executor& executor = session.impl().executor;
    executor.planner.start_describing_steps();
    executor.release_memory();
    executor.workspace.observer = [&](const auto& event) { seen.push_back(event.step); };
    logits(tokens);
    executor.workspace.observer = nullptr;
    return seen;
  }

  Session session;

 private:
  int64_t length_ = 0;
};

void expect_near(const Numbers& actual, const Numbers& expected) {
  EXPECT_THAT(actual, ::testing::Pointwise(::testing::DoubleNear(1e-5), expected));
}

TEST(LastPosition, GivesTheLastLogitsAndComputesNoOthers) {
  for (const bool branches : {false, true}) {
    const Model model = tiny_decoder(CacheUpdate::concat, branches);
    DecoderRun whole(model);
    DecoderRun last(with_last_position(model, 0));
    for (const int64_t tokens : {3, 5, 1, 7, 2}) {
      const Numbers expected = numbers_of(whole.logits(tokens));
      const Tensor found = last.logits(tokens);
      EXPECT_EQ(found.shape(), Shape({1, 1, vocabulary}));
      expect_near(numbers_of(found), {expected.end() - vocabulary, expected.end()});
    }
    int64_t logits = 0;
    for (const StepInfo& step : last.steps(6)) {
      if (step.type.rank() > 0 && step.type.shape.back() == vocabulary) logits += step.type.size();
    }
    EXPECT_EQ(logits, vocabulary);
  }
}

TEST(LastPosition, SharesThePackedWeights) {
  const Model model = tiny_decoder(CacheUpdate::concat, false);
  DecoderRun whole(model);
  whole.logits(1);
  const Model derived = with_last_position(model, 0);
  ASSERT_EQ(&derived.impl()->weights, &model.impl()->weights);
  const size_t packed = model.impl()->weights.entries_made();
  DecoderRun(derived).logits(1);
  EXPECT_EQ(model.impl()->weights.entries_made(), packed);
}

TEST(LastPosition, RefusesAnotherRank) {
  DecoderRun run(with_last_position(tiny_decoder(CacheUpdate::concat, false), 1));
  EXPECT_THAT(error_of([&] { run.logits(2); }), HasSubstr("[batch, tokens, vocabulary]"));
}

TEST(Float16Caches, AreUpdatedAndReadInPlace) {
  using enum CacheUpdate;
  for (const CacheUpdate update : {concat, ragged, scatter}) {
    for (const bool branches : {false, true}) {
      SCOPED_TRACE(text("update {}, branches {}", static_cast<int>(update), branches));
      const Model model = tiny_decoder(update, branches);
      DecoderRun wide(model);
      DecoderRun narrow(with_float16_caches(model, cache_ties));
      for (const int64_t tokens : {3, 1, 1, 12, 2, 1}) {
        expect_near(numbers_of(narrow.logits(tokens)), numbers_of(wide.logits(tokens)));
      }
      const Tensor cache = narrow.session.get_state("past");
      EXPECT_EQ(cache.dtype(), DType::float16);
      EXPECT_EQ(numbers_of(cache), numbers_of(wide.session.get_state("past")));
      int updates = 0;
      for (const StepInfo& step : narrow.steps(1)) {
        const bool updates_in_place = step.name.find("Append") != std::string::npos ||
                                      step.name.find("Overwrite") != std::string::npos;
        updates += updates_in_place ? 1 : 0;
        EXPECT_TRUE(updates_in_place || step.type.size() <= vocabulary) << step.name;
      }
      EXPECT_EQ(updates, 1);
    }
  }
}

TEST(Float16Caches, PassAnUnchangedCacheOnWithoutAStep) {
  RegionMaker maker;
  const Slot cache = maker.input();
  const Model model = model_of(maker.finish({cache}), {vector_named("past")});
  Session session(with_float16_caches(model, {{"past", "y0"}}));
  int steps = 0;
  session.impl().executor.workspace.observer = [&](const auto& /*event*/) { ++steps; };
  const Tensor result = session.run({tensor_of({1, 2}, DType::float16, {2})}).at(0);
  EXPECT_EQ(result.dtype(), DType::float16);
  EXPECT_THAT(numbers_of(result), ElementsAre(1, 2));
  EXPECT_EQ(steps, 0);
}

TEST(Float16Caches, ReachTheOtherSignatures) {
  const ImportedModel other = tiny_decoder(CacheUpdate::scatter, false).impl()->source;
  ImportedModel source = tiny_decoder(CacheUpdate::scatter, false).impl()->source;
  source.import_signature = [other](const std::string& /*name*/) { return other; };
  const Model model = with_float16_caches(make_model(source), cache_ties);
  const ImportedModel prefill = model.impl()->source.import_signature("prefill");
  EXPECT_EQ(prefill.inputs[1].info.dtype, DType::float16);
  EXPECT_EQ(prefill.main, model.impl()->source.import_signature("prefill").main);
  expect_near(numbers_of(DecoderRun(make_model(prefill)).logits(4)),
              numbers_of(DecoderRun(make_model(other)).logits(4)));
}

}  // namespace
}  // namespace falconet::testing
