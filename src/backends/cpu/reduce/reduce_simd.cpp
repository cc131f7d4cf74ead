// The kernels for Reduce. A kernel for rows reduces the innermost axis, and one for columns an
// earlier axis.

#include <algorithm>
#include <limits>

#include "backends/cpu/reduce/reduce_kernels.hpp"
#include "backends/cpu/simd/lanes.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

using ops::Reduction;

/// A sum, minimum or maximum on the lanes that hold `T`.
template <class T, Reduction kind>
struct Reducer {
  using Stored = T;
  static constexpr bool on_floats = std::is_same_v<T, float>;
  using Lane = std::conditional_t<on_floats, float, int32_t>;
  using D = hn::ScalableTag<Lane>;
  using V = hn::Vec<D>;

  static HWY_INLINE V identity() {
    using Limits = std::numeric_limits<Lane>;
    constexpr Lane most = on_floats ? Limits::infinity() : Limits::max();
    return hn::Set(D(), kind == Reduction::sum ? 0 : kind == Reduction::min ? most : -most);
  }

  static HWY_INLINE V combine(V a, V b) {
    if constexpr (kind == Reduction::sum) {
      return hn::Add(a, b);
    } else if constexpr (on_floats) {
      return kind == Reduction::min ? minimum(a, b) : maximum(a, b);
    } else {
      return kind == Reduction::min ? hn::Min(a, b) : hn::Max(a, b);
    }
  }

  static HWY_INLINE Lane across_lanes(V v) {
    if constexpr (kind == Reduction::sum) return hn::GetLane(hn::SumOfLanes(D(), v));
    if constexpr (on_floats) {
      if (!hn::AllFalse(df, hn::IsNaN(v))) return std::numeric_limits<float>::quiet_NaN();
    }
    return hn::GetLane(kind == Reduction::min ? hn::MinOfLanes(D(), v) : hn::MaxOfLanes(D(), v));
  }
};

HWY_INLINE void store_totals(const ReduceJob& job, Floats totals, std::byte* results, int64_t at,
                             int64_t count) {
  store(hn::Mul(totals, hn::Set(df, job.multiplier)), df, reinterpret_cast<float*>(results) + at,
        count);
}

void store_totals(const ReduceJob& job, Ints totals, std::byte* results, int64_t at,
                  int64_t count) {
  const Floats sums = as_floats(hn::Add(totals, hn::Set(di, job.offset)));
  store_integers(hn::Mul(sums, hn::Set(df, job.multiplier)), job.format, results, at, count);
}

/// The number of vectors that are summed independently, to hide the latency of an addition.
constexpr int accumulators = 4;
constexpr int64_t reduce_block = int64_t{accumulators} * lanes;

/// Reduces `rows` blocks that start `stride` apart, lane by lane. No read passes `end`.
template <class R>
HWY_INLINE void reduce_blocks(const typename R::Stored* from, int64_t rows, int64_t stride,
                              const typename R::Stored* end,
                              typename R::V (&totals)[accumulators]) {
#pragma GCC unroll 4
  for (auto& total : totals) total = R::identity();
  for (; rows > 0 && end - from >= reduce_block; --rows, from += stride) {
#pragma GCC unroll 4
    for (int i = 0; i < accumulators; ++i)
      totals[i] = R::combine(totals[i], load_lanes(from + i * lanes));
  }
  for (; rows > 0; --rows, from += stride) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < accumulators; ++i) {
      const int64_t left = end - from - i * lanes;
      if (left > 0) totals[i] = R::combine(totals[i], load_lanes(from + i * lanes, left));
    }
  }
}

/// Reduces `lanes` float rows of 2 to 4 elements, such as complex numbers or coordinates.
template <class R>
HWY_INLINE Floats reduce_tuples(const float* rows, int64_t length) {
  Floats a;
  Floats b;
  Floats c = R::identity();
  Floats d = R::identity();
  switch (length) {
    case 2: hn::LoadInterleaved2(df, rows, a, b); break;
    case 3: hn::LoadInterleaved3(df, rows, a, b, c); break;
    default: hn::LoadInterleaved4(df, rows, a, b, c, d);
  }
  return R::combine(R::combine(a, b), R::combine(c, d));
}

