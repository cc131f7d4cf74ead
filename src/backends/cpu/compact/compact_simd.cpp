// Rounds activations to int8 for the integer kernels, and instantiates the float kernel.

#include <algorithm>
#include <cmath>

#include "backends/cpu/compact/float_tiles_simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

void multiply_compact_by_floats(const CompactArgs& args) {
  switch (args.layout->code_type) {
    case DType::float32: return multiply_by_tiles<FloatTiles<DType::float32, 32>>(args);
    case DType::float16: return multiply_by_tiles<FloatTiles<DType::float16, 16>>(args);
    case DType::bfloat16: return multiply_by_tiles<FloatTiles<DType::bfloat16, 16>>(args);
    default: break;
  }
  if (args.layout->bits == 2) return multiply_by_tiles<FloatTiles<DType::uint8, 2>>(args);
  if (args.layout->bits == 4) return multiply_by_tiles<FloatTiles<DType::uint8, 4>>(args);
  multiply_by_tiles<FloatTiles<DType::uint8, 8>>(args);
}

/// As ops::RoundTo8Bits defines it. `spacing - spacing` is NaN unless `spacing` is finite.
HWY_INLINE Floats rounding_step(Floats spacing) {
  return at_least(spacing, hn::Set(df, least_rounding_step)) + (spacing - spacing);
}

RoundingLevels rounding_levels_of(const float* x, int64_t count) {
  // Two sets of bounds hide the latency of a comparison. The bits of a NaN's magnitude exceed those
  // of any number's, so the integer maximum finds one, which the float bounds may not.
  Floats lowest[2] = {hn::Zero(df), hn::Zero(df)};
  Floats highest[2] = {hn::Zero(df), hn::Zero(df)};
  Ints magnitude = hn::Zero(di);
  for (int64_t i = 0; i < count; i += int64_t{2} * lanes) {
    unroll<2>([&](int64_t set) FALCONET_INLINE {
      const int64_t at = i + set * lanes;
      const Floats v = at < count ? load(df, x + at, count - at) : hn::Zero(df);
      lowest[set] = hn::Min(lowest[set], v);
      highest[set] = hn::Max(highest[set], v);
      magnitude = hn::Max(magnitude, hn::BitCast(di, hn::Abs(v)));
    });
  }
  if (!std::isfinite(hn::GetLane(hn::BitCast(df, hn::MaxOfLanes(di, magnitude))))) return {NAN, 0};
  const Floats low = hn::MinOfLanes(df, hn::Min(lowest[0], lowest[1]));
  const Floats high = hn::MaxOfLanes(df, hn::Max(highest[0], highest[1]));
  const Floats share = hn::Set(df, 1.0F / 255);
  const Floats step = rounding_step(high * share - low * share);
  return {hn::GetLane(step), 128 + hn::GetLane(round_to_int(low * (hn::Set(df, 1) / step)))};
}

void round_to_levels(const float* x, int64_t count, RoundingLevels levels, int8_t* codes) {
  const Floats inverse = hn::Set(df, 1 / levels.step);
  for (int64_t i = 0; i < count; i += lanes) {
    const Ints units = round_to_int(load(df, x + i, count - i) * inverse);
    store_narrowed(hn::Min(units - hn::Set(di, levels.shift), hn::Set(di, 127)), codes + i,
                   count - i);
  }
}

void round_symmetric_blocks(const float* x, int64_t count, int64_t block, int8_t* codes,
                            RoundedBlock* blocks) {
  for (int64_t begin = 0; begin < count; begin += block, ++blocks) {
    const int64_t end = std::min(begin + block, count);
    // Magnitudes are compared by their bits, so that NaN wins.
    Ints largest = hn::Zero(di);
    for (int64_t i = begin; i < end; i += lanes)
      largest = hn::Max(largest, hn::BitCast(di, hn::Abs(load(df, x + i, end - i))));
    const Floats step =
        rounding_step(hn::BitCast(df, hn::MaxOfLanes(di, largest)) * hn::Set(df, 1.0F / 127));
    const Floats inverse = hn::Set(df, 1) / step;
    for (int64_t i = begin; i < end; i += lanes)
      store_narrowed(round_to_int(load(df, x + i, end - i) * inverse), codes + i, end - i);
    blocks->step = hn::GetLane(step);
    blocks->shift = 0;
  }
}

/// For each position of a unit as the kernels read it, the activation that belongs there. A k-step
/// takes the same field of each of a word's four bytes.
template <int bits>
constexpr std::array<uint8_t, compact_unit> unit_order = [] {
  constexpr int per_byte = 8 / bits;
  std::array<uint8_t, compact_unit> order{};
  for (int at = 0; at < compact_unit; ++at) {
    const int k_step = at / 4;
    order[at] = (k_step / per_byte * 4 + at % 4) * per_byte + k_step % per_byte;
  }
  return order;
}();

void finish_rounded_row(const CompactLayout& layout, std::byte* row) {
  const hn::Full128<uint8_t> bytes;
  const hn::Full128<uint64_t> totals;
  auto* codes = reinterpret_cast<uint8_t*>(row);
  auto* block = reinterpret_cast<RoundedBlock*>(row + layout.padded_depth);
  std::fill(codes + layout.depth, codes + layout.padded_depth, 0);
  const auto& positions = layout.bits == 2   ? unit_order<2>
                          : layout.bits == 4 ? unit_order<4>
                                             : unit_order<8>;
  const auto order = hn::LoadU(bytes, positions.data());
  const int32_t middle = stores_signed_codes(layout.bits) ? 0 : 1 << (layout.bits - 1);
  for (int64_t begin = 0; begin < layout.padded_depth; begin += layout.block, ++block) {
    const int64_t end = std::min(begin + layout.block, layout.padded_depth);
    // Signed bytes are summed with 128 added, which is then taken off.
    auto biased = hn::Zero(totals);
    for (int64_t at = begin; at < end; at += compact_unit) {
      const auto unit = hn::LoadU(bytes, codes + at);
      biased += hn::SumsOf8(unit ^ hn::Set(bytes, 128));
      hn::StoreU(hn::TableLookupBytes(unit, order), bytes, codes + at);
    }
    const auto sum = static_cast<int32_t>(
        static_cast<int64_t>(hn::GetLane(hn::SumOfLanes(totals, biased))) - 128 * (end - begin));
    block->sum = static_cast<float>(sum);
    block->start = -middle * sum;
  }
}

constexpr CompactKernels compact_kernels{multiply_compact_by_floats, rounding_levels_of,
                                         round_to_levels, round_symmetric_blocks,
                                         finish_rounded_row};

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const CompactKernels& kernels_for<CompactKernels, this_isa>() {
  return FALCONET_SIMD_ISA::compact_kernels;
}

}  // namespace falconet::cpu
