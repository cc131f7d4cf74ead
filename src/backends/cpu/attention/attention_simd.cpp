// Attention's softmax, and its two products for keys and values that aren't packed.

#include "backends/cpu/attention/attention_kernels.hpp"
#include "backends/cpu/simd/lanes.hpp"
#include "backends/cpu/simd/math.hpp"
#include "backends/cpu/simd/unroll.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

float exponentiate_scores(const ScoreRow& given) {
  const ScoreRow row = given;  // A copy stays in registers, since no store can alias it.
  float* const scores = row.scores;
  const int64_t count = row.count;
  Floats largest = splat(-infinity);
  const auto prepare = [&](int64_t i, int64_t left) FALCONET_INLINE {
    Floats score = hn::Load(df, scores + i) * splat(row.scale);
    if (row.hidden != nullptr) {
      const Ints flags =
          row.hidden_repeats ? hn::Set(di, *row.hidden) : load_lanes(row.hidden + i, left);
      score = hn::IfThenElseZero(hn::RebindMask(df, hn::Eq(flags, hn::Zero(di))), score);
    }
    if (row.mask != nullptr)
      score += row.mask_repeats ? splat(*row.mask) : load(df, row.mask + i, left);
    if (left < lanes) score = hn::IfThenElse(hn::FirstN(df, left), score, splat(-infinity));
    hn::Store(score, df, scores + i);
    largest = hn::Max(largest, score);
  };
  int64_t done = 0;
  for (; done + lanes <= count; done += lanes) prepare(done, lanes);
  if (done < count) prepare(done, count - done);
  largest = hn::MaxOfLanes(df, largest);
  Floats sum = hn::Zero(df);
  for (int64_t i = 0; i < count; i += lanes) {
    const Floats weight = exp(hn::Load(df, scores + i) - largest) * splat(row.headroom);
    hn::Store(weight, df, scores + i);
    sum += weight;
  }
  return 1 / sum_of(sum);
}

void scale_row(const float* from, float* to, int64_t count, float factor) {
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes)
    hn::StoreU(hn::LoadU(df, from + i) * splat(factor), df, to + i);
  if (i < count)
    store_some(load_some(df, from + i, count - i) * splat(factor), df, to + i, count - i);
}

/// How many keys ahead the first query prefetches. While the other queries reread keys from L1, the
/// hardware's prefetcher would stand idle.
constexpr int64_t prefetched_keys = 32;

/// Lane i of the result is the sum of the lanes of `sums[i]`. Each round adds neighbouring lanes,
/// and halves the number of vectors.
template <int count>
HWY_INLINE Floats sum_of_each(Floats (&sums)[lanes]) {
  if constexpr (count == 1) {
    return sums[0];
  } else {
    unroll<count / 2>([&](auto i) FALCONET_INLINE {
      sums[i] = hn::ConcatEven(df, sums[2 * i + 1], sums[2 * i]) +
                hn::ConcatOdd(df, sums[2 * i + 1], sums[2 * i]);
    });
    return sum_of_each<count / 2>(sums);
  }
}

/// The dot products of a query with `lanes` keys from `first` on. Unless `is_whole`, there are
/// fewer, and the last key fills the spare lanes.
template <bool is_whole, bool prefetches>
HWY_INLINE Floats dot_with_keys(const float* query, const HeadRows& keys, int64_t first) {
  Floats sums[lanes];
  unroll<lanes>([&](auto i) FALCONET_INLINE { sums[i] = hn::Zero(df); });
  const auto accumulate = [&](int64_t at, int64_t count) FALCONET_INLINE {
    const Floats part = load(df, query + at, count);
    const float* key = keys.data + first * keys.stride + at;
    unroll<lanes>([&](auto i) FALCONET_INLINE {
      if constexpr (prefetches) __builtin_prefetch(key + prefetched_keys * keys.stride);
      sums[i] = hn::MulAdd(part, load(df, key, count), sums[i]);
      if (is_whole || first + i + 1 < keys.count) key += keys.stride;
    });
  };
  int64_t at = 0;
  for (; at + lanes <= keys.depth; at += lanes) accumulate(at, lanes);
  if (at < keys.depth) accumulate(at, keys.depth - at);
  return sum_of_each<lanes>(sums);
}

