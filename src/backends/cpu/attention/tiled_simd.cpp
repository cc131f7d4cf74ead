// Attention for many rows, a tile of keys at a time. A vector's lanes run along the rows. Both
// products then broadcast single elements of the keys and values, which therefore need no packing,
// and the softmax needs no sum across lanes. Only the queries, masks and results are transposed.

#include <bit>

#include "backends/cpu/attention/softmax_simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

/// A *strip* is as many rows as the products' accumulators span.
constexpr int strip_vectors = has_32_registers ? 4 : 2;
constexpr int strip_rows = strip_vectors * lanes;
/// With a depth of 64, each product's operands fit in L1.
constexpr int64_t tile_keys = 48;

constexpr int64_t in_whole_vectors(int64_t count) { return (count + lanes - 1) / lanes * lanes; }

/// Each round moves one bit of the lane's number into the vector's number.
HWY_INLINE void transpose_lanes(Floats (&square)[lanes]) {
  unroll<std::countr_zero(unsigned{lanes})>([&](auto /*round*/) FALCONET_INLINE {
    Floats next[lanes];
    unroll<lanes / 2>([&](auto i) FALCONET_INLINE {
      next[i] = hn::ConcatEven(df, square[2 * i + 1], square[2 * i]);
      next[lanes / 2 + i] = hn::ConcatOdd(df, square[2 * i + 1], square[2 * i]);
    });
    unroll<lanes>([&](auto i) FALCONET_INLINE { square[i] = next[i]; });
  });
}

HWY_NOINLINE void transpose_square(Floats (&square)[lanes]) {
  Floats held[lanes];
  unroll<lanes>([&](auto i) FALCONET_INLINE { held[i] = square[i]; });
  transpose_lanes(held);
  unroll<lanes>([&](auto i) FALCONET_INLINE { square[i] = held[i]; });
}

/// out = out * kept + a * strip, where `kept` may be null for 0. `strip` and `out` have
/// `strip_rows` floats in each line.
struct StripProduct {
  /// Element k of line i is at a[i * line_stride + k * k_stride].
  const float* a;
  int64_t line_stride;
  int64_t k_stride;
  int64_t lines;
  int64_t k_steps;
  const float* strip;
  const float* kept;
  float* out;
};

template <int lines, int vectors>
HWY_INLINE void multiply_lines(const StripProduct& product, int64_t first) {
  float* const out = product.out + first * strip_rows;
  Floats sums[lines][vectors];
  unroll<lines, vectors>([&](auto i, auto j) FALCONET_INLINE { sums[i][j] = hn::Zero(df); });
  const float* a = product.a + first * product.line_stride;
  const float* b = product.strip;
  const float* const end = b + product.k_steps * strip_rows;
  do {
    Floats rows[vectors];
    unroll<vectors>([&](auto j) FALCONET_INLINE { rows[j] = hn::Load(df, b + j * lanes); });
    unroll<lines>([&](auto i) FALCONET_INLINE {
      const Floats element = splat(a[i * product.line_stride]);
      unroll<vectors>(
          [&](auto j) FALCONET_INLINE { sums[i][j] = hn::MulAdd(element, rows[j], sums[i][j]); });
    });
    a += product.k_stride;
  } while ((b += strip_rows) != end);
  if (product.kept != nullptr) {
    unroll<lines, vectors>([&](auto i, auto j) FALCONET_INLINE {
      sums[i][j] = hn::MulAdd(hn::Load(df, out + i * strip_rows + j * lanes),
                              hn::Load(df, product.kept + j * lanes), sums[i][j]);
    });
  }
  unroll<lines, vectors>([&](auto i, auto j) FALCONET_INLINE {
    hn::Store(sums[i][j], df, out + i * strip_rows + j * lanes);
  });
}

/// It rounds the lines up to an even number, so there must be room for one more.
template <int vectors>
HWY_NOINLINE void multiply_strip(const StripProduct& given) {
  const StripProduct product = given;  // A copy stays in registers, since no store can alias it.
  int64_t line = 0;
  for (; line + 4 < product.lines; line += 6) multiply_lines<6, vectors>(product, line);
  if (line + 2 < product.lines) return multiply_lines<4, vectors>(product, line);
  if (line < product.lines) multiply_lines<2, vectors>(product, line);
}

/// Whether no element is NaN or so large that a dot product could outweigh a mask that hides it.
bool are_moderate(const float* data, int64_t count) {
  auto all = hn::FirstN(df, lanes);
  for (int64_t i = 0; i < count; i += lanes)
    all = hn::And(all, hn::Lt(hn::Abs(hn::Load(df, data + i)), splat(1e9F)));
  return hn::AllTrue(df, all);
}

