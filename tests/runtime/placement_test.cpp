#include "ops/reduction/reduction.hpp"
#include "runtime/sources.hpp"

namespace falconet::testing {
namespace {

/// `reference` without reductions.
class Limited final : public Backend {
 public:
  std::string_view name() const override { return "limited"; }
  std::optional<std::string> refusal(const Node& node) const override {
    if (node.as<ops::Reduce>() != nullptr) return "it can't reduce";
    return std::nullopt;
  }
  std::vector<Step> compile(std::span<const Node* const> partition,
                            const CompileContext& context) const override {
    std::vector<Step> steps = make_backend("reference")->compile(partition, context);
    for (Step& step : steps) step.name = "limited";
    return steps;
  }
};

class PlacementTest : public ::testing::Test {
 protected:
  PlacementTest() {
    Value x = graph_.input({DType::float32, {2, 3}});
    for (int axis = 0; const std::string_view name : {"rows", "columns"}) {
      graph_.origins = {name};
      x = ops::reduce(ops::Reduction::sum, x + 1, {axis++}, true);
    }
    graph_.outputs = {x};
    backends_.push_back(std::make_unique<Limited>());
  }

  std::vector<Step> compile(Placement& placement) {
    const Uses uses(graph_);
    return placement.compile({graph_, uses, weights_}, DenormalUsers(uses, weights_)).steps;
  }

  Graph graph_{evaluate};
  WeightCache weights_;
  std::vector<std::unique_ptr<Backend>> backends_;
};

TEST_F(PlacementTest, FallsBackNodeByNodeAndSaysSoOnce) {
  backends_.push_back(make_backend("reference"));
  Placement placement(std::move(backends_));
  std::vector<bool> on_first;
  for (const Step& step : compile(placement)) on_first.push_back(step.name == "limited");
  EXPECT_THAT(on_first, ElementsAre(true, false, true, false));
  EXPECT_THAT(placement.take_notices(),
              ElementsAre("Reduce of 'rows' falls back to reference (limited: it can't reduce)",
                          HasSubstr("'columns'")));
  compile(placement);
  EXPECT_THAT(placement.take_notices(), ElementsAre());
}

TEST_F(PlacementTest, ListsEveryRefusedNodeWithoutFallback) {
  Placement placement(std::move(backends_));
  EXPECT_THAT(
      error_of([&] { compile(placement); }),
      AllOf(HasSubstr("Reduce of 'rows' (limited: it can't reduce)"), HasSubstr("'columns'")));
}

}  // namespace
}  // namespace falconet::testing
