#include "decoder/narrow_weights.hpp"

#include "ir/compact_tensor.hpp"
#include "ops/linear/contraction.hpp"
#include "runtime/sources.hpp"

namespace falconet::testing {
namespace {

TEST(NarrowestWeights, AreChosenOnlyIfEveryNumberIsExact) {
  constexpr int64_t side = 256;
  const std::pair<double, std::optional<DType>> cases[] = {
      {0x1p100, DType::bfloat16}, {1 + 0x1p-10, DType::float16}, {0x1.ffp-16, DType::float16},
      {0x1.ffp-17, std::nullopt}, {1 + 0x1p-11, std::nullopt},   {0x1.01p16, std::nullopt}};
  for (const auto& [last, expected] : cases) {
    SCOPED_TRACE(last);
    Numbers numbers(side * side, -0.75);
    numbers.back() = last;
    RegionMaker maker;
    const Slots inputs{maker.input(), maker.constant(numbers, {DType::float32, {side, side}})};
    const Slot product =
        maker.apply("dense", inputs, [](const Values& in) { return ops::matmul(in[0], in[1]); });
    const Model model = decoder::with_narrowest_weights(
        model_of(maker.finish({product}), {{"x", DType::float32, Shape{1, side}}}));

    const auto& form = model.impl()->source.main->slots[inputs[1]].constant->compact_form();
    EXPECT_EQ(form ? std::optional(form->parts.at(0).codes.dtype) : std::nullopt, expected);
    Numbers x(side, 0);
    x.back() = 1;
    const Tensor y = Session(model).run({tensor_of(x, DType::float32, {1, side})}).at(0);
    EXPECT_EQ(numbers_of(y), Numbers(numbers.end() - side, numbers.end()));
  }
}

}  // namespace
}  // namespace falconet::testing