/// One call of the kernel, and the layout of its scratch memory.
class AttentionTiles {
 public:
  static int64_t scratch_floats(int64_t rows, int64_t depth, int64_t value_depth) {
    const int64_t both = in_whole_vectors(depth) + in_whole_vectors(value_depth);
    const int64_t strips = (rows + strip_rows - 1) / strip_rows;
    return tile_keys * (both + strip_rows) + strips * strip_rows * (both + statistics);
  }

  AttentionTiles(const AttentionBlock& block, float* scratch)
      : block_(block),
        depth_(in_whole_vectors(block.keys.depth)),
        value_depth_(in_whole_vectors(block.values.depth)),
        keys_(scratch),
        values_(keys_ + tile_keys * depth_),
        scores_(values_ + tile_keys * value_depth_),
        strips_(scores_ + tile_keys * strip_rows) {}

  void attend(float* partials) {
    const int64_t rows = std::ssize(block_.rows);
    for (int64_t row = 0; row < rows; row += strip_rows) start(strip_at(row));
    for (int64_t first = 0, end = block_.rows.back().keys; first < end; first += tile_keys) {
      const int64_t count = HWY_MIN(tile_keys, end - first);
      const auto stage = block_.is_fp16 ? stage_tile<Fp16Bits> : stage_tile<float>;
      stage(block_.keys, first, count, keys_);
      stage(block_.values, first, count, values_);
      for (int64_t row = 0; row < rows; row += strip_rows) {
        const Strip strip = strip_at(row);
        const int64_t seen = HWY_MIN(count, strip.rows.back().keys - first);
        unroll<strip_vectors>([&](auto i) FALCONET_INLINE {
          if (seen > 0 && strip.vectors == i + 1) add_tile<i + 1>(strip, first, seen);
        });
      }
    }
    for (int64_t row = 0; row < rows; row += strip_rows)
      finish(strip_at(row), partials + row * partial::size(block_.values.depth));
  }

 private:
  /// The lines of a strip after its queries and its sums.
  static constexpr int statistics = 3;

  /// Each array has lines of `strip_rows` floats. The last row fills the spare lanes.
  struct Strip {
    std::span<const AttentionRow> rows;
    int vectors;
    float* queries;
    float* sums;
    float* largest;
    float* total;
    /// AttentionRow::keys, as int32.
    float* limits;

    const AttentionRow& row(int64_t i) const { return rows[HWY_MIN(i, std::ssize(rows) - 1)]; }
  };

  /// What a strip's masks do to a tile.
  enum class Masking : std::uint8_t { nothing, something, hide_all };

  Strip strip_at(int64_t row) const {
    const int64_t count = HWY_MIN(int64_t{strip_rows}, std::ssize(block_.rows) - row);
    float* const queries = strips_ + row * (depth_ + value_depth_ + statistics);
    float* const largest = queries + (depth_ + value_depth_) * strip_rows;
    return {block_.rows.subspan(row, count),
            static_cast<int>(in_whole_vectors(count) / lanes),
            queries,
            queries + depth_ * strip_rows,
            largest,
            largest + strip_rows,
            largest + 2 * strip_rows};
  }

  /// Copies keys or values into dense float32 rows, padded with zeros to whole vectors and an even
  /// number of rows. It prefetches the next tile into L2.
  template <class T>
  static void stage_tile(const HeadRows& given, int64_t first, int64_t count, float* to) {
    const HeadRows rows = given;
    for (int64_t key = first; key < first + count; ++key) {
      for (int64_t at = 0; at < rows.depth; at += lanes, to += lanes) {
        __builtin_prefetch(rows.row(key + tile_keys) + at * sizeof(T), 0, 2);
        hn::Store(load_head_row<T>(rows.row(key), at, rows.depth - at), df, to);
      }
    }
    if (count % 2 != 0) std::memset(to, 0, in_whole_vectors(rows.depth) * sizeof(float));
  }

  void start(const Strip& strip) const {
    for (int64_t row = 0; row < strip_rows; row += lanes) {
      for (int64_t at = 0; at < depth_; at += lanes) {
        Floats square[lanes];
        for (int i = 0; i < lanes; ++i) {
          square[i] = load(df, strip.row(row + i).query + at, block_.keys.depth - at) *
                      splat(block_.query_scale);
        }
        transpose_square(square);
        for (int i = 0; i < lanes; ++i)
          hn::Store(square[i], df, strip.queries + (at + i) * strip_rows + row);
      }
      HWY_ALIGN int32_t limits[lanes];
      for (int i = 0; i < lanes; ++i) limits[i] = static_cast<int32_t>(strip.row(row + i).keys);
      hn::Store(hn::BitCast(df, hn::Load(di, limits)), df, strip.limits + row);
      hn::Store(splat(-infinity), df, strip.largest + row);
      hn::Store(hn::Zero(df), df, strip.total + row);
    }
    std::memset(strip.sums, 0, value_depth_ * strip_rows * sizeof(float));
  }

