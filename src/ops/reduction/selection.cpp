#include "ops/reduction/selection.hpp"

#include <algorithm>

#include "ir/carry.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/movement/movement.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {

std::string TopK::attributes() const { return text("{} {}", k, largest ? "largest" : "smallest"); }

SharedOp TopK::rebound(const SymIntUpdate& update) const {
  auto op = std::make_shared<TopK>(*this);
  update(op->k);
  return op;
}

std::vector<Type> TopK::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 1);
  const Type& x = inputs[0].type();
  require(x.dtype != DType::complex64 && !x.is_per_axis() && x.rank() > 0 && k >= 0 &&
              k <= x.shape.back(),
          "{} elements can't be chosen from the last axis of {}", k, x);
  SymShape shape = x.shape;
  shape.back() = k;
  return {Type(x, shape), Type(DType::int64, shape)};
}

Values top_k(Value x, SymInt k, int64_t axis, bool largest) {
  auto op = std::make_shared<TopK>();
  op->k = k;
  op->largest = largest;
  Values results = x.graph().add(std::move(op), {move_axis(x, axis, -1)});
  for (Value& result : results) result = move_axis(result, -1, axis);
  return results;
}

std::vector<Type> NonZero::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 1);
  require(inputs[0].dtype() == DType::boolean, "NonZero needs booleans, but has {}",
          inputs[0].type());
  return {Type(DType::int64, {inputs[0].size()}), Type(DType::int64, {})};
}

Value non_zero(Value x) {
  Graph& graph = x.graph();
  const Values found =
      graph.add(std::make_shared<NonZero>(), {cast(dequantise(x), DType::boolean)});
  const Value padded = carried(found[0]);
  const Value positions = unsqueeze(slice(padded, 0, {0, found[1].sym_integer()}), {1});
  if (x.rank() == 1) return positions;
  const Type row(DType::int64, {x.rank()});
  return map(Scalar::mod, {positions / graph.shape_tensor(row, dense_strides(x.shape())),
                           graph.shape_tensor(row, x.shape())});
}

std::string NonMaxSuppression::attributes() const {
  return text("limit {} iou {} score {} sigma {}", limit, iou_threshold, score_threshold, sigma);
}

SharedOp NonMaxSuppression::rebound(const SymIntUpdate& update) const {
  auto op = std::make_shared<NonMaxSuppression>(*this);
  update(op->limit);
  return op;
}

std::vector<Type> NonMaxSuppression::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 2);
  const Type& boxes = inputs[0].type();
  const Type& scores = inputs[1].type();
  require(scores.dtype == DType::float32 && scores.rank() == 3 &&
              boxes == Type(DType::float32, {scores.shape[0], scores.shape[2], 4}),
          "suppression needs float32 boxes [batch, n, 4] and scores [batch, classes, n], but has "
          "{} and {}",
          boxes, scores);
  require(limit >= 0, "the most boxes to choose is {}, but can't be negative", limit);
  const SymShape chosen{scores.shape[0], scores.shape[1], limit};
  return {Type(DType::int64, chosen), Type(DType::float32, chosen),
          Type(DType::int64, {scores.shape[0], scores.shape[1]})};
}

}  // namespace falconet::ops
