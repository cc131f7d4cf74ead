#include "runtime/debug/rewrite_checker.hpp"

#include <gmock/gmock.h>

#include <cfloat>

#include "ops/elementwise/elementwise.hpp"
#include "ops/reduction/normalisation.hpp"
#include "passes/match.hpp"
#include "passes/rules.hpp"

namespace falconet {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

/// A wrong rule: it turns `select(hidden, number, x)` into `x + select(hidden, number, 0)`.
passes::Match add_the_mask(const Node& node, const Uses& /*uses*/) {
  const passes::Operation choice = passes::operation_of(node.outputs[0]);
  if (choice.op != ops::Scalar::select) return {};
  return passes::Replacement{{choice.operands[0].value, choice.operands[2].value},
                             [number = choice.operands[1].number](const Values& in) {
                               const Value mask =
                                   ops::select(in[0], ops::scalar_like(in[1], number),
                                               ops::scalar_like(in[1], 0));
                               return ops::map(ops::Scalar::add, {in[1], mask});
                             }};
}

/// The layers that are blamed when that rule is applied to a masked softmax of these scores.
std::vector<std::vector<std::string>> blamed_layers(const std::array<float, 4>& scores) {
  Graph graph(evaluate);
  const Value x = graph.input({DType::float32, {4}});
  const Value hidden = graph.input({DType::boolean, {4}});
  graph.origins = {"mask"};
  const Value masked = ops::select(hidden, ops::scalar_like(x, -FLT_MAX), x);
  graph.origins = {"softmax"};
  graph.outputs = {ops::softmax(masked, 0)};

  constexpr passes::RewriteRule rules[] = {add_the_mask};
  const auto rewritten = passes::apply_rules(graph, Uses(graph), rules);
  constexpr std::array flags{false, false, true, true};
  const std::vector inputs{Bytes::copy_of(scores.data(), sizeof scores),
                           Bytes::copy_of(flags.data(), sizeof flags)};
  WeightCache weights;
  std::vector<std::vector<std::string>> layers;
  for (const Finding& finding : check_rewrites(graph, *rewritten, inputs, weights)) {
    layers.push_back(finding.layers);
  }
  return layers;
}

TEST(RewriteChecker, PassesARewriteThatIsRightForTheseInputs) {
  EXPECT_THAT(blamed_layers({1, 2, 3, 4}), IsEmpty());
}

TEST(RewriteChecker, BlamesOnlyTheRewrittenLayer) {
  EXPECT_THAT(blamed_layers({1, 2, NAN, 4}), ElementsAre(ElementsAre("mask")));
  EXPECT_THAT(blamed_layers({1, 2, -FLT_MAX, 4}), ElementsAre(ElementsAre("mask")));
}

}  // namespace
}  // namespace falconet