  void finish(const Strip& strip, float* partials) const {
    const int64_t depth = block_.values.depth;
    for (int64_t row = 0; row < std::ssize(strip.rows); row += lanes) {
      const int64_t rows = HWY_MIN(int64_t{lanes}, std::ssize(strip.rows) - row);
      const auto own = [&](int64_t i) { return partials + (row + i) * partial::size(depth); };
      for (int64_t at = 0; at < depth; at += lanes) {
        Floats square[lanes];
        for (int i = 0; i < lanes; ++i)
          square[i] = hn::Load(df, strip.sums + (at + i) * strip_rows + row);
        transpose_square(square);
        for (int i = 0; i < rows; ++i)
          store(square[i], df, own(i) + partial::sums + at, depth - at);
      }
      for (int i = 0; i < rows; ++i) {
        own(i)[partial::largest] = strip.largest[row + i];
        own(i)[partial::total] = strip.total[row + i];
      }
    }
  }

  /// A causal or padding mask that the graph spells out is all zeros in most tiles, and hides all
  /// of most others.
  Masking masking_of(const Strip& strip, int64_t first, int64_t count) const {
    if (strip.rows.front().mask == nullptr) return Masking::nothing;
    auto are_zero = hn::FirstN(df, lanes);
    auto are_hiding = are_zero;
    const AttentionRow* previous = nullptr;
    for (const AttentionRow& row : strip.rows) {
      if (previous != nullptr && row.mask == previous->mask && row.hidden == previous->hidden)
        continue;
      previous = &row;
      for (int64_t key = first, end = first + count; key < end; key += lanes) {
        __builtin_prefetch(row.mask + key + tile_keys, 0, 2);
        const auto is_spare = hn::Not(hn::FirstN(df, HWY_MIN(end - key, int64_t{lanes})));
        const Floats mask = load_mask(block_, row, key, end - key);
        auto is_zero = hn::Eq(mask, hn::Zero(df));
        if (row.hidden != nullptr)
          is_zero = hn::And(is_zero, hn::MaskFromVec(load_shown(block_, row, key, end - key)));
        are_zero = hn::And(are_zero, hn::Or(is_spare, is_zero));
        are_hiding = hn::And(are_hiding, hn::Or(is_spare, hn::Lt(mask, splat(-1e35F))));
      }
      if (!hn::AllTrue(df, are_zero) && !hn::AllTrue(df, are_hiding)) return Masking::something;
    }
    return hn::AllTrue(df, are_zero) ? Masking::nothing : Masking::hide_all;
  }

  /// Whether a tile that the masks hide would change nothing. Its weights are exactly 0 if each row
  /// has met a score that isn't hidden, and no NaN or huge number is among its operands.
  bool may_skip(const Strip& strip, int64_t count) const {
    for (int j = 0; j < strip.vectors; ++j) {
      if (!hn::AllTrue(df, hn::Gt(hn::Load(df, strip.largest + j * lanes), splat(-1e30F))))
        return false;
    }
    return block_.score_scale < 1e9F && are_moderate(strip.queries, depth_ * strip_rows) &&
           are_moderate(keys_, count * depth_) && are_moderate(values_, count * value_depth_);
  }

  void apply_masks(const Strip& strip, int64_t first, int64_t count) const {
    for (int64_t row = 0; row < strip.vectors * lanes; row += lanes) {
      for (int64_t key = 0; key < count; key += lanes) {
        const auto combine = [&](const auto& load_row, const auto& apply) FALCONET_INLINE {
          Floats square[lanes];
          for (int i = 0; i < lanes; ++i)
            square[i] = load_row(block_, strip.row(row + i), first + key, count - key);
          transpose_square(square);
          float* score = scores_ + key * strip_rows + row;
          for (int i = 0; i < lanes && key + i < count; ++i, score += strip_rows)
            hn::Store(apply(hn::Load(df, score), square[i]), df, score);
        };
        if (strip.rows.front().hidden != nullptr) {
          combine([](const auto&... at) FALCONET_INLINE { return load_shown(at...); },
                  [](Floats score, Floats shown) FALCONET_INLINE { return hn::And(score, shown); });
        }
        combine([](const auto&... at) FALCONET_INLINE { return load_mask(at...); },
                [](Floats score, Floats mask) FALCONET_INLINE { return score + mask; });
      }
    }
  }

