// The kernels for Softmax and Normalise.
//
// Most have two forms. The one with `is_long` checks for cancellation within each pass over a very
// long row or column. The usual form has no checks at all.

#include <algorithm>
#include <cmath>

#include "backends/cpu/normalisation/normalisation_kernels.hpp"
#include "backends/cpu/simd/lanes.hpp"
#include "backends/cpu/simd/math.hpp"
#include "backends/cpu/tuning.hpp"
#include "base/call_context.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

/// Whether to abandon a pass at this position. Once a call is cancelled, the later passes stop at
/// position 0.
template <bool is_long>
HWY_INLINE bool stops_at(int64_t position) {
  return is_long && position % tuning::normalisation_elements_between_checks == 0 && should_stop();
}

/// Calls `visit(at, count)` for each vector of a row. For a whole vector, `count` is a compile-time
/// constant.
template <bool is_long, class Visit>
HWY_INLINE void for_each_vector(int64_t length, const Visit& visit) {
  int64_t at = 0;
  for (; at + lanes <= length; at += lanes) {
    if (stops_at<is_long>(at)) return;
    visit(at, std::integral_constant<int64_t, lanes>());
  }
  if (at < length) visit(at, length - at);
}

/// Reduces `term(at, count)` over a row with `combine`. Four independent accumulators hide the
/// latency.
template <bool is_long, class Term, class Combine>
HWY_INLINE Floats fold_row(int64_t length, Floats identity, const Term& term,
                           const Combine& combine) {
  Floats totals[4] = {identity, identity, identity, identity};
  int64_t at = 0;
  for (; at + 4 * lanes <= length; at += 4 * lanes) {
    if (stops_at<is_long>(at)) return identity;
#pragma GCC unroll 4
    for (int64_t i = 0; i < 4; ++i) totals[i] = combine(totals[i], term(at + i * lanes, lanes));
  }
  Floats total =
      at == 0 ? identity : combine(combine(totals[0], totals[1]), combine(totals[2], totals[3]));
  for (; at + lanes <= length; at += lanes) total = combine(total, term(at, lanes));
  return at < length ? combine(total, first_of(term(at, length - at), length - at, identity))
                     : total;
}

template <bool is_long, class Term>
HWY_INLINE float sum_row(int64_t length, const Term& term) {
  return sum_of(fold_row<is_long>(length, hn::Zero(df), term,
                                  [](Floats a, Floats b) HWY_ATTR { return hn::Add(a, b); }));
}

/// Each pass over a row waits for the one before, so short rows go through them in groups.
constexpr int64_t max_rows_in_group = 16;
int64_t rows_in_group(int64_t length) {
  return std::clamp<int64_t>(tuning::normalisation_group_elements / length, 1, max_rows_in_group);
}

// The maximum may drop a NaN. That is harmless, since the NaN reaches every result through the sum.
template <bool is_long>
void softmax_columns(const float* x, float* y, int64_t extent, int64_t stride, int64_t columns,
                     float beta) {
  for (int64_t left = 0; left < columns; left += lanes) {
    const int64_t count = columns - left;
    Floats largest = splat(-INFINITY);
    for (int64_t i = 0, at = left; i < extent && !stops_at<is_long>(i); ++i, at += stride)
      largest = hn::Max(largest, load(df, x + at, count));
    Floats sum = hn::Zero(df);
    for (int64_t i = 0, at = left; i < extent && !stops_at<is_long>(i); ++i, at += stride) {
      const Floats power = exp(hn::Mul(hn::Sub(load(df, x + at, count), largest), splat(beta)));
      store(power, df, y + at, count);
      sum = hn::Add(sum, power);
    }
    const Floats factor = splat(1) / sum;
    for (int64_t i = 0, at = left; i < extent && !stops_at<is_long>(i); ++i, at += stride)
      store(hn::Mul(load(df, y + at, count), factor), df, y + at, count);
  }
}

constexpr int64_t max_short_row = lanes / 4 + 1;

/// Computes `lanes` short rows at once, by transposing them so that each row has a lane.
void softmax_across_lanes(const float* x, float* y, int64_t length, float beta) {
  HWY_ALIGN float tile[max_short_row * lanes];
  const Ints starts = hn::Mul(hn::Iota(di, 0), hn::Set(di, static_cast<int32_t>(length)));
  for (int64_t i = 0; i < length; ++i)
    hn::Store(hn::GatherIndex(df, x + i, starts), df, tile + i * lanes);
  softmax_columns<false>(tile, tile, length, lanes, lanes, beta);
  for (int64_t i = 0; i < length; ++i)
    hn::ScatterIndex(hn::Load(df, tile + i * lanes), df, y + i, starts);
}

