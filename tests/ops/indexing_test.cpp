#include "ops/movement/indexing.hpp"

#include <random>

#include "folding.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/movement/copy.hpp"
#include "ops/movement/index_pattern.hpp"

namespace falconet::ops {
namespace {

using Indexing = Folding;
using testing::error_of;

TEST_F(Indexing, EvenIndicesNeedNoGather) {
  const Value x = unknown({9, 2});
  EXPECT_TRUE(gather(x, list({7, -5, 1}), 0).producer()->as<Slice>());
  EXPECT_TRUE(gather(x, list({0, 1, 3}), 0).producer()->as<Gather>());

  const Node& frames = *gather(x, reshape(list({1, 2, 3, 3, 4, 5}), {2, 3}), 0).producer();
  ASSERT_TRUE(frames.as<Copy>());
  EXPECT_THAT(graph.add(frames.op, {counting({9, 2}, {})}).front().integers(),
              ElementsAre(2, 3, 4, 5, 6, 7, 6, 7, 8, 9, 10, 11));
}

TEST_F(Indexing, EveryCoordinateIsChecked) {
  const Value x = counting({3, 4});
  EXPECT_THAT(gather_nd(x, reshape(list({-1, 1, 0, -1}), {2, 2})).integers(), ElementsAre(9, 3));
  // Flattened, these would lie inside x.
  EXPECT_THAT(error_of([&] { gather_nd(x, list({0, 5})); }), HasSubstr("index 5"));
  EXPECT_THAT(error_of([&] { gather_elements(x, reshape(list({6}), {1, 1}), 1); }),
              HasSubstr("index 6"));
  EXPECT_THAT(error_of([&] { scatter_nd(x, list({1, -5}), counting({}), Combine::add); }),
              HasSubstr("index -5"));
}

TEST_F(Indexing, AssigningToASliceIsACopy) {
  const Value rows = reshape(list({1, 0, 1, 2, 3, 0, 3, 2}), {2, 2, 2});
  EXPECT_TRUE(scatter_nd(unknown({4, 3, 5}), rows, unknown({2, 2, 5}), Combine::replace)
                  .producer()
                  ->as<Copy>());
}

TEST_F(Indexing, ScattersAlikeWithOrWithoutABox) {
  std::mt19937 random(1);
  const auto below = [&](int64_t bound) { return static_cast<int64_t>(random() % bound); };
  for (int trial = 0; trial < 200; ++trial) {
    const Shape shape{1 + below(5), 1 + below(6), 1 + below(5)};
    std::vector<Range> box;
    for (const int64_t extent : shape) {
      const int64_t start = below(extent);
      box.push_back(Range::python(start, start + 1 + below(extent), 1 + below(3), extent));
    }
    const Value x = counting(shape);
    Numbers positions = slice(x, box).integers();
    EXPECT_TRUE(as_box(positions, shape));
    if (trial % 2 == 1) positions[below(std::ssize(positions))] = below(x.size());

    Numbers expected = x.integers();
    Numbers coordinates;
    for (int64_t i = 0; i < std::ssize(positions); ++i) {
      const int64_t at = positions[i];
      expected[at] += i;
      coordinates.insert(coordinates.end(),
                         {at / shape[2] / shape[1], at / shape[2] % shape[1], at % shape[2]});
    }
    const Value updates = counting({std::ssize(positions)});
    EXPECT_EQ(scatter_nd(x, reshape(list(coordinates), {-1, 3}), updates, Combine::add).integers(),
              expected);
  }
}

TEST_F(Indexing, RowsWithScalesOfTheirOwnAreDequantised) {
  const Value table = counting({3, 2}, {DType::int8, share({{1, 2, 4}, {0, 1, 2}, 0})});
  EXPECT_THAT(gather(table, list({2, 0}), 0).reals(), ElementsAre(8, 12, 0, 1));
  EXPECT_THAT(dequantise(gather(table, list({1}), 1)).reals(), ElementsAre(1, 4, 12));
}

}  // namespace
}  // namespace falconet::ops
