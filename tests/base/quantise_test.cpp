// The public `quantise` and `dequantise`, in C++ and in C.

#include <gmock/gmock.h>

#include <cfenv>
#include <cmath>

#include "falconet/falconet.h"
#include "falconet/tensor.hpp"
#include "support/errors.hpp"

namespace falconet {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

template <class T>
Tensor tensor_of(const std::vector<T>& values, Shape shape = {}) {
  return Tensor::view(values.data(), shape.empty() ? Shape{std::ssize(values)} : shape).clone();
}

template <class T>
std::vector<T> elements_of(const Tensor& tensor) {
  const auto* data = static_cast<const T*>(tensor.data());
  return {data, data + tensor.byte_size() / sizeof(T)};
}

const Quantisation half_steps{{0.5}, {3}};

TEST(Quantise, RoundsTiesToEvenSaturatesAndTakesNanAsZero) {
  const Tensor x = tensor_of<float>({0.25, 0.75, -0.25, 100, -INFINITY, NAN});
  std::fesetround(FE_UPWARD);
  const Tensor q = quantise(x, DType::int8, half_steps);
  std::fesetround(FE_TONEAREST);
  EXPECT_THAT(elements_of<int8_t>(q), ElementsAre(3, 5, 3, 127, -128, 3));
  EXPECT_THAT(elements_of<float>(dequantise(q, half_steps)), ElementsAre(0, 1, 0, 62, -65.5, 0));
  EXPECT_THAT(elements_of<int64_t>(quantise(tensor_of<float>({1e30}), DType::int64, half_steps)),
              ElementsAre(INT64_MAX));
}

TEST(Quantise, WorksAlongAnAxis) {
  const Tensor x = tensor_of(std::vector<float>(8, 4), {2, 2, 2});
  for (const int axis : {1, -2}) {
    const Quantisation quantisation{{1, 2}, {0, 10}, axis};
    const Tensor q = quantise(x, DType::uint8, quantisation);
    EXPECT_EQ(q.shape(), x.shape());
    EXPECT_THAT(elements_of<uint8_t>(q), ElementsAre(4, 4, 12, 12, 4, 4, 12, 12));
    EXPECT_EQ(elements_of<float>(dequantise(q, quantisation)), elements_of<float>(x));
  }
  EXPECT_EQ(quantise(Tensor(DType::float32, {2, 0}), DType::int8, {{{1, 2}, {0, 0}}}).size(), 0);
}

TEST(Quantise, KeepsThePrecisionOfFloat64) {
  const Tensor above_a_tie = tensor_of<double>({0.25 + 1e-12});
  EXPECT_THAT(elements_of<int8_t>(quantise(above_a_tie, DType::int8, half_steps)), ElementsAre(4));
  const Tensor large = tensor_of<int32_t>({(1 << 30) + 4});
  EXPECT_THAT(elements_of<double>(dequantise(large, half_steps, DType::float64)),
              ElementsAre((1 << 29) + 0.5));
}

TEST(Quantise, OnlyConvertsWithoutAQuantisation) {
  const Tensor x = tensor_of<double>({2.5, -1, 1 + 0x1p-8 + 0x1p-40, 1e300});
  EXPECT_THAT(elements_of<uint8_t>(quantise(x, DType::uint8, {})), ElementsAre(2, 0, 1, 255));
  EXPECT_THAT(elements_of<uint16_t>(quantise(x, DType::float16, {})),
              ElementsAre(0x4100, 0xBC00, 0x3C04, 0x7C00));
  // Rounding the third to float32 first would make it a tie, and give 1.
  EXPECT_THAT(elements_of<float>(dequantise(quantise(x, DType::bfloat16, {}), {})),
              ElementsAre(2.5, -1, 1 + 0x1p-7, INFINITY));
}

TEST(Quantise, NamesWhatIsWrong) {
  const Tensor x(DType::float32, {2, 3});
  const auto refusal = [&](DType dtype, const Quantisation& quantisation) {
    return testing::error_of([&] { quantise(x, dtype, quantisation); });
  };
  EXPECT_THAT(refusal(DType::float16, half_steps), HasSubstr("only integers"));
  EXPECT_THAT(refusal(DType::complex64, half_steps), HasSubstr("must be real"));
  EXPECT_THAT(refusal(DType::int8, {{0}, {0}}), HasSubstr("must be positive"));
  EXPECT_THAT(refusal(DType::int8, {{1}, {128}}), HasSubstr("128 lies outside int8"));
  EXPECT_THAT(refusal(DType::int8, {{1, 1}, {0}}), HasSubstr("2 scales and 1 zero points"));
  for (const int axis : {1, 2, -3}) {
    EXPECT_THAT(refusal(DType::int8, {{1, 1}, {0, 0}, axis}), HasSubstr("don't suit"));
  }
  EXPECT_THAT(testing::error_of([] { dequantise(Tensor(), {}); }), HasSubstr("no storage"));
  EXPECT_THAT(testing::error_of([&] { dequantise(x, {}, DType::int8); }), HasSubstr("or float64"));
}

TEST(Quantise, WorksFromC) {
  const int64_t shape[] = {2, 2};
  const float scales[] = {0.5, 2};
  const int32_t zero_points[] = {0, -1};
  falconet_tensor_info info{.dtype = FALCONET_INT8,
                            .scale_count = 2,
                            .quantised_axis = 1,
                            .scales = scales,
                            .zero_points = zero_points};
  float values[] = {1.25, 5, NAN, 1000};
  int8_t integers[4] = {};
  const falconet_tensor reals{FALCONET_FLOAT32, 2, shape, values, sizeof values};
  const falconet_tensor stored{FALCONET_INT8, 2, shape, integers, sizeof integers};
  ASSERT_EQ(falconet_quantise(&reals, &info, &stored), FALCONET_OK) << falconet_last_error();
  EXPECT_THAT(integers, ElementsAre(2, 1, 0, 127));
  ASSERT_EQ(falconet_dequantise(&stored, &info, &reals), FALCONET_OK);
  EXPECT_THAT(values, ElementsAre(1, 4, 0, 256));

  const auto refusal = [&](const falconet_tensor_info* described, const falconet_tensor& result) {
    EXPECT_EQ(falconet_quantise(&reals, described, &result), FALCONET_INVALID_ARGUMENT);
    return std::string(falconet_last_error());
  };
  EXPECT_THAT(refusal(nullptr, stored), HasSubstr("`info` is null"));
  EXPECT_THAT(refusal(&info, reals), HasSubstr("describes int8"));
  EXPECT_THAT(refusal(&info, {FALCONET_INT8, 1, shape, integers, 4}), HasSubstr("needs [2, 2]"));
  EXPECT_THAT(refusal(&info, {FALCONET_INT8, 2, shape, integers, 3}), HasSubstr("needs 4 bytes"));
  info.scale_count = 0;
  ASSERT_EQ(falconet_quantise(&reals, &info, &stored), FALCONET_OK);
  EXPECT_THAT(integers, ElementsAre(1, 4, 0, 127));
}

}  // namespace
}  // namespace falconet