void score_keys(const float* queries, const HeadRows& keys, const ScoreBlock& scores) {
  for (int64_t first = 0; first < keys.count; first += lanes) {
    for (int64_t row = 0; row < scores.rows; ++row) {
      const float* query = queries + row * keys.depth;
      const Floats products = first + lanes > keys.count
                                  ? dot_with_keys<false, false>(query, keys, first)
                              : row == 0 ? dot_with_keys<true, true>(query, keys, first)
                                         : dot_with_keys<true, false>(query, keys, first);
      hn::Store(products, df, scores.data + row * scores.stride + first);
    }
  }
}

/// Adds the weighted values to a tile of `sums` that starts at `column`. A tile of one vector may
/// be cut short by the values' depth.
template <int rows, int vectors>
HWY_INLINE void weigh_tile(const ScoreBlock& weights, const HeadRows& values, int64_t column,
                           float* sums) {
  const int64_t count = vectors > 1 ? lanes : values.depth - column;
  const auto sum_at = [&](int i, int j) { return sums + i * values.depth + column + j * lanes; };
  Floats tile[rows][vectors];
  unroll<rows, vectors>([&](auto i, auto j)
                            FALCONET_INLINE { tile[i][j] = load(df, sum_at(i, j), count); });
  const float* value = values.data + column;
  for (int64_t key = 0; key < values.count; ++key, value += values.stride) {
    Floats weight[rows];
    unroll<rows>(
        [&](auto i) FALCONET_INLINE { weight[i] = splat(weights.data[i * weights.stride + key]); });
    unroll<vectors>([&](auto j) FALCONET_INLINE {
      if constexpr (j * lanes % 16 == 0) {
        __builtin_prefetch(value + prefetched_keys * values.stride + j * lanes);
      }
      const Floats part = load(df, value + j * lanes, count);
      unroll<rows>([&](auto i)
                       FALCONET_INLINE { tile[i][j] = hn::MulAdd(weight[i], part, tile[i][j]); });
    });
  }
  unroll<rows, vectors>([&](auto i, auto j)
                            FALCONET_INLINE { store(tile[i][j], df, sum_at(i, j), count); });
}

template <int rows>
void weigh_rows(const ScoreBlock& weights, const HeadRows& values, float* sums) {
  int64_t column = 0;
  for (; column + 4 * lanes <= values.depth; column += 4 * lanes)
    weigh_tile<rows, 4>(weights, values, column, sums);
  for (; column + 2 * lanes <= values.depth; column += 2 * lanes)
    weigh_tile<rows, 2>(weights, values, column, sums);
  for (; column < values.depth; column += lanes) weigh_tile<rows, 1>(weights, values, column, sums);
}

/// It takes a few values at a time, so that only the first tile reads them from beyond L1. Three
/// rows of four vectors are what AVX2's registers hold.
void weigh_values(const ScoreBlock& weights, const HeadRows& values, float* sums) {
  constexpr int64_t chunk_keys = 32;
  std::memset(sums, 0, weights.rows * values.depth * sizeof(float));
  for (int64_t first = 0; first < values.count; first += chunk_keys) {
    const HeadRows chunk{values.data + first * values.stride,
                         HWY_MIN(chunk_keys, values.count - first), values.depth, values.stride};
    for (int64_t row = 0; row < weights.rows; row += 3) {
      const int64_t rows = HWY_MIN(3, weights.rows - row);
      const auto weigh = rows == 3 ? weigh_rows<3> : rows == 2 ? weigh_rows<2> : weigh_rows<1>;
      weigh({weights.data + row * weights.stride + first, rows, weights.stride}, chunk,
            sums + row * values.depth);
    }
  }
}

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const AttentionKernels& kernels_for<AttentionKernels, this_isa>() {
  static constexpr AttentionKernels table{
      FALCONET_SIMD_ISA::exponentiate_scores, FALCONET_SIMD_ISA::scale_row,
      FALCONET_SIMD_ISA::score_keys, FALCONET_SIMD_ISA::weigh_values};
  return table;
}

}  // namespace falconet::cpu
