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
std::optional<uint64_t> seed_of(const Site& n) {
  const Attribute* seed = n.find("seed");
  if (seed == nullptr) return std::nullopt;
  return seed->integers.empty() ? std::bit_cast<uint32_t>(n.real("seed")) : n.integer("seed");
}

Value draw(const Site& n, Shape shape, bool normal = false) {
  Random op;
  op.shape = std::move(shape);
  op.normal = normal;
  op.seed = seed_of(n);
  return n.graph.apply(std::move(op), {});
}

DType result_dtype(const Site& n, DType fallback) {
  return n.has("dtype") ? dtype_from(n.integer("dtype")) : fallback;
}

Value normal(const Site& n, Shape shape) {
  return draw(n, std::move(shape), true) * n.real("scale", 1) + n.real("mean", 0);
}

Value uniform(const Site& n, Shape shape) {
  const double low = n.real("low", 0);
  return draw(n, std::move(shape)) * (n.real("high", 1) - low) + low;
}

template <Value (*distribution)(const Site&, Shape)>
Value of_shape(const Site& n) {
  return cast(distribution(n, n.integers("shape")), result_dtype(n, DType::float32));
}

template <Value (*distribution)(const Site&, Shape)>
Value like_input(const Site& n) {
  return cast(distribution(n, n[0].shape()), result_dtype(n, n[0].dtype()));
}

Value bernoulli(const Site& n, Shape shape) {
  return map(Scalar::less, {draw(n, std::move(shape)), cast(n[0], DType::float32)});
}

Value classes(const Site& n) {
  return multinomial(n[0], n.integer("sample_size", 1), seed_of(n), result_dtype(n, DType::int32));
}

Values dropout(const Site& n) {
  const Value x = n[0];
  const bool is_training = n[2] && n[2].integer() != 0;
  const double ratio = !is_training ? 0 : n[1] ? n[1].real() : 0.5;
  require(ratio >= 0 && ratio < 1, "its ratio is {}, but must lie in [0, 1)", ratio);
  if (ratio == 0) {
    n.ignore({"ratio", "seed"});  // Outside training, nothing is dropped.
    const Type mask(n.opset < 10 ? x.dtype() : DType::boolean, x.shape());
    return {x, n.wants(1) ? filled(n.graph, mask, 1) : Value()};
  }
  const Value kept =
      map(Scalar::less_equal, {n.graph.scalar(ratio, DType::float32), draw(n, x.shape())});
  return {ops::select(kept, x / (1 - ratio), scalar_like(x, 0)), kept};
}

}  // namespace

Rules random_rules() {
  return {
      {"Bernoulli", like_input<bernoulli>},
      {"Dropout", dropout},
      {"Multinomial", classes},
      {"RandomNormal", of_shape<normal>},
      {"RandomNormalLike", like_input<normal>},
      {"RandomUniform", of_shape<uniform>},
      {"RandomUniformLike", like_input<uniform>},
  };
}

}  // namespace falconet::onnx
