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
