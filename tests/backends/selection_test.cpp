// The ops that choose, scan or scatter elements.

#include "ops/reduction/selection.hpp"

#include "backends/trial.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::testing {
namespace {

using enum DType;

TEST(Selection, TopKAndNonZero) {
  hold_against_reference(exact, [](Trial& trial) {
    const Value x =
        trial.input_with_corner_cases({trial.pick({float32, int8}), trial.shape(2, 2000)});
    Values results = ops::top_k(x, trial.between(1, x.dim(1)), 1, trial.chance(0.5));
    const Value mask = trial.input({boolean, x.shape()});
    for (const Value found : trial.graph.add(std::make_shared<ops::NonZero>(), {mask}))
      results.push_back(found);
    return results;
  });
}

TEST(Selection, TopKOfLongRowsWithTies) {
  hold_against_reference(exact, [](Trial& trial) {
    const Shape shape{trial.between(1, 4), trial.extent(20000)};
    Values results;
    for (const DType dtype : {float32, trial.pick({int8, uint8, int16, int32, int64, float16})}) {
      const Value x = trial.input_with_corner_cases({dtype, shape}, trial.pick({0.0, 0.01, 0.9}));
      for (const int64_t most : {int64_t{3}, int64_t{300}, shape[1]}) {
        const int64_t k = trial.between(1, std::min(most, shape[1]));
        for (const Value part : ops::top_k(x, k, 1, trial.chance(0.5))) results.push_back(part);
      }
    }
    return results;
  });
}

/// Boxes in clusters along the diagonal, some of which overlap the next. Their corners are whole
/// numbers, so overlaps often equal the threshold, and a few aren't finite.
Value clustered_boxes(Trial& trial, const Type& type) {
  const Bytes corners = trial.tensor(type);
  const int64_t clusters = trial.pick({1, 3, 40});
  const int64_t spacing = trial.pick({10, 12, 13});
  for (int64_t at = 0; at < type.size(); at += 4) {
    const int64_t origin = spacing * (trial.between(1, clusters) - 2);
    for (int64_t i = at; i < at + 4; ++i)
      store_real(corners.data(), float32, i, static_cast<double>(origin + trial.between(0, 12)));
  }
  trial.add_corner_cases(corners, type, trial.pick({0.0, 0.0, 0.002}));
  return trial.input(type, corners);
}

TEST(Selection, SuppressionOfManyBoxes) {
  hold_against_reference(exact, [](Trial& trial) {
    const int64_t batch = trial.between(1, 2);
    const int64_t count = trial.between(600, 1800);
    const Values inputs{clustered_boxes(trial, {float32, {batch, count, 4}}),
                        trial.input_with_corner_cases({float32, {batch, 2, count}})};
    Values results;
    for (const int64_t limit : {trial.between(1, 60), trial.between(520, count)}) {
      auto op = std::make_shared<ops::NonMaxSuppression>();
      op->limit = limit;
      op->iou_threshold = trial.pick({0.0F, 0.25F, 0.5F, 1.0F});
      op->score_threshold = trial.pick({-INFINITY, -INFINITY, 0.0F, 5.0F, INFINITY});
      for (const Value part : trial.graph.add(op, inputs)) results.push_back(part);
    }
    return results;
  });
}

TEST(Selection, ScatterCombinesRepeatedRowsInOrder) {
  hold_against_reference(exact, [](Trial& trial) {
    using enum ops::Combine;
    const DType dtype = trial.pick({float32, float32, float32, int32, int64, uint8});
    const int64_t rows = trial.extent(300);
    const int64_t width = trial.pick<int64_t>({1, 2, 4, 19, 64, 300});
    const int64_t count = trial.extent(width > 4 ? 300 : 3000);
    const auto last = static_cast<double>(rows - 1);
    const Values inputs{trial.input_with_corner_cases({dtype, {rows, width}}),
                        trial.input({trial.pick({int32, int64}), {count}}, -last - 1, last),
                        trial.input_with_corner_cases({dtype, {count, width}}, 0.02)};
    Values results;
    for (const ops::Combine combine : {replace, add, mul, min, max}) {
      ops::Scatter op;
      op.combine = combine;
      results.push_back(trial.graph.apply(op, inputs));
    }
    return results;
  });
}

TEST(Selection, NonMaxSuppression) {
  hold_against_reference(exact, [](Trial& trial) {
    const int64_t boxes = trial.extent(200);
    auto op = std::make_shared<ops::NonMaxSuppression>();
    op->limit = trial.between(1, boxes);
    op->iou_threshold = static_cast<float>(trial.real(0, 1));
    return trial.graph.add(
        op, {trial.input({float32, {2, boxes, 4}}), trial.input({float32, {2, 3, boxes}})});
  });
}

TEST(Selection, ScanScatterAndSeededRandom) {
  hold_against_reference(reordered_sums, [](Trial& trial) {
    const Value x = trial.input({trial.pick({float32, int32}), trial.shape(2, 2000)});
    ops::Scan scan;
    scan.axis = trial.pick({0, 1});
    scan.reverse = trial.chance(0.5);
    ops::Scatter scatter;
    scatter.combine = trial.pick({ops::Combine::replace, ops::Combine::add, ops::Combine::max});
    const Value rows = trial.input({int64, {x.dim(0)}}, 0, static_cast<double>(x.dim(0) - 1));
    ops::Random random;
    random.shape = x.shape();
    random.seed = 1;
    return Values{trial.graph.apply(scan, {x}),
                  trial.graph.apply(scatter, {x, rows, trial.input(x.type())}),
                  trial.graph.apply(random, {})};
  });
}

}  // namespace
}  // namespace falconet::testing