template <class R>
void reduce_rows(const ReduceJob& job, const std::byte* input, std::byte* results, int64_t begin,
                 int64_t end) {
  const auto* x = reinterpret_cast<const typename R::Stored*>(input);
  const auto* x_end = x + job.shape.size();
  const int64_t length = job.shape.extent;
  if constexpr (R::on_floats) {
    for (; length >= 2 && length <= 4 && begin + lanes <= end; begin += lanes) {
      store_totals(job, reduce_tuples<R>(x + begin * length, length), results, begin, lanes);
    }
  }
  HWY_ALIGN typename R::Lane totals[lanes] = {};
  for (int64_t first = begin; first < end; first += lanes) {
    for (int64_t i = 0; i < std::min<int64_t>(lanes, end - first); ++i) {
      const auto* row = x + (first + i) * length;
      auto total = R::identity();
      int64_t at = 0;
      if (length >= 2 * reduce_block) {
        typename R::V parts[accumulators] = {total, total, total, total};
        for (; at + reduce_block <= length; at += reduce_block) {
#pragma GCC unroll 4
          for (int j = 0; j < accumulators; ++j)
            parts[j] = R::combine(parts[j], load_lanes(row + at + j * lanes));
        }
        total = R::combine(R::combine(parts[0], parts[1]), R::combine(parts[2], parts[3]));
      }
      for (; at + lanes <= length; at += lanes) total = R::combine(total, load_lanes(row + at));
      if (at < length) {
        total = R::combine(
            total, first_of(load_lanes(row + at, x_end - row - at), length - at, R::identity()));
      }
      totals[i] = R::across_lanes(total);
    }
    store_totals(job, hn::Load(typename R::D(), totals), results, first, end - first);
  }
}

template <class R>
void reduce_columns(const ReduceJob& job, const std::byte* input, std::byte* results, int64_t begin,
                    int64_t end) {
  const auto* x = reinterpret_cast<const typename R::Stored*>(input);
  const auto* x_end = x + job.shape.size();
  const int64_t extent = job.shape.extent;
  const int64_t inner = job.shape.inner;
  const int64_t strips = ceil_div(inner, tuning::reduce_strip_columns);
  // Rows so short that several fit a block are read as one, and their totals combined afterwards.
  const int64_t fold = std::clamp<int64_t>(reduce_block / inner, 1, extent);
  const int64_t folded_rows = extent / fold;
  const typename R::D d;
  HWY_ALIGN typename R::Lane parts[reduce_block + lanes] = {};
  for (int64_t unit = begin, outer = begin / strips, strip = begin % strips; unit < end; ++unit) {
    const auto* rows = x + outer * extent * inner;
    const int64_t stop = std::min(inner, (strip + 1) * tuning::reduce_strip_columns);
    for (int64_t left = strip * tuning::reduce_strip_columns; left < stop; left += reduce_block) {
      typename R::V totals[accumulators];
      reduce_blocks<R>(rows + left, folded_rows, fold * inner, x_end, totals);
#pragma GCC unroll 4
      for (int i = 0; i < accumulators; ++i) hn::Store(totals[i], d, parts + i * lanes);
      for (int64_t at = 0; at < std::min(reduce_block, stop - left); at += lanes) {
        auto total = hn::Load(d, parts + at);
        for (int64_t i = 1; i < fold; ++i)
          total = R::combine(total, hn::LoadU(d, parts + i * inner + at));
        for (int64_t row = folded_rows * fold; row < extent; ++row) {
          const auto* from = rows + row * inner + at;
          total = R::combine(total, load_lanes(from, x_end - from));
        }
        store_totals(job, total, results, outer * inner + left + at, stop - left - at);
      }
    }
    if (++strip == strips) strip = 0, ++outer;
  }
}

/// Maps elements to integer keys, so that the largest key belongs to the element that arg-max or
/// arg-min wants. `flip` is 0 for arg-max and -1 for arg-min. NaN gets the largest key in both.
HWY_INLINE Ints key_of(Ints x, Ints flip) { return hn::Xor(x, flip); }

