// Operators that move elements by indices that come from data.

#include "ops/movement/indexing.hpp"

#include "formats/onnx/operators.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/movement.hpp"
#include "ops/movement/series.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

Value scatter_at_elements(const Site& n, Value x, Value updates, Combine combine) {
  return scatter_elements(x, n[1], updates, n.integer("axis", 0), combine);
}

Value scatter_at_coordinates(const Site& n, Value x, Value updates, Combine combine) {
  return scatter_nd(x, n[1], updates, combine);
}

template <Value (*scatter)(const Site&, Value, Value, Combine)>
Value scattered(const Site& n) {
  const auto combine = n.choice<Combine>("reduction", {{"none", Combine::replace},
                                                       {"add", Combine::add},
                                                       {"mul", Combine::mul},
                                                       {"min", Combine::min},
                                                       {"max", Combine::max},
                                                       {"mean", Combine::add}});
  if (n.string("reduction", "none") != "mean") return scatter(n, n[0], n[2], combine);

  // The element that was there counts as one of the terms.
  const bool is_real = is_float(n[0].dtype());
  const DType wide = is_real                     ? DType::float64
                     : is_unsigned(n[0].dtype()) ? DType::uint64
                                                 : DType::int64;
  const auto ones = [&](Value like) { return filled(n.graph, {wide, like.shape()}, 1); };
  const Value sums = scatter(n, cast(n[0], wide), cast(n[2], wide), combine);
  const Value counts = scatter(n, ones(n[0]), ones(n[2]), combine);
  return cast(map(is_real ? Scalar::div : Scalar::floor_div, {sums, counts}), n[0].dtype());
}

Value one_hot_encoded(const Site& n) {
  require(n[2].size() == 2, "its values must be two: off and on");
  const Value values = reshape(n[2], {2});
  const int64_t depth = n[1].integer();
  Value indices = cast(n[0], DType::int64);
  if (n.opset >= 11) {
    indices = ops::select(map(Scalar::less, {indices, scalar_like(indices, 0)}),
                          indices + static_cast<double>(depth), indices);
  }
  return one_hot(indices, depth, n.integer("axis", -1), take(values, 0, 1), take(values, 0, 0));
}

Value reversed_sequence(const Site& n) {
  return reverse_sequence(n[0], n[1], n.integer("time_axis", 0), n.integer("batch_axis", 1));
}

/// Writes a run of positions along one axis of a cache, from a start of each batch entry's own.
Value tensor_scatter(const Site& n) {
  const Value cache = n[0];
  const int axis = normalise_axis(n.integer("axis", -2), cache.rank());
  require(axis > 0, "its axis can't be the batch's");
  Shape expected = cache.shape();
  expected[axis] = n[1].dim(axis);
  require(n[1].shape() == expected, "the update must have the shape {}", expected);
  const int64_t batch = cache.dim(0);
  Value positions = iota(n.graph, expected[axis], DType::int64, 2, 3);
  if (n[2]) positions = positions + reshape(n[2], {batch, 1, 1});
  if (n.choice<bool>("mode", {{"linear", false}, {"circular", true}})) {
    positions = map(Scalar::floor_mod,
                    {positions, scalar_like(positions, static_cast<double>(cache.dim(axis)))});
  }
  const int64_t heads = element_count(cache.shape(), 1, axis);
  const int64_t width = element_count(cache.shape(), axis + 1, cache.rank());
  const Shape rows{batch, heads, expected[axis]};
  const Value lanes = reshape(iota(n.graph, batch * heads, DType::int64), {batch, heads, 1});
  const Value written =
      scatter_nd(reshape(cache, {batch * heads, cache.dim(axis), width}),
                 stack({broadcast(lanes, rows), broadcast(positions, rows)}, -1),
                 reshape(n[1], {batch, heads, expected[axis], width}), Combine::replace);
  return reshape(written, cache.shape());
}

}  // namespace

Rules indexing_rules() {
  return {
      {"Gather", [](const Site& n) { return gather(n[0], n[1], n.integer("axis", 0)); }},
      {"GatherElements",
       [](const Site& n) { return gather_elements(n[0], n[1], n.integer("axis", 0)); }},
      {"GatherND", [](const Site& n) { return gather_nd(n[0], n[1], n.integer("batch_dims", 0)); }},
      {"OneHot", one_hot_encoded},
      {"ReverseSequence", reversed_sequence},
      {"Scatter", scattered<scatter_at_elements>},
      {"ScatterElements", scattered<scatter_at_elements>},
      {"ScatterND", scattered<scatter_at_coordinates>},
      {"TensorScatter", tensor_scatter},
  };
}

}  // namespace falconet::onnx
