// `reference` is every other test's oracle, so its own results are worked out from the definitions.

#include <gmock/gmock.h>

#include <cmath>
#include <numbers>

#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/linear/fourier.hpp"
#include "ops/linear/resize.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"
#include "ops/reduction/selection.hpp"
#include "support/dice.hpp"
#include "support/errors.hpp"
#include "support/execution.hpp"

namespace falconet::testing {
namespace {

using ops::operator*;
using ops::operator+;

using ops::Reduction;
using ops::Scalar;
using enum DType;
using ::testing::HasSubstr;
using Numbers = std::vector<double>;

constexpr double inf = INFINITY;

auto are(const Numbers& expected, double tolerance = 0) {
  return ::testing::Pointwise(::testing::NanSensitiveDoubleNear(tolerance), expected);
}

/// Ops on constants are folded by reference's kernels.
class Reference : public ::testing::Test {
 protected:
  Value list(DType dtype, const Numbers& numbers) {
    return graph.reals(numbers, {dtype, {std::ssize(numbers)}});
  }
  Value floats(const Shape& shape, const Numbers& numbers) {
    return graph.reals(numbers, {float32, shape});
  }

  Numbers binary(Scalar op, DType dtype, const Numbers& a, const Numbers& b) {
    return ops::map(op, {list(dtype, a), list(dtype, b)}).reals();
  }

  template <class Op>
  Values add(const Op& op, const Values& inputs) {
    return graph.add(std::make_shared<Op>(op), inputs);
  }