HWY_INLINE Ints key_of(Floats x, Ints flip) {
  const Ints sign = hn::BroadcastSignBit(hn::BitCast(di, x));
  const Ints ordered = hn::Sub(hn::Xor(hn::BitCast(di, hn::Abs(x)), sign), sign);
  return hn::IfThenElse(hn::RebindMask(di, hn::IsNaN(x)), hn::Set(di, INT32_MAX),
                        hn::Xor(ordered, flip));
}

HWY_INLINE void keep_better(Ints key, Ints position, Ints& best, Ints& best_position) {
  best_position = hn::IfThenElse(hn::Gt(key, best), position, best_position);
  best = hn::Max(best, key);
}

template <class T>
void find_in_rows(const ReduceJob& job, const std::byte* input, std::byte* results, int64_t begin,
                  int64_t end) {
  const T* x = reinterpret_cast<const T*>(input);
  const T* x_end = x + job.shape.size();
  const int64_t length = job.shape.extent;
  const Ints flip = hn::Set(di, job.largest ? 0 : -1);
  const Ints lowest = hn::Set(di, INT32_MIN);
  for (int64_t row = begin; row < end; ++row) {
    const T* from = x + row * length;
    Ints best = lowest;
    Ints best_position = hn::Zero(di);
    Ints position = hn::Iota(di, 0);
    int64_t at = 0;
    for (; at + lanes < length; at += lanes, position = hn::Add(position, hn::Set(di, lanes))) {
      keep_better(key_of(load_lanes(from + at), flip), position, best, best_position);
    }
    const Ints last = key_of(load_lanes(from + at, x_end - from - at), flip);
    keep_better(first_of(last, length - at, lowest), position, best, best_position);
    const Ints winners = hn::IfThenElse(hn::Eq(best, hn::MaxOfLanes(di, best)), best_position,
                                        hn::Set(di, INT32_MAX));
    reinterpret_cast<int64_t*>(results)[row] = hn::GetLane(hn::MinOfLanes(di, winners));
  }
}

template <class T>
void find_in_columns(const ReduceJob& job, const std::byte* input, std::byte* results,
                     int64_t begin, int64_t end) {
  const T* x = reinterpret_cast<const T*>(input);
  const T* x_end = x + job.shape.size();
  const int64_t extent = job.shape.extent;
  const int64_t inner = job.shape.inner;
  const int64_t strips = ceil_div(inner, tuning::reduce_strip_columns);
  const Ints flip = hn::Set(di, job.largest ? 0 : -1);
  for (int64_t unit = begin; unit < end; ++unit) {
    const int64_t outer = unit / strips;
    const int64_t start = unit % strips * tuning::reduce_strip_columns;
    for (int64_t left = start; left < std::min(inner, start + tuning::reduce_strip_columns);
         left += lanes) {
      const T* from = x + outer * extent * inner + left;
      Ints best = hn::Set(di, INT32_MIN);
      Ints best_position = hn::Zero(di);
      for (int32_t row = 0; row < extent; ++row, from += inner) {
        keep_better(key_of(load_lanes(from, x_end - from), flip), hn::Set(di, row), best,
                    best_position);
      }
      HWY_ALIGN int32_t positions[lanes];
      hn::Store(best_position, di, positions);
      std::copy_n(positions, std::min<int64_t>(lanes, inner - left),
                  reinterpret_cast<int64_t*>(results) + outer * inner + left);
    }
  }
}

template <class R>
ReduceFunction reduction_by(bool is_innermost) {
  return is_innermost ? reduce_rows<R> : reduce_columns<R>;
}

ReduceFunction choose_reduction(Reduction kind, DType dtype, bool is_innermost) {
  return with_stored_type(dtype, [&]<class T>(T) -> ReduceFunction {
    switch (kind) {
      case Reduction::min: return reduction_by<Reducer<T, Reduction::min>>(is_innermost);
      case Reduction::max: return reduction_by<Reducer<T, Reduction::max>>(is_innermost);
      case Reduction::arg_min:
      case Reduction::arg_max: return is_innermost ? find_in_rows<T> : find_in_columns<T>;
      default: return reduction_by<Reducer<T, Reduction::sum>>(is_innermost);
    }
  });
}

constexpr ReduceKernels reduce_kernels{choose_reduction};

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const ReduceKernels& kernels_for<ReduceKernels, this_isa>() {
  return FALCONET_SIMD_ISA::reduce_kernels;
}

}  // namespace falconet::cpu
