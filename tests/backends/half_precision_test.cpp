#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>

#include "backends/trial.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"
#include "passes/optimise.hpp"
#include "support/execution.hpp"

namespace falconet::testing {
namespace {

using ops::operator*;
using ops::operator+;
using ::testing::HasSubstr;

/// -1, 0 or 1, whose sums float16 holds exactly in any order.
Bytes small_integers(Trial& trial, const Type& type) {
  Bytes contents = Bytes::allocate(type.byte_size());
  for (int64_t i = 0; i < type.size(); ++i) {
    store_real(contents.data(), type.dtype, i, static_cast<double>(trial.between(-1, 1)));
  }
  return contents;
}

TEST(Bf16, ContractionsRoundTheirOperandsAndSumInFloat32) {
  if (!make_backend("cpu")->supports(Precision::bf16)) GTEST_SKIP() << "This CPU has no bfloat16.";
  for (int seed = 0; seed < 24; ++seed) {
    Trial trial(seed);
    const auto constant = [&](const Shape& shape) {
      return trial.constant({DType::float32, shape}, trial.tensor({DType::float32, shape}));
    };
    const int64_t channels = 4 * trial.extent(12);
    const Value x = trial.input_with_corner_cases(
        {DType::float32, {trial.extent(2), trial.extent(12), trial.extent(12), channels}}, 0);
    x.graph().origins = {"layer"};
    ops::Conv op;
    op.window = {trial.window_axis(x.dim(1), 2), trial.window_axis(x.dim(2), 3)};
    const int64_t outputs = trial.between(1, 70);
    const Value y =
        ops::conv(x, constant({outputs, op.window[0].size, op.window[1].size, channels}),
                  constant({outputs}), op);
    trial.graph.outputs = {ops::relu(y + trial.input(y.type())),
                           ops::matmul(x, constant({channels, trial.between(1, 70)}))};
    const auto backend = make_backend("cpu");
    const auto reference = make_backend("reference");
    const auto graph = optimise(
        trial.graph, {.keeps_whole = [](const Node&) { return false; },
                      .precision = Precision::bf16,
                      .may_reduce = [&](const Node& node) { return node.inputs.size() > 2; }});
    const Outcome actual = execute(*graph, *backend, trial.inputs, {.threads = 1 + seed % 3});
    const Outcome rounded = execute(*graph, *reference, trial.inputs);
    const Outcome full = execute(trial.graph, *reference, trial.inputs);
    EXPECT_THAT(actual.steps, HasSubstr("gemm bf16"));
    double loss = 0;
    for (size_t output = 0; output < 2; ++output) {
      for (int64_t i = 0; i < trial.graph.outputs[output].size(); ++i) {
        const float found = actual.outputs[output].as<float>()[i];
        ASSERT_NEAR(found, rounded.outputs[output].as<float>()[i], 2e-4) << "seed " << seed;
        loss = std::max<double>(loss, std::abs(found - full.outputs[output].as<float>()[i]));
      }
    }
    EXPECT_GT(loss, 2e-4);
    EXPECT_LT(loss, 1);
  }
}

TEST(Fp16, ContractionsOfSmallIntegersAreExact) {
  if (!make_backend("cpu")->supports(Precision::fp16) &&
      std::getenv("FALCONET_TEST_GPU") == nullptr)
    GTEST_SKIP() << "This CPU has no half-precision arithmetic.";
  hold_against_reference(exact, [](Trial& trial) {
    const auto tensor = [&](const Shape& shape, bool is_constant) {
      const Type type{DType::float16, shape};
      const Bytes contents = small_integers(trial, type);
      return is_constant ? trial.constant(type, contents) : trial.input(type, contents);
    };
    const int64_t channels = trial.extent(40);
    const Value x = tensor({trial.extent(2), trial.extent(12), trial.extent(12), channels}, false);
    Values results;
    for (const int64_t groups : {int64_t{1}, int64_t{1}, channels}) {
      ops::Conv op;
      op.window = {trial.window_axis(x.dim(1), 3), trial.window_axis(x.dim(2), 3)};
      op.groups = groups;
      const int64_t outputs = groups > 1 ? channels : trial.between(1, 70);
      const Value weights =
          tensor({outputs, op.window[0].size, op.window[1].size, channels / groups}, true);
      const Value y = trial.graph.apply(op, {x, weights, tensor({outputs}, true), {}});
      results.push_back(trial.chance(0.5) ? ops::clamp(y, -2, 3) : y + tensor(y.shape(), false));
    }
    results.push_back(trial.graph.apply(
        ops::MatMul(), {x, tensor({channels, trial.between(1, 70)}, true), {}, {}}));
    return results;
  });
}

/// An inverted residual, a join and a classifier. Its second output would overflow float16.
void build_network(Trial& trial) {
  const auto convolve = [&](Value x, int64_t outputs, int64_t size, int64_t groups = 1) {
    ops::Conv op;
    op.window.assign(2, {.size = size, .before = size / 2, .after = size / 2});
    op.groups = groups;
    const Type type{DType::float32, {outputs, size, size, x.dim(3) / groups}};
    return ops::conv(x, trial.constant(type, trial.tensor(type, -0.4, 0.4)), {}, op);
  };
  const Value x = convolve(trial.input({DType::float32, {1, 9, 9, 3}}), 12, 3);
  const Value wide = ops::hard_swish(convolve(ops::relu6(convolve(x, 40, 1)), 40, 3, 40));
  const Value y = convolve(ops::concat({convolve(wide, 12, 1) + x, x}, 3), 10, 1);
  const Value large = y * 1000.0;
  trial.graph.outputs = {ops::softmax(y, 3),
                         ops::reduce(ops::Reduction::mean, large * large, {1, 2}, false)};
}

TEST(Fp16, ANetworkKeepsItsAnswerAndItsReductionsTheirRange) {
  Trial trial(0);
  build_network(trial);
  const Outcome expected = execute(trial.graph, *make_backend("reference"), trial.inputs);
  const auto in_fp16 = optimise(trial.graph, {[](const Node&) { return false; }, Precision::fp16,
                                              [](const Node&) { return true; }});
  for (const Node& node : in_fp16->nodes()) {
    if (node.as<ops::Conv>() || node.as<ops::Reduce>()) {
      EXPECT_EQ(node.inputs[0].dtype(), node.as<ops::Conv>() ? DType::float16 : DType::float32);
    }
  }
  const auto cpu = make_backend("cpu");
  const Outcome actual = execute(
      *in_fp16, cpu->supports(Precision::fp16) ? *cpu : *make_backend("reference"), trial.inputs);
  if (cpu->supports(Precision::fp16)) {
    EXPECT_THAT(actual.steps, HasSubstr("gemm f16 neon"));
    EXPECT_THAT(actual.steps, HasSubstr("depthwise float16"));
  }
  for (size_t output = 0; output < 2; ++output) {
    for (int64_t i = 0; i < trial.graph.outputs[output].size(); ++i) {
      const float wanted = expected.outputs[output].as<float>()[i];
      ASSERT_NEAR(actual.outputs[output].as<float>()[i], wanted, 0.03 * std::abs(wanted));
    }
  }
}

}  // namespace
}  // namespace falconet::testing
