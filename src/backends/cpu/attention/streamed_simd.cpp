// Attention for a few rows. A vector's lanes run along the depth, and each key and value is read
// and widened once for up to `streamed_rows` rows.

#include "backends/cpu/attention/softmax_simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

/// Each row has four accumulators, and only 32 registers have room for four rows.
constexpr int streamed_rows = has_32_registers ? 4 : 3;

/// Some consecutive keys or values, and what will be read after them.
struct KeyStream {
  HeadRows rows;
  int64_t count;
  HeadRows next;

  /// Prefetching goes this far ahead, and on into `next`, so that memory is busy during the softmax
  /// too.
  static constexpr int64_t prefetched_bytes = 8192;

  template <class T>
  int64_t keys_ahead() const {
    return HWY_MIN(count, prefetched_bytes / HWY_MAX(rows.depth * int64_t{sizeof(T)}, 16) + 1);
  }

  /// The address may lie beyond the tensor, so it is only for prefetching.
  const std::byte* address_of(int64_t key) const {
    return key < count ? rows.row(key) : next.row(key - count);
  }
};

/// Adds neighbouring lanes until one vector is left. It has the sums of the first vector's lanes,
/// then those of the second, and so on, each in lanes / count parts.
template <int count, int size>
HWY_INLINE Floats sum_of_each(Floats (&sums)[size]) {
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

/// scores = queries * transpose(keys). The last key fills the spare lanes of the last vector.
template <class T, int rows>
void score_stream(const float* queries, const KeyStream& stream, float* scores, int64_t stride) {
  const KeyStream keys = stream;  // A copy stays in registers, since no store can alias it.
  const int64_t depth = keys.rows.depth;
  const int64_t ahead = keys.keys_ahead<T>();
  for (int64_t first = 0; first < keys.count; first += lanes) {
    Floats quartets[rows][lanes / 4];
    for (int quartet = 0; quartet < lanes / 4; ++quartet) {
      const std::byte* key[4];
      unroll<4>([&](auto i) FALCONET_INLINE {
        key[i] = keys.rows.row(HWY_MIN(first + 4 * quartet + i, keys.count - 1));
      });
      const std::byte* later = keys.address_of(first + 4 * quartet + ahead);
      Floats sums[rows][4];
      unroll<rows, 4>([&](auto row, auto i) FALCONET_INLINE { sums[row][i] = hn::Zero(df); });
      const auto accumulate = [&](int64_t at, int64_t count) FALCONET_INLINE {
        Floats query[rows];
        unroll<rows>([&](auto row) FALCONET_INLINE {
          query[row] = load(df, queries + row * depth + at, count);
        });
        unroll<4>([&](auto i) FALCONET_INLINE {
          __builtin_prefetch(later + i * keys.rows.stride + at * sizeof(T));
          const Floats part = load_head_row<T>(key[i], at, count);
          unroll<rows>([&](auto row) FALCONET_INLINE {
            sums[row][i] = hn::MulAdd(query[row], part, sums[row][i]);
          });
        });
      };
      int64_t at = 0;
      for (; at + lanes <= depth; at += lanes) accumulate(at, lanes);
      if (at < depth) accumulate(at, depth - at);
      unroll<rows>([&](auto row)
                       FALCONET_INLINE { quartets[row][quartet] = sum_of_each<4>(sums[row]); });
    }
    unroll<rows>([&](auto row) FALCONET_INLINE {
      hn::Store(sum_of_each<lanes / 4>(quartets[row]), df, scores + row * stride + first);
    });
  }
}

/// Turns a row's scores for `count` keys from `first` on into weights, and starts its partial.
void exponentiate_stream(const AttentionBlock& given, const AttentionRow& given_row, int64_t first,
                         int64_t count, float* scores, float* own) {
  const AttentionBlock block = given;
  const AttentionRow row = given_row;
  const int64_t seen = HWY_MIN(row.keys - first, count);
  Floats largest = splat(-infinity);
  for (int64_t i = 0; i < seen; i += lanes) {
    Floats score = hn::Load(df, scores + i) * splat(block.score_scale);
    if (row.hidden != nullptr) score = hn::And(score, load_shown(block, row, first + i, seen - i));
    if (row.mask != nullptr) score += load_mask(block, row, first + i, seen - i);
    if (seen - i < lanes) score = first_of(score, seen - i, splat(-infinity));
    hn::Store(score, df, scores + i);
    largest = hn::Max(largest, score);
  }
  largest = hn::MaxOfLanes(df, largest);
  const Floats origin = softmax_origin(largest);
  Floats total = hn::Zero(df);
  int64_t i = 0;
  for (; i < seen; i += lanes) {
    const Floats weight = softmax_weight(hn::Load(df, scores + i), origin) * splat(block.headroom);
    hn::Store(weight, df, scores + i);
    total += weight;
  }
  for (; i < count; i += lanes) hn::Store(hn::Zero(df), df, scores + i);
  own[partial::largest] = hn::GetLane(largest);
  own[partial::total] = sum_of(total);
}

/// Adds the values in [begin, end), weighted, to the columns of the partials from `column` on. A
/// single vector may be cut short by the values' depth.
template <class T, int rows, int vectors>
HWY_INLINE void weigh_columns(const float* weights, int64_t stride, const KeyStream& values,
                              int64_t begin, int64_t end, int64_t column, float* partials) {
  const int64_t depth = values.rows.depth;
  const int64_t count = vectors > 1 ? lanes : depth - column;
  const auto sum_at = [&](int row, int j) {
    return partials + row * partial::size(depth) + partial::sums + column + j * lanes;
  };
  Floats sums[rows][vectors];
  unroll<rows, vectors>([&](auto row, auto j) FALCONET_INLINE {
    sums[row][j] = begin == 0 ? hn::Zero(df) : load(df, sum_at(row, j), count);
  });
  const int64_t ahead = values.keys_ahead<T>();
  for (int64_t key = begin; key < end; ++key) {
    const std::byte* later = values.address_of(key + ahead) + column * sizeof(T);
    Floats weight[rows];
    unroll<rows>([&](auto row)
                     FALCONET_INLINE { weight[row] = splat(weights[row * stride + key]); });
    unroll<vectors>([&](auto j) FALCONET_INLINE {
      constexpr int64_t offset = j * lanes * sizeof(T);
      if constexpr (offset % attention_line_bytes == 0) __builtin_prefetch(later + offset);
      const Floats part = load_head_row<T>(values.rows.row(key), column + j * lanes, count);
      unroll<rows>([&](auto row) FALCONET_INLINE {
        sums[row][j] = hn::MulAdd(weight[row], part, sums[row][j]);
      });
    });
  }
  unroll<rows, vectors>([&](auto row, auto j)
                            FALCONET_INLINE { store(sums[row][j], df, sum_at(row, j), count); });
}

/// It takes a few values at a time, so that only their first columns come from beyond L1.
template <class T, int rows>
void weigh_stream(const float* weights, int64_t stride, const KeyStream& stream, float* partials) {
  constexpr int64_t chunk_keys = 32;
  const KeyStream values = stream;
  const int64_t depth = values.rows.depth;
  for (int64_t begin = 0; begin < values.count; begin += chunk_keys) {
    const int64_t end = HWY_MIN(begin + chunk_keys, values.count);
    int64_t column = 0;
    for (; column + 4 * lanes <= depth; column += 4 * lanes)
      weigh_columns<T, rows, 4>(weights, stride, values, begin, end, column, partials);
    for (; column + 2 * lanes <= depth; column += 2 * lanes)
      weigh_columns<T, rows, 2>(weights, stride, values, begin, end, column, partials);
    for (; column < depth; column += lanes)
      weigh_columns<T, rows, 1>(weights, stride, values, begin, end, column, partials);
  }
}

void scale_row(const float* from, float* to, int64_t count, float factor) {
  for (int64_t i = 0; i < count; i += lanes)
    store(load(df, from + i, count - i) * splat(factor), df, to + i, count - i);
}

template <class T, int rows>
void stream_rows(const AttentionBlock& block, int64_t begin, int64_t end, float* partials,
                 float* scratch) {
  const auto from = [](HeadRows head, int64_t key) {
    return HeadRows{head.row(key), head.depth, head.stride};
  };
  const int64_t count = end - begin;
  const int64_t stride = (count + lanes - 1) / lanes * lanes;
  const int64_t depth = block.keys.depth;
  float* const scores = scratch;
  float* const queries = scores + rows * stride;
  for (int row = 0; row < rows; ++row)
    scale_row(block.rows[row].query, queries + row * depth, depth, block.query_scale);
  score_stream<T, rows>(queries, {from(block.keys, begin), count, from(block.values, begin)},
                        scores, stride);
  for (int row = 0; row < rows; ++row) {
    exponentiate_stream(block, block.rows[row], begin, count, scores + row * stride,
                        partials + row * partial::size(block.values.depth));
  }
  weigh_stream<T, rows>(scores, stride, {from(block.values, begin), count, from(block.keys, end)},
                        partials);
}

void attend_to_stream(const AttentionBlock& block, int64_t begin, int64_t end, float* partials,
                      float* scratch) {
  AttentionBlock some = block;
  for (size_t first = 0; first < block.rows.size(); first += streamed_rows) {
    some.rows =
        block.rows.subspan(first, HWY_MIN(size_t{streamed_rows}, block.rows.size() - first));
    float* const own = partials + first * partial::size(block.values.depth);
    unroll<streamed_rows>([&](auto i) FALCONET_INLINE {
      if (some.rows.size() != i + 1) return;
      (block.is_fp16 ? stream_rows<Fp16Bits, i + 1> : stream_rows<float, i + 1>)(some, begin, end,
                                                                                 own, scratch);
    });
  }
}

void merge_partials(float* so_far, const float* more, int64_t value_depth) {
  const Floats before = splat(so_far[partial::largest]);
  const Floats added = splat(more[partial::largest]);
  const Floats largest = hn::Max(before, added);
  const Floats old_share = softmax_weight(before, softmax_origin(largest));
  const Floats new_share = softmax_weight(added, softmax_origin(largest));
  so_far[partial::largest] = hn::GetLane(largest);
  so_far[partial::total] = so_far[partial::total] * hn::GetLane(old_share) +
                           more[partial::total] * hn::GetLane(new_share);
  for (int64_t i = partial::sums, end = partial::size(value_depth); i < end; i += lanes) {
    const Floats kept = load(df, so_far + i, end - i) * old_share;
    store(hn::MulAdd(load(df, more + i, end - i), new_share, kept), df, so_far + i, end - i);
  }
}

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const StreamedAttentionKernels& kernels_for<StreamedAttentionKernels, this_isa>() {
  static constexpr StreamedAttentionKernels table{FALCONET_SIMD_ISA::attend_to_stream,
                                                  FALCONET_SIMD_ISA::merge_partials,
                                                  FALCONET_SIMD_ISA::scale_row};
  return table;
}

}  // namespace falconet::cpu