  /// Replaces each score by `change(score, key, j)`, where j numbers the vectors of a line.
  template <int vectors, class Change>
  HWY_INLINE void change_scores(int64_t count, const Change& change) const {
    float* line = scores_;
    for (int64_t key = 0; key < count; ++key, line += strip_rows) {
      unroll<vectors>([&](auto j) FALCONET_INLINE {
        hn::Store(change(hn::Load(df, line + j * lanes), key, j), df, line + j * lanes);
      });
    }
  }

  /// Turns the scores into weights. `kept` gets the factor for what the rows have summed so far.
  template <int vectors>
  HWY_INLINE void exponentiate(const Strip& strip, int64_t count, float* kept) const {
    Floats origin[vectors];
    Floats total[vectors];
    unroll<vectors>([&](auto j)
                        FALCONET_INLINE { origin[j] = hn::Load(df, strip.largest + j * lanes); });
    for (int64_t key = 0; key < count; ++key) {
      unroll<vectors>([&](auto j) FALCONET_INLINE {
        origin[j] = hn::Max(origin[j], hn::Load(df, scores_ + key * strip_rows + j * lanes));
      });
    }
    unroll<vectors>([&](auto j) FALCONET_INLINE {
      const Floats before = hn::Load(df, strip.largest + j * lanes);
      hn::Store(origin[j], df, strip.largest + j * lanes);
      origin[j] = softmax_origin(origin[j]);
      hn::Store(softmax_weight(before, origin[j]), df, kept + j * lanes);
      total[j] = hn::Zero(df);
    });
    const Floats headroom = splat(block_.headroom);
    change_scores<vectors>(count, [&](Floats score, int64_t /*key*/, auto j) FALCONET_INLINE {
      const Floats weight = softmax_weight(score, origin[j]) * headroom;
      total[j] += weight;
      return weight;
    });
    unroll<vectors>([&](auto j) FALCONET_INLINE {
      float* const so_far = strip.total + j * lanes;
      hn::Store(hn::MulAdd(hn::Load(df, so_far), hn::Load(df, kept + j * lanes), total[j]), df,
                so_far);
    });
  }

  template <int vectors>
  HWY_NOINLINE void add_tile(const Strip& strip, int64_t first, int64_t count) const {
    const Masking masking = masking_of(strip, first, count);
    if (masking == Masking::hide_all && may_skip(strip, count)) return;
    multiply_strip<vectors>(
        {keys_, depth_, 1, count, block_.keys.depth, strip.queries, nullptr, scores_});
    if (const Floats scale = splat(block_.score_scale); block_.score_scale != 1) {
      change_scores<vectors>(count, [&](Floats score, int64_t /*key*/, auto /*j*/)
                                        FALCONET_INLINE { return score * scale; });
    }
    if (masking != Masking::nothing) apply_masks(strip, first, count);
    if (first + count > strip.rows.front().keys) {
      change_scores<vectors>(count, [&](Floats score, int64_t key, auto j) FALCONET_INLINE {
        const Ints limits = hn::BitCast(di, hn::Load(df, strip.limits + j * lanes));
        const auto is_seen = hn::Lt(hn::Set(di, static_cast<int32_t>(first + key)), limits);
        return hn::IfThenElse(hn::RebindMask(df, is_seen), score, splat(-infinity));
      });
    }
    HWY_ALIGN float kept[strip_rows];
    exponentiate<vectors>(strip, count, kept);
    multiply_strip<vectors>(
        {values_, 1, value_depth_, block_.values.depth, count, scores_, kept, strip.sums});
  }

  const AttentionBlock block_;
  /// The two depths, in whole vectors.
  const int64_t depth_;
  const int64_t value_depth_;
  /// The present tile, and a strip's scores for it.
  float* const keys_;
  float* const values_;
  float* const scores_;
  float* const strips_;
};

void attend_in_tiles(const AttentionBlock& block, float* partials, float* scratch) {
  AttentionTiles(block, scratch).attend(partials);
}

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const TiledAttentionKernels& kernels_for<TiledAttentionKernels, this_isa>() {
  static constexpr TiledAttentionKernels table{FALCONET_SIMD_ISA::AttentionTiles::scratch_floats,
                                               FALCONET_SIMD_ISA::attend_in_tiles};
  return table;
}

}  // namespace falconet::cpu
