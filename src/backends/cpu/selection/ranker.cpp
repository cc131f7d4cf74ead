#include "backends/cpu/selection/ranker.hpp"

#include <array>
#include <numeric>
#include <utility>

#include "backends/cpu/index_range.hpp"
#include "base/sizes.hpp"

namespace falconet::cpu {
namespace {

constexpr int64_t ranker_arrays = 5;

int64_t ranker_pitch(int64_t length) {
  return round_up(length, selection_overrun) + selection_overrun;
}

/// One byte of a key, counted from the lowest, such that the bytes sort as the signed keys do.
size_t digit_of_key(int32_t key, int place) {
  return (static_cast<uint32_t>(key) ^ 0x80000000U) >> (8 * place) & 0xFFU;
}

}  // namespace

uint64_t Ranker::scratch_size(int64_t length) {
  return ranker_arrays * ranker_pitch(length) * sizeof(int32_t);
}

Ranker::Ranker(const SelectionKernels& kernels, int64_t length, std::byte* scratch)
    : kernels_(kernels),
      length_(length),
      keys_(reinterpret_cast<int32_t*>(scratch)),
      found_{keys_ + ranker_pitch(length), keys_ + 2 * ranker_pitch(length)},
      spare_{keys_ + 3 * ranker_pitch(length), keys_ + 4 * ranker_pitch(length)} {}

bool Ranker::is_stopped() const {
  return length_ > tuning::selection_max_unchecked_elements && should_stop();
}

int32_t Ranker::bisect(const int32_t* keys, int64_t count, int64_t k, int32_t worst) const {
  const int64_t enough = k + k / tuning::rank_surplus_ratio + 1;
  int32_t low = INT32_MIN;
  int32_t high = worst;
  while (low < high && !is_stopped()) {
    const int32_t middle = std::midpoint(low, high);
    int64_t found = 0;
    in_pieces({0, count}, tuning::selection_max_unchecked_elements, [&](IndexRange piece) {
      found += kernels_.count_up_to(keys + piece.begin, piece.size(), middle);
    });
    if (found < k) {
      low = middle + 1;
    } else if (high = middle; found <= enough) {
      break;
    }
  }
  return high;
}

/// Returns a bound that at least k keys are at or under. Where k is a small part of the keys, they
/// are dealt into columns, and a bound for k of the columns' minima is such a bound too.
int32_t Ranker::bound_for(int64_t k, int32_t worst) const {
  if (length_ <= k + tuning::rank_min_discarded_keys) return worst;
  const int64_t columns = round_up(k * tuning::rank_columns_per_wanted_key, selection_overrun);
  const int64_t rows = length_ / columns;
  if (rows < 2) return bisect(keys_, length_, k, worst);
  int32_t* const minima = spare_.keys;
  std::copy_n(keys_, columns, minima);
  in_pieces({1, rows}, ceil_div(tuning::selection_max_unchecked_elements, columns),
            [&](IndexRange piece) {
              kernels_.fold_minima(keys_ + piece.begin * columns, piece.size(), columns, minima);
            });
  return bisect(minima, columns, k, worst);
}

const int32_t* Ranker::radix_sort(int64_t count) const {
  constexpr int places = 4;
  const auto for_each_entry = [count](const auto& visit) {
    in_pieces({0, count}, tuning::selection_max_unchecked_elements, [&](IndexRange piece) {
      for (int64_t i = piece.begin; i < piece.end; ++i) visit(i);
    });
  };
  KeyedPositions from = found_;
  KeyedPositions to = spare_;
  std::array<std::array<int32_t, 256>, places> counts{};
  for_each_entry([&](int64_t i) {
    const int32_t key = from.keys[i];
    for (int place = 0; place < places; ++place) ++counts[place][digit_of_key(key, place)];
  });
  for (int place = 0; place < places; ++place) {
    if (is_stopped()) return nullptr;
    std::array<int32_t, 256>& next = counts[place];
    if (next[digit_of_key(from.keys[0], place)] == count) continue;
    std::exclusive_scan(next.begin(), next.end(), next.begin(), 0);
    for_each_entry([&](int64_t i) {
      const int32_t key = from.keys[i];
      const int32_t at = next[digit_of_key(key, place)]++;
      to.keys[at] = key;
      to.positions[at] = from.positions[i];
    });
    std::swap(from, to);
  }
  return is_stopped() ? nullptr : from.positions;
}

const int32_t* Ranker::best(int64_t k, int32_t worst) const {
  const int32_t bound = bound_for(k, worst);
  int64_t count = 0;
  in_pieces({0, length_}, tuning::selection_max_unchecked_elements, [&](IndexRange piece) {
    count += kernels_.collect_up_to(keys_, piece.begin, piece.end, bound,
                                    {found_.keys + count, found_.positions + count});
  });
  if (is_stopped()) return nullptr;
  if (count > tuning::rank_max_pairwise_keys) return radix_sort(count);
  kernels_.sort_short(found_, count, spare_.positions);
  return spare_.positions;
}

}  // namespace falconet::cpu
