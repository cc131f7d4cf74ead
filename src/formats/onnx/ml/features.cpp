// The ai.onnx.ml operators that prepare features, and ZipMap.

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "formats/onnx/ml/scores.hpp"
#include "formats/onnx/tensor/fit.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// A list with one number in all or one for each feature, shaped and cast to go with x.
Value per_feature(Value list, Value x, std::string_view name) {
  require(list.size() == 1 || list.size() == x.dim(-1),
          "'{}' has {} numbers for the features of {}", name, list.size(), x.type());
  return cast(list.size() == 1 ? reshape(list, {}) : list, x.dtype());
}

Value scaler(const Site& n) {
  Value y = n[0].dtype() == DType::float64 ? n[0] : cast(n[0], DType::float32);
  if (n.has("offset")) y = y - per_feature(floats_of(n, "offset"), y, "offset");
  if (n.has("scale")) y = y * per_feature(floats_of(n, "scale"), y, "scale");
  return cast(y, DType::float32);
}

Value normaliser(const Site& n) {
  enum class Norm : std::uint8_t { max, l1, l2 };
  const auto kind =
      n.choice<Norm>("norm", {{"MAX", Norm::max}, {"L1", Norm::l1}, {"L2", Norm::l2}});
  const Value x = cast(as_samples(n[0]), DType::float32);
  Value norm;
  switch (kind) {
    case Norm::max: norm = reduce(Reduction::max, x, {1}, true); break;
    case Norm::l1: norm = reduce(Reduction::sum, map(Scalar::abs, {x}), {1}, true); break;
    case Norm::l2: norm = map(Scalar::sqrt, {reduce(Reduction::sum, x * x, {1}, true)}); break;
  }
  const Value is_zero = map(Scalar::equal, {norm, scalar_like(x, 0)});
  return reshape(x / ops::select(is_zero, scalar_like(x, 1), norm), n[0].shape());
}

Value binariser(const Site& n) {
  const Value x = is_float(n[0].dtype()) ? widened(n[0]) : cast(n[0], DType::float64);
  return cast(map(Scalar::less, {scalar_like(x, n.real("threshold", 0)), x}), n[0].dtype());
}

Value imputer(const Site& n) {
  const Value x = n[0];
  const Value floats = floats_of(n, "imputed_value_floats");
  const Value integers = integers_of(n, "imputed_value_int64s");
  const float replaced_float = n.real("replaced_value_float", 0);
  const int64_t replaced_integer = n.integer("replaced_value_int64", 0);
  if (!is_float(x.dtype())) {
    const Value replaced = n.graph.integers({replaced_integer}, {DType::int64, {}});
    return ops::select(map(Scalar::equal, {cast(x, DType::int64), replaced}),
                       per_feature(integers, x, "imputed_value_int64s"), x);
  }
  const Value is_missing = std::isnan(replaced_float)
                               ? map(Scalar::is_nan, {x})
                               : map(Scalar::equal, {x, scalar_like(x, replaced_float)});
  return ops::select(is_missing, per_feature(floats, x, "imputed_value_floats"), x);
}

/// The positions of the distinct keys other than NaN, by increasing key. The last of equal keys
/// stands for them all.
template <class Number>
std::vector<int64_t> sorted_positions(const std::vector<Number>& keys) {
  std::map<Number, int64_t> last;
  for (int64_t i = 0; i < std::ssize(keys); ++i) {
    if (!std::isnan(keys[i])) last[keys[i]] = i;
  }
  std::vector<int64_t> positions;
  for (const auto& [key, position] : last) positions.push_back(position);
  return positions;
}

/// For each element of x, its int32 position among the constant keys, or else their count. It is a
/// binary search, so that a large vocabulary costs neither much time nor any memory.
Value position_among(Value keys, Value x) {
  Graph& graph = x.graph();
  require(keys.dtype() == x.dtype(), "the keys are {}, but the input is {}", keys.dtype(),
          x.dtype());
  const bool is_real = is_float(keys.dtype());
  const std::vector<double> reals = keys.reals();
  std::vector<int64_t> order =
      is_real ? sorted_positions(reals) : sorted_positions(keys.integers());
  Value found = filled(graph, {DType::int32, x.shape()}, static_cast<double>(keys.size()));
  if (!order.empty()) {
    order.resize(std::bit_ceil(order.size()), order.back());
    const Value positions = graph.integers(order, {DType::int32, {std::ssize(order)}});
    const Value sorted = gather(keys, positions, 0);
    Value at = graph.scalar(0, DType::int32);
    for (size_t step = order.size() / 2; step > 0; step /= 2) {
      const Value next = at + static_cast<double>(step);
      at = ops::select(map(Scalar::less_equal, {gather(sorted, next, 0), x}), next, at);
    }
    const Value matches = map(Scalar::equal, {gather(sorted, at, 0), x});
    found = ops::select(matches, gather(positions, at, 0), found);
  }
  for (int64_t i = keys.size() - 1; i >= 0; --i) {
    if (!std::isnan(reals[i])) continue;
    return ops::select(map(Scalar::is_nan, {x}), scalar_like(found, static_cast<double>(i)), found);
  }
  return found;
}