template <bool is_long>
void softmax_rows(const float* x, float* y, int64_t rows, int64_t length, float beta) {
  int64_t first = 0;
  for (; length <= max_short_row && first + lanes <= rows; first += lanes) {
    softmax_across_lanes(x + first * length, y + first * length, length, beta);
  }
  for (const int64_t group = rows_in_group(length); first < rows; first += group) {
    const int64_t count = std::min(group, rows - first);
    float numbers[max_rows_in_group];
    for (int64_t i = 0; i < count; ++i) {
      const float* from = x + (first + i) * length;
      const Floats largest = fold_row<is_long>(
          length, splat(-INFINITY),
          [&](int64_t at, int64_t n) HWY_ATTR { return load(df, from + at, n); },
          [](Floats a, Floats b) HWY_ATTR { return hn::Max(a, b); });
      numbers[i] = hn::GetLane(hn::MaxOfLanes(df, largest));
    }
    for (int64_t i = 0; i < count; ++i) {
      const int64_t start = (first + i) * length;
      const Floats largest = splat(numbers[i]);
      Floats sum = hn::Zero(df);
      for_each_vector<is_long>(length, [&](int64_t at, auto n) HWY_ATTR {
        const Floats power =
            exp(hn::Mul(hn::Sub(load(df, x + start + at, n), largest), splat(beta)));
        store(power, df, y + start + at, n);
        sum = hn::Add(sum, n == lanes ? power : first_of(power, n, hn::Zero(df)));
      });
      numbers[i] = 1 / sum_of(sum);
    }
    for (int64_t i = 0; i < count; ++i) {
      float* row = y + (first + i) * length;
      const Floats factor = splat(numbers[i]);
      for_each_vector<is_long>(length, [&](int64_t at, auto n) HWY_ATTR {
        store(hn::Mul(load(df, row + at, n), factor), df, row + at, n);
      });
    }
  }
}

template <class T>
void softmax_by_table(const TableSoftmax& job, const std::byte* input, std::byte* y, int64_t rows,
                      float* entries) {
  const T* x = reinterpret_cast<const T*>(input);
  const ResultFormat format = job.format;
  const int64_t length = job.length;
  const int64_t size = rows * length;
  for (int64_t start = 0; start < size; start += length) {
    const auto read = [&](int64_t at)
                          HWY_ATTR { return load_lanes(x + start + at, size - start - at); };
    Ints largest = hn::Set(di, INT32_MIN);
    for (int64_t at = 0; at < length; at += lanes)
      largest = hn::Max(largest, first_of(read(at), length - at, largest));
    largest = hn::MaxOfLanes(di, largest);
    // An entry is at most 2^22, so int32 holds the sum of 256.
    int64_t sum = 0;
    for (int64_t part = 0; part < length; part += 256) {
      Ints sums = hn::Zero(di);
      for (int64_t at = part; at < std::min(length, part + 256); at += lanes) {
        const Ints distance = first_of(hn::Sub(largest, read(at)), length - at, hn::Zero(di));
        const Ints entry = hn::GatherIndex(di, job.table.data(), distance);
        hn::Store(as_floats(entry), df, entries + at);
        sums = hn::Add(sums, first_of(entry, length - at, hn::Zero(di)));
      }
      sum += hn::GetLane(hn::SumOfLanes(di, sums));
    }
    const int64_t inverse = (int64_t{1} << 62) / sum;
    const Floats factor = splat(static_cast<float>(inverse) * job.unit);
    for (int64_t at = 0; at < length; at += lanes) {
      store_integers(hn::Mul(hn::Load(df, entries + at), factor), format, y, start + at,
                     size - start - at);
    }
  }
}

// The variance takes a pass of its own, because the mean square less the squared mean cancels.
template <bool is_long>
void normalise_rows(const NormaliseJob& job, const float* x, float* y, int64_t rows,
                    const float* scale, const float* shift) {
  const int64_t length = job.extent;
  const float inverse_length = 1 / static_cast<float>(length);
  // A decoder's weights have pushed the scale out of every cache since its last token.
  for (int64_t at = 0; !is_long && scale != nullptr && rows == 1 && at < length; at += 16) {
    __builtin_prefetch(scale + at);
  }
  for (int64_t first = 0, group = rows_in_group(length); first < rows; first += group) {
    const int64_t count = std::min(group, rows - first);
    float means[max_rows_in_group] = {};
    HWY_ALIGN float factors[max_rows_in_group] = {};
    for (int64_t i = 0; job.centred && i < count; ++i) {
      const float* row = x + (first + i) * length;
      means[i] = sum_row<is_long>(length, [&](int64_t at, int64_t n)
                                              HWY_ATTR { return load(df, row + at, n); }) /
                 static_cast<float>(length);
    }
    for (int64_t i = 0; i < count; ++i) {
      const float* row = x + (first + i) * length;
      const Floats mean = splat(means[i]);
      factors[i] = sum_row<is_long>(length, [&](int64_t at, int64_t n) HWY_ATTR {
        const Floats deviation = hn::Sub(load(df, row + at, n), mean);
        return hn::Mul(deviation, deviation);
      });
    }
    for (int64_t i = 0; i < count; i += lanes) {
      const Floats variance =
          hn::MulAdd(hn::Load(df, factors + i), splat(inverse_length), splat(job.epsilon));
      hn::Store(splat(1) / square_root(variance), df, factors + i);
    }
    for (int64_t i = 0; i < count; ++i) {
      const int64_t start = (first + i) * length;
      const Floats mean = splat(means[i]);
      const Floats factor = splat(factors[i]);
      for_each_vector<is_long>(length, [&](int64_t at, auto n) HWY_ATTR {
        Floats result = hn::Mul(hn::Sub(load(df, x + start + at, n), mean), factor);
        if (shift != nullptr) {
          result = hn::MulAdd(result, load(df, scale + at, n), load(df, shift + at, n));
        } else if (scale != nullptr) {
          result = hn::Mul(result, load(df, scale + at, n));
        }
        store(result, df, y + start + at, n);
      });
    }
  }
}

