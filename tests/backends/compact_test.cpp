// Contractions, recurrent layers and lookups on weights that stay compact.

#include <gmock/gmock.h>

#include "backends/cpu/cpu.hpp"
#include "backends/trial.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/round_activations.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/linear/recurrent.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "passes/optimise.hpp"
#include "support/compact_weights.hpp"
#include "support/execution.hpp"

namespace falconet::testing {
namespace {

using ops::operator*;
using ops::operator+;

/// The matrices are large enough to stay compact whether or not their activations are rounded.
struct CompactLayer {
  explicit CompactLayer(Trial& t)
      : depth(t.chance(0.5) ? 16 * t.between(8, 20) : t.between(130, 300)),
        channels(33'000 / depth + t.between(1, 40)),
        block(t.pick<int64_t>({16, 32, 32, 64, 128, depth})) {}

  int64_t depth;
  int64_t channels;
  int64_t block;
};

/// Adds x * weights + bias, and at random a residual, a clamp or a longer epilogue.
Value compact_dense_layer(Trial& t, Value x, Value weights, bool transpose_b) {
  ops::MatMul op;
  op.transpose_b = transpose_b;
  const Type bias(DType::float32, {weights.dim(transpose_b ? 0 : 1)});
  Value y = ops::matmul(x, weights, t.chance(0.5) ? t.constant(bias, t.tensor(bias)) : Value(), op);
  if (t.chance(0.3)) y = y + t.input(y.type());
  if (t.chance(0.3)) y = t.chance(0.5) ? ops::clamp(y, -1, 2) : y * y;
  return y;
}

Value compact_matmul(Trial& t, const std::function<Value(Value, int64_t)>& round) {
  const CompactLayer layer(t);
  const Value x = round(t.input({DType::float32, {t.extent(40), layer.depth}}, -1, 3), layer.block);
  if (t.chance(0.3)) {
    return compact_dense_layer(
        t, x, random_compact_weights(t, t.graph, {layer.depth, layer.channels}, {layer.block, 1}),
        false);
  }
  return compact_dense_layer(
      t, x, random_compact_weights(t, t.graph, {layer.channels, layer.depth}, {1, layer.block}),
      true);
}

TEST(CompactWeights, TimesFloats) {
  hold_against_reference(reordered_sums, [](Trial& t) {
    return Values{compact_matmul(t, [](Value x, int64_t) { return x; })};
  });
}

TEST(CompactWeights, TimesOneRow) {
  hold_against_reference(reordered_sums, [](Trial& t) {
    const int64_t depth = 16 * t.between(4, 12);
    const Value weights = random_compact_weights(t, t.graph, {t.between(70, 75), depth},
                                                 {1, t.pick<int64_t>({16, 32, 64, depth})});
    return Values{compact_dense_layer(t, t.input({DType::float32, {1, depth}}), weights, true)};
  });
}

TEST(CompactWeights, TimesRowsRoundedToInt8) {
  hold_against_reference(reordered_sums, [](Trial& t) {
    const auto round = [](Value x, int64_t) { return ops::round_to_8_bits(x, -1); };
    return Values{compact_matmul(t, round), compact_matmul(t, round)};
  });
}

TEST(CompactWeights, TimesBlocksRoundedToInt8) {
  hold_against_reference(reordered_sums, [](Trial& t) {
    const auto round = [](Value x, int64_t block) { return ops::round_to_8_bits(x, -1, block); };
    return Values{compact_matmul(t, round), compact_matmul(t, round)};
  });
}

TEST(CompactWeights, In16BitFloats) {
  hold_against_reference(reordered_sums, [](Trial& t) {
    const CompactLayer layer(t);
    const bool transpose_b = t.chance(0.5);
    Type type(t.pick({DType::float16, DType::bfloat16}), {layer.depth, layer.channels});
    if (transpose_b) std::swap(type.shape[0], type.shape[1]);
    const Value x = t.input({DType::float32, {t.extent(40), layer.depth}});
    return Values{compact_dense_layer(t, x, t.constant(type, t.tensor(type)), transpose_b)};
  });
}

TEST(CompactWeights, JoinedFromSeveralMatricesOfInt8Rows) {
  hold_against_reference(reordered_sums, [](Trial& t) {
    const int64_t depth = 32 * t.between(1, 4);
    const Value whole = random_compact_weights(t, t.graph, {90, depth}, {1, 32});
    Values parts;
    for (int i = 0; i < 3; ++i)
      parts.push_back(ops::slice(whole, 0, {t.between(0, 40), t.between(17, 50)}));
    const Value x = ops::round_to_8_bits(t.input({DType::float32, {t.extent(9), depth}}), -1, 32);
    return Values{compact_dense_layer(t, x, ops::concat(parts, 0), true)};
  });
}

TEST(CompactWeights, InConvolutionsOfImagesRoundedToInt8) {
  hold_against_reference(reordered_sums, [](Trial& t) {
    const Shape shape{t.between(1, 2), t.extent(14), t.extent(14), t.extent(40)};
    ops::Conv op;
    op.window = t.chance(0.25)
                    ? ops::Window(2)
                    : ops::Window{t.window_axis(shape[1], 3), t.window_axis(shape[2], 3)};
    const Shape filters{t.between(1, 70), op.window[0].size, op.window[1].size, shape[3]};
    const Value weights =
        random_compact_weights(t, t.graph, filters, {1, filters[1], filters[2], filters[3]});
    const Value x = t.input({DType::float32, shape}, t.pick({-2, 0}), 3);
    return Values{ops::relu(ops::conv(ops::round_to_8_bits(x, 1), weights,
                                      t.input({DType::float32, {filters[0]}}), op))};
  });
}

TEST(CompactWeights, AWindowWhollyInThePaddingGivesTheBias) {
  hold_against_reference(Tolerance{}, [](Trial& t) {
    const ops::SymWindowAxis astride{.size = 2, .dilation = 2, .before = 1, .after = 1};
    ops::Conv op;
    op.window = {astride, astride};
    const Value weights = random_compact_weights(t, t.graph, {40, 2, 2, 30}, {1, 2, 2, 30});
    const Value x = ops::round_to_8_bits(t.input({DType::float32, {2, 1, 1, 30}}, 0, 3), 1);
    return Values{ops::conv(x, weights, t.input({DType::float32, {40}}), op)};
  });
}

TEST(CompactWeights, InConvolutionsOfFloats) {
  hold_against_reference(reordered_sums, [](Trial& t) {
    const Shape shape{1, t.between(4, 9), t.between(4, 9), t.between(60, 70)};
    ops::Conv op;
    op.window = {{.size = 3, .stride = 2, .before = 1, .after = 1},
                 {.size = 2, .dilation = t.between(1, 2)}};
    // ONNX stores its filters with the channels first.
    const Value weights = ops::channels_last(random_compact_weights(
        t, t.graph, {t.between(95, 110), shape[3], 3, 2}, {1, shape[3], 3, 2}));
    return Values{ops::conv(t.input({DType::float32, shape}), weights, {}, op)};
  });
}

// A rounding that falls the other way would change every later step, so a state that is rounded
// takes one step alone.
TEST(CompactWeights, InRecurrentLayersWithFloatOrInt8States) {
  hold_against_reference(reordered_sums, [](Trial& t) {
    auto op = std::make_shared<ops::Recurrent>();
    op->cell = t.pick({ops::Cell::lstm, ops::Cell::gru});
    op->reverse = t.chance(0.5);
    op->rounds_state = t.chance(0.5);
    const int64_t hidden = t.between(105, 130);
    const int64_t width = hidden * (op->cell == ops::Cell::lstm ? 4 : 3);
    const int64_t batch = t.extent(7);
    const Type state(DType::float32, {batch, hidden});
    const Type bias(DType::float32, {width});
    Values inputs{t.input({DType::float32, {op->rounds_state ? 1 : 3, batch, width}}),
                  random_compact_weights(t, t.graph, {width, hidden}, {1, hidden}),
                  t.constant(bias, t.tensor(bias)), t.input(state, -0.01, 0.01)};
    if (op->cell == ops::Cell::lstm) inputs.push_back(t.input(state));
    if (!op->rounds_state)
      inputs[1] = ops::slice(ops::concat({inputs[1], inputs[1]}, 0), 0, {3, width});
    return Values{t.graph.add(op, inputs)[op->rounds_state ? 0 : 1]};
  });
}

TEST(CompactWeights, AreLookedUpExactly) {
  hold_against_reference(exact, [](Trial& t) {
    const CompactLayer layer(t);
    const Value table =
        random_compact_weights(t, t.graph, {layer.channels, layer.depth},
                               {t.pick({1, 1, 4}), t.pick<int64_t>({layer.block, 7})});
    const auto rows = static_cast<double>(layer.channels);
    return Values{
        ops::gather(table, t.input({DType::int32, {2, t.extent(9)}}, -rows, rows - 1), 0)};
  });
}

TEST(RoundTo8Bits, GivesTheSameBitsEverywhere) {
  hold_against_reference(exact, [](Trial& t) {
    const Type type(DType::float32, {t.extent(5), t.extent(4), t.extent(90)});
    const Value x = t.input_with_corner_cases(type, t.pick({0.0, 0.002, 0.05}));
    return Values{ops::round_to_8_bits(x, t.between(0, 2), t.pick({0, 0, 16, 32, 50}))};
  });
}

/// Optimises the trial's graph, and runs it on the cpu backend.
Outcome run_optimised(const Trial& t, cpu::Target target) {
  const auto backend = make_cpu_backend(target);
  const auto graph = optimise(t.graph, {[&](const Node& node) { return !backend->refusal(node); }});
  return execute(*graph, *backend, t.inputs);
}

TEST(CompactWeights, Int8DotProductsOfTheLargestCodesAreExact) {
  constexpr int64_t depth = 70'000;
  for (const cpu::Target target : targets_under_test()) {
    Trial t(1);
    const Type type({DType::int8, per_tensor(1, 0)}, {2, depth});
    const Bytes codes = Bytes::allocate(type.byte_size());
    std::fill_n(std::fill_n(codes.as<int8_t>(), depth, 127), depth, -128);
    const Value x = ops::round_to_8_bits(t.input({DType::float32, {1, depth}}, -255, -255), -1);
    ops::MatMul op;
    op.transpose_b = true;
    t.graph.outputs = {ops::matmul(x, t.constant(type, codes), {}, op)};
    const Outcome outcome = run_optimised(t, target);
    EXPECT_THAT(outcome.steps, ::testing::HasSubstr("w8-i8"));
    EXPECT_NEAR(outcome.outputs[0].as<float>()[0] / depth, -255 * 127, 1);
    EXPECT_NEAR(outcome.outputs[0].as<float>()[1] / depth, 255 * 128, 1);
  }
}

TEST(CompactWeights, ATiedTableIsLookedUpInThePackedMatrix) {
  for (int seed = 0; seed < 12; ++seed) {
    Trial t(seed);
    const Shape shape{t.between(500, 520), t.pick({132, 160})};
    const Type floats(t.pick({DType::float32, DType::float16}), shape);
    const Value table = seed % 3 == 0 ? t.constant(floats, t.tensor(floats))
                                      : random_compact_weights(t, t.graph, shape, {1, 32});
    const Value rows = ops::gather(table, t.input({DType::int64, {20}}, 0, 499), 0);
    t.graph.outputs = {rows, ops::matmul(rows, ops::transpose(table, {1, 0}))};
    const Outcome expected = execute(t.graph, *make_backend("reference"), t.inputs);
    const Outcome actual = run_optimised(t, targets_under_test().back());
    EXPECT_THAT(actual.steps, ::testing::HasSubstr("gather compact"));
    for (int64_t i = 0; i < rows.size(); ++i) {
      ASSERT_NEAR(load_real(actual.outputs[0].data(), rows.dtype(), i),
                  load_real(expected.outputs[0].data(), rows.dtype(), i), 1e-6)
          << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace falconet::testing
