// TfIdfVectorizer on integer tokens.

#include <algorithm>

#include "formats/onnx/operators.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

constexpr int64_t max_span = 256;

/// How often each row of `grams` occurs in each row of `tokens`, at any stride up to `max_stride`.
Value occurrences(Value tokens, Value grams, int64_t max_stride) {
  const SymInt length = grams.dim(1);
  Value counts = filled(tokens.graph(), {DType::float32, {tokens.dim(0), grams.dim(0)}}, 0);
  for (int64_t stride = 1; stride <= max_stride; ++stride) {
    const SymInt starts = tokens.dim(1) - (length - 1) * stride;
    if (starts <= 0) break;
    if ((length - 1) * stride > max_span) {
      fail(Error::Kind::limit, "an n-gram would span more than {} tokens", max_span);
    }
    Value matches;
    for (int64_t i = 0; i < length; ++i) {
      const Value token = unsqueeze(slice(tokens, 1, {i * stride, starts}), {2});
      const Value same = map(Scalar::equal, {token, take(grams, 1, i)});
      matches = matches ? map(Scalar::bit_and, {matches, same}) : same;
    }
    counts = counts + reduce(Reduction::sum, cast(matches, DType::float32), {1}, false);
  }
  return counts;
}

/// Counts each n-gram of `pool_int64s` in each row of the tokens, as [rows, n-grams]. The pool
/// lists all 1-grams, then all 2-grams and so on, and `ngram_counts` says where each length starts.
Value pool_counts(const LayerContext& layer, Value tokens) {
  const std::vector<int64_t> numbers = layer.integers("pool_int64s");
  const Value pool = layer.graph.integers(numbers, {DType::int64, {std::ssize(numbers)}});
  std::vector<int64_t> bounds = layer.integers("ngram_counts");
  bounds.push_back(pool.size());
  require(bounds.front() == 0 && std::ranges::is_sorted(bounds),
          "ngram_counts must rise from 0, and stay within the pool");
  const int64_t max_stride = checked_add(layer.integer("max_skip_count"), 1);
  const int64_t shortest = layer.integer("min_gram_length");
  const int64_t longest = layer.integer("max_gram_length");
  Values counts;
  for (int64_t length = 1; length < std::ssize(bounds); ++length) {
    const int64_t size = bounds[length] - bounds[length - 1];
    if (size == 0) continue;
    const Value grams = reshape(slice(pool, 0, {bounds[length - 1], size}), {-1, length});
    const bool is_wanted = length >= shortest && length <= longest;
    counts.push_back(occurrences(tokens, grams, !is_wanted ? 0 : length == 1 ? 1 : max_stride));
  }
  return concat(counts, 1);
}

Value translate_tf_idf_vectoriser(const LayerContext& layer) {
  const Value x = layer.input(0);
  require(x.rank() == 1 || x.rank() == 2, "its input must have rank 1 or 2");
  const Value counts =
      pool_counts(layer, cast(x.rank() == 1 ? unsqueeze(x, {0}) : x, DType::int64));
  const std::vector<int64_t> output_columns = layer.integers("ngram_indexes");
  require(std::ssize(output_columns) == counts.dim(1) && std::ranges::min(output_columns) >= 0,
          "ngram_indexes must give a place to each of {} n-grams", counts.dim(1));
  const int64_t width = checked_add(std::ranges::max(output_columns), 1);
  const Value indices = layer.graph.integers(output_columns, {DType::int64, {counts.dim(1), 1}});
  const Value zeros = filled(layer.graph, {DType::float32, {width, counts.dim(0)}}, 0);

  enum class Mode : std::uint8_t { tf, idf, tf_idf };
  const auto mode =
      layer.choice<Mode>("mode", {{"TF", Mode::tf}, {"IDF", Mode::idf}, {"TFIDF", Mode::tf_idf}});
  Value scores = transpose(mode == Mode::idf ? clamp(counts, 0, 1) : counts, {1, 0});
  if (const std::vector<float> weights = layer.reals("weights");
      mode != Mode::tf && !weights.empty()) {
    scores = scores *
             layer.graph.reals({weights.begin(), weights.end()}, {DType::float32, indices.shape()});
  }
  scores = transpose(scatter_nd(zeros, indices, scores, Combine::add), {1, 0});
  return x.rank() == 1 ? squeeze(scores, {0}) : scores;
}

}  // namespace

OperatorTable tf_idf_operators() { return {{"TfIdfVectorizer", translate_tf_idf_vectoriser}}; }

}  // namespace falconet::onnx