  Graph graph{evaluate};
};

TEST_F(Reference, DivisionsAndRemainders) {
  const Numbers a{7, -7, 7, -7, 5, INT32_MIN};
  const Numbers b{2, 2, -2, -2, 0, -1};
  EXPECT_THAT(binary(Scalar::div, int32, a, b), are({3, -3, -3, 3, 0, INT32_MIN}));
  EXPECT_THAT(binary(Scalar::floor_div, int32, a, b), are({3, -4, -4, 3, 0, INT32_MIN}));
  EXPECT_THAT(binary(Scalar::mod, int32, a, b), are({1, -1, 1, -1, 0, 0}));
  EXPECT_THAT(binary(Scalar::floor_mod, int32, a, b), are({1, 1, -1, -1, 0, 0}));
  EXPECT_THAT(binary(Scalar::floor_mod, float32, a, b), are({1, 1, -1, -1, NAN, 0}));
  EXPECT_THAT(binary(Scalar::div, int64, {-0x1p63, 1}, {-1, 1}), are({-0x1p63, 1}));
  EXPECT_THAT(binary(Scalar::div, uint64, {0x1p63, 1}, {2, 1}), are({0x1p62, 1}));
}

TEST_F(Reference, IntegersWrap) {
  EXPECT_THAT(binary(Scalar::add, int8, {127, -128}, {1, -1}), are({-128, 127}));
  EXPECT_THAT(binary(Scalar::mul, uint8, {16, 200}, {17, 2}), are({16, 144}));
  EXPECT_THAT(binary(Scalar::pow, int16, {3, 2, -1, 2}, {4, -1, -3, 15}), are({81, 0, -1, -32768}));
  EXPECT_THAT(binary(Scalar::shift_left, uint8, {3, 3, 3}, {7, 8, 200}), are({128, 0, 0}));
  EXPECT_THAT(binary(Scalar::shift_right, int32, {-8, -8, 8}, {1, 99, 99}), are({-4, -1, 0}));
}

TEST_F(Reference, NanWinsMinimumAndMaximum) {
  EXPECT_THAT(binary(Scalar::min, float32, {NAN, 1, 2}, {1, NAN, -inf}), are({NAN, NAN, -inf}));
  EXPECT_THAT(binary(Scalar::max, float64, {NAN, 1, 2}, {1, NAN, -inf}), are({NAN, NAN, 2}));
}

TEST_F(Reference, Casts) {
  const Value x = list(float32, {-1.9, 1.9, 300, -inf, NAN, 2049});
  EXPECT_THAT(ops::cast(x, int8).reals(), are({-1, 1, 127, -128, 0, 127}));
  EXPECT_THAT(ops::cast(x, uint64).reals(), are({0, 1, 300, 0, 0, 2049}));
  EXPECT_THAT(ops::cast(x, float16).reals(),
              are({-1946. / 1024, 1946. / 1024, 300, -inf, NAN, 2048}));
  EXPECT_THAT(ops::cast(list(int32, {300, -1}), uint8).reals(), are({44, 255}));
  EXPECT_THAT(ops::cast(list(int32, {256, 0}), boolean).reals(), are({1, 0}));
}

TEST_F(Reference, WidensEveryFloat16) {
  const Value bits = ops::iota(graph, 65536, uint16);
  const Numbers widened = ops::cast(ops::bitcast(bits, {float16, {65536}}), float32).reals();
  for (int i = 0; i < 65536; ++i) {
    const int exponent = i >> 10 & 31;
    const int fraction = i & 1023;
    const double finite =
        std::ldexp(fraction + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25);
    const double magnitude = exponent < 31 ? finite : fraction == 0 ? inf : NAN;
    const double expected = i < 32768 ? magnitude : -magnitude;
    ASSERT_TRUE(std::isnan(expected) ? std::isnan(widened[i]) : widened[i] == expected) << i;
  }
}

TEST_F(Reference, QuantisesWithTiesToEven) {
  const ElementType target{int8, per_tensor(0.5, 3)};
  const Value q = ops::requantise(list(float32, {0.25, 0.75, -0.25, 100, -inf, NAN}), target);
  EXPECT_THAT(q.reals(), are({3, 5, 3, 127, -128, 3}));
  EXPECT_THAT(ops::dequantise(q).reals(), are({0, 1, 0, 62, -65.5, 0}));
}

TEST_F(Reference, BroadcastsAcrossBlocks) {
  const Value sum = ops::iota(graph, 3, int32, 0, 3) * 10000.0 +
                    ops::iota(graph, 2, int32, 1, 3) * 1000.0 + ops::iota(graph, 700, int32, 2, 3);
  const std::vector<int64_t> numbers = sum.integers();
  ASSERT_EQ(numbers.size(), 4200);
  for (int i = 0; i < 4200; ++i)
    ASSERT_EQ(numbers[i], i / 1400 * 10000 + i / 700 % 2 * 1000 + i % 700);
}

TEST_F(Reference, TransposesAcrossTiles) {
  const Value x = ops::reshape(ops::iota(graph, 40 * 3 * 50, int16), {40, 3, 50});
  const std::vector<int64_t> numbers = ops::transpose(x, {2, 1, 0}).integers();
  for (int i = 0; i < 6000; ++i) ASSERT_EQ(numbers.at(i), i % 40 * 150 + i / 40 % 3 * 50 + i / 120);
}

TEST_F(Reference, ConvWithStrideDilationPaddingAndGroups) {
  ops::Conv op;
  op.window = {{.size = 2, .stride = 2, .dilation = 2, .before = 1, .after = 1}};
  op.groups = 2;
  const Value x = floats({1, 5, 2}, {1, 10, 2, 20, 3, 30, 4, 40, 5, 50});
  const Value y = graph.apply(op, {x, floats({2, 2, 1}, {1, 2, 3, -1}), floats({2}, {0.5, 0}), {}});
  EXPECT_THAT(y.reals(), are({4.5, -20, 10.5, 20, 4.5, 120}));
}

TEST_F(Reference, ConvInTwoDimensions) {
  ops::Conv op;
  op.window = {{.size = 2, .before = 1}, {.size = 2}};
  const Value x = floats({1, 2, 3, 1}, {1, 2, 3, 4, 5, 6});
  const Value y = graph.apply(op, {x, floats({1, 2, 2, 1}, {1000, 100, 10, 1}), {}, {}});
  EXPECT_THAT(y.reals(), are({12, 23, 1245, 2356}));
}

TEST_F(Reference, IntegerConvPadsWithRealZero) {
  ops::Conv op;
  op.window = {{.size = 2, .before = 1}};
  op.output = ElementType{int8, per_tensor(1, -1)};
  const Value x = graph.reals({12, 15, 255}, {{uint8, per_tensor(0.5, 10)}, {1, 3, 1}});
  const Value w = graph.reals({3, 4, 1, 1}, {{int8, share({{1, 0.5}, {2, 0}})}, {2, 2, 1}});
  const Value bias = list(int32, {1, 0});
  // The sums are 5, 13 and 496 with multiplier 1/2, and 2, 7 and 250 with 1/4.
  EXPECT_THAT(graph.apply(op, {x, w, bias, {}}).reals(), are({1, -1, 5, 1, 127, 61}));
  op.output = ElementType{int32};
  EXPECT_THAT(graph.apply(op, {x, w, bias, graph.scalar(12, uint8)}).reals(),
              are({1, 0, 7, 3, 490, 246}));
}

TEST_F(Reference, ConvTranspose) {
  ops::ConvTranspose op;
  const Values inputs{floats({1, 3, 1}, {1, 2, 3}), floats({1, 3, 1}, {1, 10, 100}), {}, {}};
  op.window = {{.size = 3, .stride = 2, .before = 1, .after = -1}};
  EXPECT_THAT(graph.apply(op, inputs).reals(), are({10, 102, 20, 203, 30, 300, 0}));
  op.window = {{.size = 3, .stride = 2, .dilation = 4}};
  EXPECT_THAT(graph.apply(op, inputs).reals(),
              are({1, 0, 2, 0, 13, 0, 20, 0, 130, 0, 200, 0, 300}));
}

TEST_F(Reference, MatMulBroadcastsAndTransposes) {
  const Value a = floats({2, 1, 1, 2}, {1, 2, 3, 4});
  const Value b = floats({2, 2, 2}, {1, 0, 10, 1, 0, 2, 1, 0});
  ops::MatMul op;
  EXPECT_THAT(graph.apply(op, {a, b, {}, {}}).reals(), are({21, 2, 2, 2, 43, 4, 4, 6}));
  op.transpose_a = op.transpose_b = true;
  const Value y = graph.apply(
      op, {floats({2, 2}, {1, 2, 3, 4}), floats({1, 2}, {1, 10}), floats({1}, {0.5}), {}});
  EXPECT_THAT(y.reals(), are({31.5, 42.5}));
}

TEST_F(Reference, Reductions) {
  const Value x = floats({2, 2, 2}, {1, 5, 5, 2, -3, NAN, 0, 4});
  EXPECT_THAT(ops::reduce(Reduction::sum, x, {1}, false).reals(), are({6, 7, -3, NAN}));
  EXPECT_THAT(ops::reduce(Reduction::min, x, {0, 2}, false).reals(), are({NAN, 0}));
  EXPECT_THAT(ops::reduce(Reduction::product, x, {2}, false).reals(), are({5, 10, NAN, 0}));
  const Value rows = ops::reshape(x, {2, 4});
  EXPECT_THAT(ops::arg_reduce(Reduction::arg_max, rows, 1, false).reals(), are({1, 1}));
  EXPECT_THAT(ops::arg_reduce(Reduction::arg_max, rows, 1, false, true).reals(), are({2, 1}));
  EXPECT_THAT(ops::reduce(Reduction::mean, list(int32, {-3, -4}), {0}, false).reals(), are({-3}));
  EXPECT_THAT(ops::reduce(Reduction::max, floats({0}, {}), {0}, false).reals(), are({-inf}));
  const Value q = graph.reals({3, 6, 4, 7}, {{int8, per_tensor(1, 2)}, {2, 2}});
  EXPECT_THAT(ops::reduce(Reduction::mean, q, {1}, false).reals(), are({4, 6}));
}

TEST_F(Reference, Pools) {
  const Value x = floats({1, 3, 1}, {-6, -2, -4});
  ops::Pool op;
  op.window = {{.size = 2, .before = 1, .after = 1}};
  EXPECT_THAT(ops::pool(x, op).reals(), are({-6, -2, -2, -4}));
  op.kind = ops::Pooling::arg_max;
  EXPECT_THAT(ops::pool(x, op).reals(), are({0, 1, 1, 2}));
  op.kind = ops::Pooling::average;
  EXPECT_THAT(ops::pool(x, op).reals(), are({-6, -4, -3, -4}));
  op.counted_padding = {{1, 0}};
  EXPECT_THAT(ops::pool(x, op).reals(), are({-3, -4, -3, -4}));
}

TEST_F(Reference, Scans) {
  const Value x = floats({3, 2}, {1, 2, 3, 4, 5, 6});
  ops::Scan op;
  EXPECT_THAT(graph.apply(op, {x}).reals(), are({1, 2, 4, 6, 9, 12}));
  op.kind = Reduction::product;
  op.exclusive = op.reverse = true;
  EXPECT_THAT(graph.apply(op, {x}).reals(), are({15, 24, 5, 6, 1, 1}));
}

TEST_F(Reference, GathersAndScatters) {
  const Value x = floats({2, 3}, {1, 2, 3, 4, 5, 6});
  ops::Gather gather;
  gather.axis = 1;
  EXPECT_THAT(graph.apply(gather, {x, list(int32, {-1, 0})}).reals(), are({3, 1, 6, 4}));
  EXPECT_THAT(error_of([&] { graph.apply(gather, {x, list(int64, {3})}).reals(); }),
              HasSubstr("index 3"));
  gather.batch_axes = 1;
  EXPECT_THAT(graph.apply(gather, {x, list(int32, {-1, 0})}).reals(), are({3, 4}));
  ops::Scatter scatter;
  EXPECT_THAT(graph.apply(scatter, {x, list(int64, {1, -1}), x}).reals(), are({1, 2, 3, 4, 5, 6}));
  scatter.combine = ops::Combine::add;
  EXPECT_THAT(graph.apply(scatter, {x, list(int64, {1, -1}), x}).reals(),
              are({1, 2, 3, 9, 12, 15}));
  EXPECT_THAT(error_of([&] { graph.apply(scatter, {x, list(int64, {0, -3}), x}).reals(); }),
              HasSubstr("index -3"));
}

TEST_F(Reference, ResizeRoundsIntegersOnlyAtTheEnd) {
  const Value x = graph.reals({0, 1, 1, 6}, {uint8, {2, 2}});
  const ops::ResizeAxis rows{0, 2, {0, 1}, {0.5, 0.5}};
  EXPECT_THAT(ops::resize(x, {rows}).reals(), are({0, 4}));
  EXPECT_THAT(ops::resize(x, {rows, {1, 2, {0, 1, 0, 1}, {3, 1, 0, 100}}}).reals(), are({5, 255}));
  EXPECT_THAT(ops::resize(x, {{1, 1, {1, 1, 0}}, {0, 1, {1}}}).reals(), are({6, 6, 1}));
}

TEST_F(Reference, TopKIsStableAndCountsNanAsLargest) {
  const Value x = list(float32, {2, NAN, 5, 2, 1});
  EXPECT_THAT(ops::top_k(x, 4, 0)[1].reals(), are({1, 2, 0, 3}));
  EXPECT_THAT(ops::top_k(x, 5, 0, false)[0].reals(), are({1, 2, 2, 5, NAN}));
}

TEST_F(Reference, NonZero) {
  const Values found = add(ops::NonZero(), {list(boolean, {0, 1, 0, 1})});
  EXPECT_THAT(found[0].reals(), are({1, 3, 0, 0}));
  EXPECT_EQ(found[1].integer(), 2);
}

TEST_F(Reference, NonMaxSuppression) {
  // The first two overlap by a half of their union, and the second has its corners exchanged.
  const Values inputs{floats({1, 4, 4}, {0, 0, 1, 2, 1, 1, 0, 0, 5, 5, 6, 6, 8, 8, 9, 9}),
                      floats({1, 1, 4}, {0.75, 1, 0.5, 0.125})};
  ops::NonMaxSuppression op;
  op.limit = 4;
  op.iou_threshold = 0.4;
  op.score_threshold = 0.125;
  EXPECT_THAT(add(op, inputs)[0].reals(), are({1, 2, 0, 0}));
  EXPECT_EQ(add(op, inputs)[2].integer(), 2);
  op.iou_threshold = 0.5;
  EXPECT_THAT(add(op, inputs)[0].reals(), are({1, 0, 2, 0}));
  op.sigma = 0.125;
  EXPECT_THAT(add(op, inputs)[1].reals(), are({1, 0.5, 0.75 / std::numbers::e, 0}, 1e-6));
}

TEST_F(Reference, FftIsTheDiscreteFourierTransform) {
  for (const int64_t n : {1, 2, 3, 16, 20, 37}) {
    const Type type{float64, {n, 2}};
    const Value x = graph.constant(type, Constant::stored(Dice(n).tensor(type)));
    const Numbers z = x.reals();
    Numbers expected(2 * n);
    for (int64_t k = 0; k < n; ++k) {
      for (int64_t j = 0; j < n; ++j) {
        const double angle =
            -2 * std::numbers::pi * static_cast<double>(j * k) / static_cast<double>(n);
        expected[2 * k] += z[2 * j] * std::cos(angle) - z[2 * j + 1] * std::sin(angle);
        expected[2 * k + 1] += z[2 * j] * std::sin(angle) + z[2 * j + 1] * std::cos(angle);
      }
    }
    const Value spectrum = ops::fft(x, 0, n, false);
    EXPECT_THAT(spectrum.reals(), are(expected, 1e-11));
    EXPECT_THAT(ops::fft(spectrum, 0, n, true).reals(), are(z, 1e-12));
  }
}

TEST_F(Reference, RandomNumbersHaveTheirMomentsAndFollowTheSeed) {
  ops::Random op;
  op.shape = {20000};
  op.seed = 5;
  for (const bool normal : {false, true}) {
    op.normal = normal;
    const Value x = graph.apply(op, {});
    graph.outputs.push_back(ops::reduce(Reduction::mean, x, {0}, false));
    graph.outputs.push_back(ops::reduce(Reduction::mean, x * x, {0}, false));
  }
  const auto moments = [&] {
    Numbers numbers;
    for (const Bytes& bytes : execute(graph, *make_backend("reference"), {}).outputs) {
      numbers.push_back(*bytes.as<float>());
    }
    return numbers;
  };
  EXPECT_THAT(moments(), are({0.5, 1. / 3, 0, 1}, 0.03));
  EXPECT_EQ(moments(), moments());
}

TEST(Backends, AnUnknownNameListsTheKnownOnes) {
  EXPECT_THAT(error_of([] { make_backend("npu"); }),
              ::testing::AllOf(HasSubstr("'npu'"), HasSubstr("reference")));
}

}  // namespace
}  // namespace falconet::testing
