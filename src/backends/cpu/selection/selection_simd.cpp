// Keys and their ranking, the overlap of boxes, and the search for true elements.

#include <algorithm>
#include <bit>

#include "backends/cpu/selection/selection_kernels.hpp"
#include "backends/cpu/simd/lanes.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

/// Integers in the order of the floats. The two zeros are equal, and every NaN is the highest.
HWY_INLINE Ints ordered_bits(Floats x) {
  const Ints highest = hn::Set(di, INT32_MAX);
  const Ints bits = hn::BitCast(di, x + hn::Zero(df));
  const Ints ordered = hn::Xor(bits, hn::And(hn::BroadcastSignBit(bits), highest));
  return hn::IfThenElse(hn::RebindMask(di, hn::IsNaN(x)), highest, ordered);
}

/// Adds 1 to the lanes of `counts` where the mask is true.
HWY_INLINE Ints tally(Ints counts, hn::Mask<decltype(di)> mask) {
  return counts - hn::VecFromMask(di, mask);
}

HWY_INLINE int64_t tally_total(Ints counts) { return hn::GetLane(hn::SumOfLanes(di, counts)); }

HWY_INLINE auto lanes_before(int64_t count) {
  return hn::FirstN(di, std::min<int64_t>(count, lanes));
}

template <class T>
void top_k_keys(const std::byte* bytes, int64_t count, bool largest, int32_t* keys) {
  const auto* x = reinterpret_cast<const T*>(bytes);
  const Ints flip = hn::Set(di, largest ? -1 : 0);
  for (int64_t i = 0; i < count; i += lanes) {
    Ints ordered;
    if constexpr (std::is_same_v<T, float>) {
      ordered = ordered_bits(load(df, x + i, count - i));
    } else if constexpr (std::is_same_v<T, int32_t>) {
      ordered = load(di, x + i, count - i);
    } else {
      ordered = load_widened(x + i, count - i);
    }
    store(hn::Xor(ordered, flip), di, keys + i, count - i);
  }
}

KeyFunction top_k_keys_of(DType dtype) {
  switch (dtype) {
    case DType::float32: return top_k_keys<float>;
    case DType::int8: return top_k_keys<int8_t>;
    case DType::uint8: return top_k_keys<uint8_t>;
    case DType::int16: return top_k_keys<int16_t>;
    case DType::int32: return top_k_keys<int32_t>;
    default: return nullptr;
  }
}

int64_t score_keys(const float* scores, int64_t count, float threshold, int32_t* keys) {
  Ints passed = hn::Zero(di);
  for (int64_t i = 0; i < count; i += lanes) {
    const Floats score = first_of(load(df, scores + i, count - i), count - i, hn::NaN(df));
    const auto passes = hn::RebindMask(di, hn::Gt(score, hn::Set(df, threshold)));
    passed = tally(passed, passes);
    store(hn::IfThenElse(passes, hn::Not(ordered_bits(score)), hn::Set(di, excluded_key)), di,
          keys + i, count - i);
  }
  return tally_total(passed);
}

void fold_key_minima(const int32_t* keys, int64_t rows, int64_t columns, int32_t* minima) {
  for (int64_t row = 0; row < rows; ++row, keys += columns) {
    for (int64_t i = 0; i < columns; i += lanes)
      hn::StoreU(hn::Min(hn::LoadU(di, minima + i), hn::LoadU(di, keys + i)), di, minima + i);
  }
}

int64_t count_keys_up_to(const int32_t* keys, int64_t count, int32_t bound) {
  const Ints bounds = hn::Set(di, bound);
  Ints above = hn::Zero(di);
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes)
    above = tally(above, hn::Gt(hn::LoadU(di, keys + i), bounds));
  above = tally(above, hn::And(hn::Gt(hn::LoadU(di, keys + i), bounds), lanes_before(count - i)));
  return count - tally_total(above);
}

