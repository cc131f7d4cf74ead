#pragma once

// Attention's SIMD kernels. Each takes some *rows* that share a kv head, where a row is one head of
// one query, and computes their softmax online: it goes through the keys once, and rescales what it
// has summed whenever a row's largest score grows.

#include <cstddef>
#include <cstdint>
#include <span>

namespace falconet::cpu {

/// The keys or the values of one kv head, where they lie in their tensor.
struct HeadRows {
  const std::byte* data = nullptr;
  int64_t depth = 0;
  /// The bytes from one key to the next.
  int64_t stride = 0;

  const std::byte* row(int64_t key) const { return data + key * stride; }
};

struct AttentionRow {
  const float* query;
  /// Where its result starts, in elements.
  int64_t result_offset;
  /// How many of the first keys it sees.
  int64_t keys;
  /// Either may be null. Where `hidden` is true the score becomes 0. `mask` is then added to every
  /// score.
  const float* mask;
  const std::uint8_t* hidden;
};

struct AttentionBlock {
  /// No row sees more keys than a later one.
  std::span<const AttentionRow> rows;
  HeadRows keys;
  HeadRows values;
  /// Whether the keys and values are float16 rather than float32.
  bool is_fp16 = false;
  /// One multiplies the queries, and the other their dot products. See ops::Attention.
  float query_scale = 1;
  float score_scale = 1;
  /// A power of two of at most 1 / the number of keys. The weights are multiplied by it, so that
  /// the weighted sum of the values can't overflow before it is divided by the sum of the weights.
  float headroom = 1;
  /// Whether the one element of a row's `mask`, or of its `hidden`, serves every key.
  bool mask_repeats = false;
  bool hidden_repeats = false;
};

/// A *partial* is a row's attention to some of the keys, as an array of floats: the largest score,
/// the sum of the weights, and the weighted sum of the values. A weight is headroom * exp(score -
/// the largest score), or 0 if every score is -infinity.
namespace partial {
constexpr int64_t largest = 0;
constexpr int64_t total = 1;
constexpr int64_t sums = 2;

constexpr int64_t size(int64_t value_depth) { return sums + value_depth; }
}  // namespace partial

/// For many rows, as in a prompt or an encoder, where the time goes on arithmetic.
struct TiledAttentionKernels {
  /// The floats of scratch memory that `attend` needs.
  int64_t (*scratch_floats)(int64_t rows, int64_t depth, int64_t value_depth);
  /// Writes each row's partial for all of its keys.
  void (*attend)(const AttentionBlock& block, float* partials, float* scratch);
};

/// For a few rows, as in decoding, where the time goes on reading the keys and values.
struct StreamedAttentionKernels {
  /// Writes each row's partial for the keys in [begin, end). The scratch memory has a query and a
  /// score for each key, for each row, and the scores of a row are padded to whole vectors.
  void (*attend)(const AttentionBlock& block, int64_t begin, int64_t end, float* partials,
                 float* scratch);
  /// Adds the keys of the partial `more` to those of `so_far`.
  void (*merge)(float* so_far, const float* more, int64_t value_depth);
  /// Multiplies `count` floats by `factor`.
  void (*scale)(const float* from, float* to, int64_t count, float factor);
};

}  // namespace falconet::cpu