Value one_hot_encoder(const Site& n) {
  const Value categories = integers_of(n, "cats_int64s");
  if (categories.size() == 0) unsupported("only integer categories (cats_int64s) are supported");
  Value positions = position_among(categories, cast(n[0], DType::int64));
  const Value unknown = scalar_like(positions, static_cast<double>(categories.size()));
  if (is_float(n[0].dtype())) {
    positions = ops::select(map(Scalar::is_nan, {n[0]}), unknown, positions);
  }
  if (!n.flag("zeros", true)) {
    const Value is_unknown = reshape(map(Scalar::equal, {positions, unknown}), {positions.size()});
    if (reduce(Reduction::max, is_unknown, {0}, false).integer() != 0) {
      fail(Error::Kind::invalid_argument,
           "an input isn't among its categories; to encode such inputs as zeros, export the "
           "encoder with handle_unknown='ignore'");
    }
  }
  return one_hot(positions, categories.size(), -1, n.graph.scalar(1, DType::float32),
                 n.graph.scalar(0, DType::float32));
}

/// LabelEncoder's "keys" or "values", from whichever attribute holds them.
Value encoder_list(const Site& n, std::string_view role) {
  if (const std::string name = text("{}_tensor", role); n.has(name)) return tensor_of(n, name);
  const Value floats = floats_of(n, text("{}_floats", role));
  const Value integers = integers_of(n, text("{}_int64s", role));
  if (floats.size() + integers.size() == 0)
    unsupported("only {} that are numbers are supported", role);
  return floats.size() > 0 ? floats : integers;
}

Value label_encoder(const Site& n) {
  const Value keys = encoder_list(n, "keys");
  const Value values = encoder_list(n, "values");
  require(keys.size() == values.size(), "it has {} keys and {} values", keys.size(), values.size());
  // There is a default for each type, and only that of the values' type applies.
  n.string("default_string", "");
  const Value real = n.graph.reals({n.real("default_float", -0.0F)}, {DType::float32, {1}});
  const Value integer = n.graph.integers({n.integer("default_int64", -1)}, {DType::int64, {1}});
  Value fallback = is_float(values.dtype()) ? real : integer;
  if (n.has("default_tensor")) fallback = reshape(tensor_of(n, "default_tensor"), {1});
  return gather(concat({values, cast(fallback, values.dtype())}, 0), position_among(keys, n[0]), 0);
}

Value array_feature_extractor(const Site& n) {
  const Value x = n[0].rank() == 1 ? unsqueeze(n[0], {0}) : n[0];
  return gather(x, reshape(n[1], {n[1].size()}), -1);
}

Value feature_vectoriser(const Site& n) {
  const std::vector<int64_t> widths = n.integers("inputdimensions");
  require(widths.size() == n.inputs.size(), "it has {} widths for {} inputs", widths.size(),
          n.inputs.size());
  Values parts;
  for (size_t i = 0; i < widths.size(); ++i) {
    const Value x = n[i].rank() < 2 ? as_samples(n[i]) : n[i];
    require(widths[i] >= 0, "a width can't be {}", widths[i]);
    const Value rows = reshape(x, {x.dim(0), element_count(x.shape(), 1, x.rank())});
    parts.push_back(fitted(cast(rows, DType::float32), 1, widths[i]));
  }
  return concat(parts, 1);
}

/// Tensors hold no maps, so this gives the scores as they are, with a column for each label.
Value zip_map(const Site& n) {
  const Value scores = as_samples(n[0]);
  const size_t labels =
      n.integers("classlabels_int64s").size() + n.strings("classlabels_strings").size();
  require(std::cmp_equal(labels, scores.dim(1)), "it has {} labels for {} scores", labels,
          scores.dim(1));
  return cast(scores, DType::float32);
}

}  // namespace

Rules ml_feature_rules() {
  return {
      {"ArrayFeatureExtractor", array_feature_extractor},
      {"Binarizer", binariser},
      {"FeatureVectorizer", feature_vectoriser},
      {"Imputer", imputer},
      {"LabelEncoder", label_encoder},
      {"Normalizer", normaliser},
      {"OneHotEncoder", one_hot_encoder},
      {"Scaler", scaler},
      {"ZipMap", zip_map},
  };
}

}  // namespace falconet::onnx