template <bool is_long>
void normalise_columns(const NormaliseJob& job, const float* x, float* y, float* scratch) {
  const int64_t width = job.fold * job.inner;
  const int64_t size = job.extent * job.inner;
  float* means = scratch;
  float* factors = scratch + round_up(width, 16);
  std::fill_n(scratch, 2 * round_up(width, 16), 0.0F);
  const auto sweep = [&](const auto& visit) HWY_ATTR {
    for (int64_t start = 0, row = 0; start < size; start += width, ++row) {
      if (is_long && row % tuning::normalisation_rows_between_checks == 0 && should_stop()) return;
      for_each_vector<false>(std::min(width, size - start), [&](int64_t column, auto n) HWY_ATTR {
        visit(start + column, column, n);
      });
    }
  };
  // Turns the sums of a folded row into one number for each column, repeated along that row.
  const auto unfold = [&](float* sums, const auto& from_mean) {
    for (int64_t column = 0; column < job.inner; ++column) {
      float total = 0;
      for (int64_t at = column; at < width; at += job.inner) total += sums[at];
      total = from_mean(total / static_cast<float>(job.extent));
      for (int64_t at = column; at < width; at += job.inner) sums[at] = total;
    }
  };
  const auto deviation = [&](int64_t at, int64_t column, int64_t n) HWY_ATTR {
    return hn::Sub(load(df, x + at, n), load(df, means + column, n));
  };
  if (job.centred) {
    sweep([&](int64_t at, int64_t column, auto n) HWY_ATTR {
      hn::Store(hn::Add(hn::Load(df, means + column), load(df, x + at, n)), df, means + column);
    });
    unfold(means, [](float mean) { return mean; });
  }
  sweep([&](int64_t at, int64_t column, auto n) HWY_ATTR {
    const Floats d = deviation(at, column, n);
    hn::Store(hn::MulAdd(d, d, hn::Load(df, factors + column)), df, factors + column);
  });
  unfold(factors, [&](float variance) { return 1 / std::sqrt(variance + job.epsilon); });
  sweep([&](int64_t at, int64_t column, auto n) HWY_ATTR {
    store(hn::Mul(deviation(at, column, n), hn::Load(df, factors + column)), df, y + at, n);
  });
}

void softmax_any_rows(const float* x, float* y, int64_t rows, int64_t length, float beta) {
  (length > tuning::normalisation_max_unchecked_elements
       ? softmax_rows<true>
       : softmax_rows<false>)(x, y, rows, length, beta);
}

void softmax_any_columns(const float* x, float* y, int64_t extent, int64_t stride, int64_t columns,
                         float beta) {
  const bool is_long = extent * columns > tuning::normalisation_max_unchecked_elements;
  (is_long ? softmax_columns<true> : softmax_columns<false>)(x, y, extent, stride, columns, beta);
}

void normalise_any_rows(const NormaliseJob& job, const float* x, float* y, int64_t rows,
                        const float* scale, const float* shift) {
  const bool is_long = job.extent > tuning::normalisation_max_unchecked_elements;
  (is_long ? normalise_rows<true> : normalise_rows<false>)(job, x, y, rows, scale, shift);
}

void normalise_any_columns(const NormaliseJob& job, const float* x, float* y, float* scratch) {
  const bool is_long = job.extent * job.inner > tuning::normalisation_max_unchecked_elements;
  (is_long ? normalise_columns<true> : normalise_columns<false>)(job, x, y, scratch);
}

constexpr NormalisationKernels normalisation_kernels{
    softmax_any_rows,          softmax_any_columns, softmax_by_table<int8_t>,
    softmax_by_table<uint8_t>, normalise_any_rows,  normalise_any_columns};

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const NormalisationKernels& kernels_for<NormalisationKernels, this_isa>() {
  return FALCONET_SIMD_ISA::normalisation_kernels;
}

}  // namespace falconet::cpu
