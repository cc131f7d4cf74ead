// Operators that move elements by indices that come from data: the Gathers and Scatters, OneHot,
// ReverseSequence and TensorScatter.

#include "ops/movement/indexing.hpp"

#include "formats/onnx/operators.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/movement.hpp"
#include "ops/movement/series.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

Value scatter_at_elements(const LayerContext& layer, Value x, Value updates, Combine combine) {
  return scatter_elements(x, layer.input(1), updates, layer.integer("axis", 0), combine);
}

Value scatter_at_coordinates(const LayerContext& layer, Value x, Value updates, Combine combine) {
  return scatter_nd(x, layer.input(1), updates, combine);
}

template <Value (*scatter)(const LayerContext&, Value, Value, Combine)>
Value translate_scatter(const LayerContext& layer) {
  const auto combine = layer.choice<Combine>("reduction", {{"none", Combine::replace},
                                                           {"add", Combine::add},
                                                           {"mul", Combine::mul},
                                                           {"min", Combine::min},
                                                           {"max", Combine::max},
                                                           {"mean", Combine::add}});
  if (layer.string("reduction", "none") != "mean") {
    return scatter(layer, layer.input(0), layer.input(2), combine);
  }

  // A mean is a scattered sum over a scattered count. The original element is one of its terms.
  const bool is_real = is_float(layer.input(0).dtype());
  const DType accumulator = is_real                               ? DType::float64
                            : is_unsigned(layer.input(0).dtype()) ? DType::uint64
                                                                  : DType::int64;
  const auto ones = [&](Value like) { return filled(layer.graph, {accumulator, like.shape()}, 1); };
  const Value sums =
      scatter(layer, cast(layer.input(0), accumulator), cast(layer.input(2), accumulator), combine);
  const Value counts = scatter(layer, ones(layer.input(0)), ones(layer.input(2)), combine);
  return cast(map(is_real ? Scalar::div : Scalar::floor_div, {sums, counts}),
              layer.input(0).dtype());
}

Value translate_one_hot(const LayerContext& layer) {
  require(layer.input(2).size() == 2, "its values must be two: off and on");
  const Value values = reshape(layer.input(2), {2});
  const SymInt depth = layer.input(1).sym_integer();
  Value indices = cast(layer.input(0), DType::int64);
  if (layer.opset >= 11) {
    indices = ops::select(map(Scalar::less, {indices, scalar_like(indices, 0)}),
                          indices + extent_like(indices, depth), indices);
  }
  return one_hot(indices, depth, layer.integer("axis", -1), take(values, 0, 1), take(values, 0, 0));
}

Value translate_reverse_sequence(const LayerContext& layer) {
  return reverse_sequence(layer.input(0), layer.input(1), layer.integer("time_axis", 0),
                          layer.integer("batch_axis", 1));
}

/// Updates a KV cache: writes the update at consecutive positions along `axis`, starting from each
/// batch entry's own write index. The inputs are the cache, the update and those indices.
Value translate_tensor_scatter(const LayerContext& layer) {
  const Value cache = layer.input(0);
  const int axis = normalise_axis(layer.integer("axis", -2), cache.rank());
  require(axis > 0, "its axis can't be the batch's");
  SymShape expected = cache.shape();
  expected[axis] = layer.input(1).dim(axis);
  require(layer.input(1).shape() == expected, "the update must have the shape {}", expected);
  const SymInt batch = cache.dim(0);
  Value positions = iota(layer.graph, expected[axis], DType::int64, 2, 3);
  if (layer.input(2)) positions = positions + reshape(layer.input(2), {batch, 1, 1});
  if (layer.choice<bool>("mode", {{"linear", false}, {"circular", true}})) {
    positions = map(Scalar::floor_mod, {positions, extent_like(positions, cache.dim(axis))});
  }
  const SymInt heads = element_count(cache.shape(), 1, axis);
  const SymInt width = element_count(cache.shape(), axis + 1, cache.rank());
  const SymShape rows{batch, heads, expected[axis]};
  const Value lanes = reshape(iota(layer.graph, batch * heads, DType::int64), {batch, heads, 1});
  const Value written =
      scatter_nd(reshape(cache, {batch * heads, cache.dim(axis), width}),
                 stack({broadcast(lanes, rows), broadcast(positions, rows)}, -1),
                 reshape(layer.input(1), {batch, heads, expected[axis], width}), Combine::replace);
  return reshape(written, cache.shape());
}

}  // namespace

OperatorTable indexing_operators() {
  return {
      {"Gather",
       [](const LayerContext& layer) {
         return gather(layer.input(0), layer.input(1), layer.integer("axis", 0));
       }},
      {"GatherElements",
       [](const LayerContext& layer) {
         return gather_elements(layer.input(0), layer.input(1), layer.integer("axis", 0));
       }},
      {"GatherND",
       [](const LayerContext& layer) {
         return gather_nd(layer.input(0), layer.input(1), layer.integer("batch_dims", 0));
       }},
      {"OneHot", translate_one_hot},
      {"ReverseSequence", translate_reverse_sequence},
      {"Scatter", translate_scatter<scatter_at_elements>},
      {"ScatterElements", translate_scatter<scatter_at_elements>},
      {"ScatterND", translate_scatter<scatter_at_coordinates>},
      {"TensorScatter", translate_tensor_scatter},
  };
}

}  // namespace falconet::onnx
