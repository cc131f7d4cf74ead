#include "ops/movement/generate.hpp"

#include <algorithm>

#include "ops/movement/movement.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {

std::string Iota::attributes() const { return text("{}[{}]", dtype, count); }

SharedOp Iota::rebound(const SymIntUpdate& update) const {
  auto op = std::make_shared<Iota>(*this);
  update(op->count);
  return op;
}

std::vector<Type> Iota::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 0);
  require(is_number(dtype), "{} can't count", dtype);
  return {Type(dtype, {count})};
}

Value iota(Graph& graph, SymInt count, DType dtype, int axis, int rank) {
  Iota op;
  op.count = count;
  op.dtype = dtype;
  const int along = normalise_axis(axis, rank);
  SymShape shape(rank, 1);
  shape[along] = count;
  return reshape(graph.apply(op, {}), std::move(shape));
}

std::string Random::attributes() const {
  return text("{} {}{}", normal ? "normal" : "uniform", shape, seed ? text(" seed {}", *seed) : "");
}

SharedOp Random::rebound(const SymIntUpdate& update) const {
  auto op = std::make_shared<Random>(*this);
  std::ranges::for_each(op->shape, update);
  return op;
}

std::vector<Type> Random::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 0);
  return {Type(DType::float32, shape)};
}

}  // namespace falconet::ops
