#include <set>

#include "folding.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/linear/attention.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/linear/resize.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"
#include "ops/reduction/selection.hpp"

namespace falconet::ops {
namespace {

using ShapeRules = Folding;

TEST_F(ShapeRules, SayWhatIsWrong) {
  const Value x = unknown({2, 3});
  const Value whole = unknown({2, 3}, {DType::int32});
  const Value image = unknown({1, 5, 5, 4});
  const std::vector<std::pair<std::function<void()>, std::string>> cases{
      {[&] { x + whole; }, "add isn't defined on float32 and int32"},
      {[&] { map(Scalar::exp, {whole}); }, "exp isn't defined on int32"},
      {[&] { x* unknown({2}); }, "[2, 3] and [2]"},
      {[&] { matmul(x, x); }, "float32[2, 3] can't be multiplied by float32[2, 3]"},
      {[&] { matmul(x, transpose(whole, {1, 0})); }, "one plain numeric type"},
      {[&] { conv(image, unknown({2, 3, 3, 2}), {}, {}); }, "4 input channels"},
      {[&] { reshape(x, {4, -1}); }, "[4, -1]"},
      {[&] { transpose(x, {1, 1}); }, "name each axis"},
      {[&] { slice(x, 1, {1, 2, 2}); }, "don't fit axis 1"},
      {[&] { tile(x, {int64_t{1} << 30, int64_t{1} << 30}); }, "too large"},
      {[&] { arg_reduce(Reduction::arg_max, unknown({2, 0}), 1, true); }, "isn't empty"},
      {[&] { top_k(x, 4, 1); }, "4 elements"},
      {[&] { resize(x, {{1, 1, {0, 3}}}); }, "position 3 of axis 1"},
      {[&] { graph.apply(Attention{}, {image, image, unknown({1, 6, 5, 4})}); }, "[1, 6, 5, 4]"},
      {[&] { graph.apply(Scan{}, {x, x}); }, "Scan has 2 inputs"},
  };
  for (const auto& [action, words] : cases) {
    EXPECT_THAT(testing::error_of(action), HasSubstr(words));
  }
}

// Nodes with equal text are merged, and so are their packed weights.
TEST_F(ShapeRules, AttributesTellOpsApart) {
  const Value x = unknown({2});
  const Value q = unknown({2}, {DType::int8});
  const Values results{x + 0.0,
                       x + -0.0,
                       x + 1.0,
                       x + (1 + 0x1p-23),
                       marked(q, share({{1, 2}, {0, 0}})),
                       marked(q, share({{1, 3}, {0, 0}})),
                       marked(q, share({{1, 2}, {0, 1}})),
                       resize(x, {{0, 2, {0, 1}, {0.5F, 0.5F}}}),
                       resize(x, {{0, 2, {0, 1}, {0.5F, 0.25F}}})};
  std::set<std::string> texts;
  for (const Value& result : results) texts.insert(result.producer()->op->attributes());
  EXPECT_EQ(texts.size(), results.size());
}

TEST_F(ShapeRules, AWindowOverEverythingIsAReduction) {
  Pool op;
  op.kind = Pooling::average;
  op.window = {{.size = 4, .stride = 2, .before = 1}};
  EXPECT_TRUE(pool(unknown({1, 3, 2}), op).producer()->as<Reduce>());
  op.counted_padding = {{1, 0}};
  EXPECT_TRUE(pool(unknown({1, 3, 2}), op).producer()->as<Pool>());
}

TEST_F(ShapeRules, CountMultiplyAdds) {
  Conv op;
  op.groups = 2;
  const Value y = conv(unknown({1, 5, 5, 4}), unknown({6, 3, 3, 2}), {}, op);
  EXPECT_EQ(multiply_adds(*y.producer()), 3 * 3 * 6 * 18);
  EXPECT_EQ(multiply_adds(*matmul(unknown({7, 2, 3}), unknown({3, 5})).producer()), 7 * 2 * 3 * 5);
}

}  // namespace
}  // namespace falconet::ops