int64_t collect_keys_up_to(const int32_t* keys, int64_t begin, int64_t end, int32_t bound,
                           KeyedPositions found) {
  int64_t count = 0;
  for (int64_t i = begin; i < end; i += lanes) {
    const Ints key = hn::LoadU(di, keys + i);
    const auto is_above = hn::Gt(key, hn::Set(di, bound));
    if (hn::AllTrue(di, is_above)) continue;
    const auto is_kept = hn::AndNot(is_above, lanes_before(end - i));
    const Ints positions = hn::Iota(di, 0) + hn::Set(di, static_cast<int32_t>(i));
    hn::StoreU(hn::Compress(key, is_kept), di, found.keys + count);
    hn::StoreU(hn::Compress(positions, is_kept), di, found.positions + count);
    count += static_cast<int64_t>(hn::CountTrue(di, is_kept));
  }
  return count;
}

/// An entry's place is the number of entries that precede it: the earlier ones whose keys aren't
/// higher, and the later ones whose keys are lower.
void sort_few_keys(KeyedPositions entries, int64_t count, int32_t* sorted_positions) {
  for (int64_t first = 0; first < count; first += lanes) {
    const int64_t end = std::min(first + lanes, count);
    const Ints own = hn::LoadU(di, entries.keys + first);
    const auto other = [&](int64_t i) HWY_ATTR { return hn::Set(di, entries.keys[i]); };
    Ints places = hn::Zero(di);
    for (int64_t i = 0; i < first; ++i) places = tally(places, hn::Not(hn::Gt(other(i), own)));
    for (int64_t i = first; i < end; ++i) {
      const auto wins_tie = hn::AndNot(lanes_before(i - first + 1), hn::Eq(other(i), own));
      places = tally(places, hn::Or(hn::Lt(other(i), own), wins_tie));
    }
    for (int64_t i = end; i < count; ++i) places = tally(places, hn::Lt(other(i), own));
    HWY_ALIGN int32_t place[lanes];
    hn::Store(places, di, place);
    for (int64_t i = first; i < end; ++i) sorted_positions[place[i - first]] = entries.positions[i];
  }
}

/// The float operations are the reference backend's, so that the two agree at the threshold. A box
/// with a NaN corner has a NaN area, so it doesn't matter what Min and Max make of that corner.
bool box_overlaps_any(const OrderedBox& box, BoxColumns others, int64_t count, float threshold) {
  for (int64_t i = 0; i < count; i += lanes) {
    const auto column = [&](int member) HWY_ATTR {
      return hn::LoadU(df, others.first + member * others.pitch + i);
    };
    const Floats height =
        hn::Min(hn::Set(df, box.bottom), column(2)) - hn::Max(hn::Set(df, box.top), column(0));
    const Floats width =
        hn::Min(hn::Set(df, box.right), column(3)) - hn::Max(hn::Set(df, box.left), column(1));
    const Floats shared = height * width;
    const Floats overlap = shared / (hn::Set(df, box.area) + column(4) - shared);
    const auto meets = hn::Gt(hn::Min(height, width), hn::Zero(df));
    if (!hn::AllFalse(df, hn::And(meets, hn::Gt(overlap, hn::Set(df, threshold))))) return true;
  }
  return false;
}

int64_t find_non_zero_bytes(const uint8_t* x, int64_t begin, int64_t end, int64_t* positions) {
  const hn::ScalableTag<uint8_t> bytes;
  int64_t count = 0;
  for (int64_t i = begin; i < end; i += HWY_MAX_BYTES) {
    uint64_t bits = 0;
    hn::StoreMaskBits(bytes, hn::Ne(load(bytes, x + i, end - i), hn::Zero(bytes)),
                      reinterpret_cast<uint8_t*>(&bits));
    for (; bits != 0; bits &= bits - 1) positions[count++] = i + std::countr_zero(bits);
  }
  return count;
}

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const SelectionKernels& kernels_for<SelectionKernels, this_isa>() {
  namespace here = FALCONET_SIMD_ISA;
  static constexpr SelectionKernels table{here::top_k_keys_of,      here::score_keys,
                                          here::fold_key_minima,    here::count_keys_up_to,
                                          here::collect_keys_up_to, here::sort_few_keys,
                                          here::box_overlaps_any,   here::find_non_zero_bytes};
  return table;
}

}  // namespace falconet::cpu
