#include "ops/movement/generate.hpp"

#include "ops/movement/movement.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {

std::string Iota::attributes() const { return text("{}[{}]", dtype, count); }

std::vector<Type> Iota::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 0);
  require(is_number(dtype), "{} can't count", dtype);
  return {Type(dtype, {count})};
}

Value iota(Graph& graph, int64_t count, DType dtype, int axis, int rank) {
  Iota op;
  op.count = count;
  op.dtype = dtype;
  const int along = normalise_axis(axis, rank);
  Shape shape(rank, 1);
  shape[along] = count;
  return reshape(graph.apply(op, {}), std::move(shape));
}

std::string Random::attributes() const {
  return text("{} {}{}", normal ? "normal" : "uniform", shape, seed ? text(" seed {}", *seed) : "");
}

std::vector<Type> Random::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 0);
  return {Type(DType::float32, shape)};
}

}  // namespace falconet::ops
