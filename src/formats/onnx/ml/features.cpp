// The ai.onnx.ml operators that prepare features, such as Scaler, Imputer, LabelEncoder and
// OneHotEncoder, and ZipMap.

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "formats/onnx/ml/scores.hpp"
#include "formats/onnx/tensor/crop_or_pad.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// Casts a list to x's type, and shapes it to broadcast against x. It must hold one number, or one
/// for each feature.
Value per_feature(Value list, Value x, std::string_view name) {
  require(list.size() == 1 || list.size() == x.dim(-1),
          "'{}' has {} numbers for the features of {}", name, list.size(), x.type());
  return cast(list.size() == 1 ? reshape(list, {}) : list, x.dtype());
}

Value translate_scaler(const LayerContext& layer) {
  Value y = layer.input(0).dtype() == DType::float64 ? layer.input(0)
                                                     : cast(layer.input(0), DType::float32);
  if (layer.has("offset")) y = y - per_feature(floats_of(layer, "offset"), y, "offset");
  if (layer.has("scale")) y = y * per_feature(floats_of(layer, "scale"), y, "scale");
  return cast(y, DType::float32);
}

Value translate_normaliser(const LayerContext& layer) {
  enum class Norm : std::uint8_t { max, l1, l2 };
  const auto kind =
      layer.choice<Norm>("norm", {{"MAX", Norm::max}, {"L1", Norm::l1}, {"L2", Norm::l2}});
  const Value x = cast(as_samples(layer.input(0)), DType::float32);
  Value norm;
  switch (kind) {
    case Norm::max: norm = reduce(Reduction::max, x, {1}, true); break;
    case Norm::l1: norm = reduce(Reduction::sum, map(Scalar::abs, {x}), {1}, true); break;
    case Norm::l2: norm = map(Scalar::sqrt, {reduce(Reduction::sum, x * x, {1}, true)}); break;
  }
  const Value is_zero = map(Scalar::equal, {norm, scalar_like(x, 0)});
  return reshape(x / ops::select(is_zero, scalar_like(x, 1), norm), layer.input(0).shape());
}

Value translate_binariser(const LayerContext& layer) {
  const Value x = is_float(layer.input(0).dtype()) ? widened(layer.input(0))
                                                   : cast(layer.input(0), DType::float64);
  return cast(map(Scalar::less, {scalar_like(x, layer.real("threshold", 0)), x}),
              layer.input(0).dtype());
}

Value translate_imputer(const LayerContext& layer) {
  const Value x = layer.input(0);
  const Value floats = floats_of(layer, "imputed_value_floats");
  const Value integers = integers_of(layer, "imputed_value_int64s");
  const float replaced_float = layer.real("replaced_value_float", 0);
  const int64_t replaced_integer = layer.integer("replaced_value_int64", 0);
  if (!is_float(x.dtype())) {
    const Value replaced = layer.graph.integers({replaced_integer}, {DType::int64, {}});
    return ops::select(map(Scalar::equal, {cast(x, DType::int64), replaced}),
                       per_feature(integers, x, "imputed_value_int64s"), x);
  }
  const Value is_missing = std::isnan(replaced_float)
                               ? map(Scalar::is_nan, {x})
                               : map(Scalar::equal, {x, scalar_like(x, replaced_float)});
  return ops::select(is_missing, per_feature(floats, x, "imputed_value_floats"), x);
}

/// The positions of the distinct keys other than NaN, sorted by key. Of equal keys, the last
/// counts.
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

/// For each element of x, its int32 position among the constant keys, or the number of keys if it
/// isn't among them. It is an unrolled binary search, so a large vocabulary needs no tensor that
/// compares every element with every key.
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

