// RandomNormal, RandomUniform and their Like forms, Bernoulli, Multinomial and Dropout.

#include <bit>

#include "formats/onnx/operators.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/movement.hpp"
#include "ops/movement/series.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// Dropout's seed is an integer, and the others' a float.
std::optional<uint64_t> seed_of(const LayerContext& layer) {
  const Attribute* seed = layer.find("seed");
  if (seed == nullptr) return std::nullopt;
  return seed->integers.empty() ? std::bit_cast<uint32_t>(layer.real("seed"))
                                : layer.integer("seed");
}

/// Numbers that are uniform between 0 and 1, or else standard normal.
Value draw(const LayerContext& layer, SymShape shape, bool normal = false) {
  Random op;
  op.shape = std::move(shape);
  op.normal = normal;
  op.seed = seed_of(layer);
  return layer.graph.apply(std::move(op), {});
}

DType result_dtype(const LayerContext& layer, DType fallback) {
  return layer.has("dtype") ? dtype_from(layer.integer("dtype")) : fallback;
}

Value normal(const LayerContext& layer, SymShape shape) {
  return draw(layer, std::move(shape), true) * layer.real("scale", 1) + layer.real("mean", 0);
}

Value uniform(const LayerContext& layer, SymShape shape) {
  const double low = layer.real("low", 0);
  return draw(layer, std::move(shape)) * (layer.real("high", 1) - low) + low;
}

template <Value (*distribution)(const LayerContext&, SymShape)>
Value of_shape(const LayerContext& layer) {
  return cast(distribution(layer, layer.integers("shape")), result_dtype(layer, DType::float32));
}

template <Value (*distribution)(const LayerContext&, SymShape)>
Value like_input(const LayerContext& layer) {
  return cast(distribution(layer, layer.input(0).shape()),
              result_dtype(layer, layer.input(0).dtype()));
}

Value bernoulli(const LayerContext& layer, SymShape shape) {
  return map(Scalar::less, {draw(layer, std::move(shape)), cast(layer.input(0), DType::float32)});
}

Value translate_multinomial(const LayerContext& layer) {
  return multinomial(layer.input(0), layer.integer("sample_size", 1), seed_of(layer),
                     result_dtype(layer, DType::int32));
}

/// The inputs are the data, the ratio and training_mode. The outputs are the result and its mask.
Values translate_dropout(const LayerContext& layer) {
  const Value x = layer.input(0);
  const bool is_training = layer.input(2) && layer.input(2).integer() != 0;
  const double ratio = !is_training ? 0 : layer.input(1) ? layer.input(1).real() : 0.5;
  require(ratio >= 0 && ratio < 1, "its ratio is {}, but must lie in [0, 1)", ratio);
  if (ratio == 0) {
    layer.ignore({"ratio", "seed"});  // Outside training, nothing is dropped.
    const Type mask(layer.opset < 10 ? x.dtype() : DType::boolean, x.shape());
    return {x, layer.wants_output(1) ? filled(layer.graph, mask, 1) : Value()};
  }
  const Value kept =
      map(Scalar::less_equal, {layer.graph.scalar(ratio, DType::float32), draw(layer, x.shape())});
  return {ops::select(kept, x / (1 - ratio), scalar_like(x, 0)), kept};
}

}  // namespace

OperatorTable random_operators() {
  return {
      {"Bernoulli", like_input<bernoulli>},       {"Dropout", translate_dropout},
      {"Multinomial", translate_multinomial},     {"RandomNormal", of_shape<normal>},
      {"RandomNormalLike", like_input<normal>},   {"RandomUniform", of_shape<uniform>},
      {"RandomUniformLike", like_input<uniform>},
  };
}

}  // namespace falconet::onnx