Value translate_one_hot_encoder(const LayerContext& layer) {
  const Value categories = integers_of(layer, "cats_int64s");
  if (categories.size() == 0) unsupported("only integer categories (cats_int64s) are supported");
  Value positions = position_among(categories, cast(layer.input(0), DType::int64));
  const Value unknown = scalar_like(positions, static_cast<double>(categories.size()));
  if (is_float(layer.input(0).dtype())) {
    positions = ops::select(map(Scalar::is_nan, {layer.input(0)}), unknown, positions);
  }
  if (!layer.flag("zeros", true)) {
    const Value is_unknown = reshape(map(Scalar::equal, {positions, unknown}), {positions.size()});
    if (reduce(Reduction::max, is_unknown, {0}, false).integer() != 0) {
      fail(Error::Kind::invalid_argument,
           "an input isn't among its categories; to encode such inputs as zeros, export the "
           "encoder with handle_unknown='ignore'");
    }
  }
  return one_hot(positions, categories.size(), -1, layer.graph.scalar(1, DType::float32),
                 layer.graph.scalar(0, DType::float32));
}

/// LabelEncoder's "keys" or "values", from whichever attribute holds them.
Value encoder_list(const LayerContext& layer, std::string_view role) {
  if (const std::string name = text("{}_tensor", role); layer.has(name)) {
    return tensor_of(layer, name);
  }
  const Value floats = floats_of(layer, text("{}_floats", role));
  const Value integers = integers_of(layer, text("{}_int64s", role));
  if (floats.size() + integers.size() == 0) {
    unsupported("only {} that are numbers are supported", role);
  }
  return floats.size() > 0 ? floats : integers;
}

Value translate_label_encoder(const LayerContext& layer) {
  const Value keys = encoder_list(layer, "keys");
  const Value values = encoder_list(layer, "values");
  require(keys.size() == values.size(), "it has {} keys and {} values", keys.size(), values.size());
  // There is a default for each type, and only that of the values' type applies.
  layer.string("default_string", "");
  const Value real = layer.graph.reals({layer.real("default_float", -0.0F)}, {DType::float32, {1}});
  const Value integer =
      layer.graph.integers({layer.integer("default_int64", -1)}, {DType::int64, {1}});
  Value fallback = is_float(values.dtype()) ? real : integer;
  if (layer.has("default_tensor")) fallback = reshape(tensor_of(layer, "default_tensor"), {1});
  return gather(concat({values, cast(fallback, values.dtype())}, 0),
                position_among(keys, layer.input(0)), 0);
}

Value translate_array_feature_extractor(const LayerContext& layer) {
  const Value x = layer.input(0).rank() == 1 ? unsqueeze(layer.input(0), {0}) : layer.input(0);
  return gather(x, reshape(layer.input(1), {layer.input(1).size()}), -1);
}

Value translate_feature_vectoriser(const LayerContext& layer) {
  const std::vector<int64_t> widths = layer.integers("inputdimensions");
  require(widths.size() == layer.inputs.size(), "it has {} widths for {} inputs", widths.size(),
          layer.inputs.size());
  Values parts;
  for (size_t i = 0; i < widths.size(); ++i) {
    const Value x = layer.input(i).rank() < 2 ? as_samples(layer.input(i)) : layer.input(i);
    require(widths[i] >= 0, "a width can't be {}", widths[i]);
    const Value rows = reshape(x, {x.dim(0), element_count(x.shape(), 1, x.rank())});
    parts.push_back(crop_or_pad(cast(rows, DType::float32), 1, widths[i]));
  }
  return concat(parts, 1);
}

/// ZipMap would make a map from label to score for each row. Falconet's outputs are tensors, so
/// this returns the scores as they are, with a column for each label.
Value translate_zip_map(const LayerContext& layer) {
  const Value scores = as_samples(layer.input(0));
  const size_t labels =
      layer.integers("classlabels_int64s").size() + layer.strings("classlabels_strings").size();
  require(labels == scores.dim(1), "it has {} labels for {} scores", labels, scores.dim(1));
  return cast(scores, DType::float32);
}

}  // namespace

OperatorTable ml_feature_operators() {
  return {
      {"ArrayFeatureExtractor", translate_array_feature_extractor},
      {"Binarizer", translate_binariser},
      {"FeatureVectorizer", translate_feature_vectoriser},
      {"Imputer", translate_imputer},
      {"LabelEncoder", translate_label_encoder},
      {"Normalizer", translate_normaliser},
      {"OneHotEncoder", translate_one_hot_encoder},
      {"Scaler", translate_scaler},
      {"ZipMap", translate_zip_map},
  };
}

}  // namespace falconet::onnx
