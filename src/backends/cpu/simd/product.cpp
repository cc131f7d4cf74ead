#include "backends/cpu/simd/product.hpp"

#include <cmath>

#include "base/dtype.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

struct FloatDot {
  using Lane = float;
  static HWY_INLINE Floats add_product(Floats sum, Floats a, Floats b) {
    return hn::MulAdd(a, b, sum);
  }
};

struct PairDot {
  using Lane = int32_t;
  static HWY_INLINE Ints add_product(Ints sum, Ints a, Ints b) {
    Ints other = hn::Zero(di);
    const Ints some = hn::ReorderWidenMulAccumulate(di, hn::BitCast(d16, a), hn::BitCast(d16, b),
                                                    hn::Zero(di), other);
    sum = hn::Add(sum, hn::RearrangeToOddPlusEven(some, other));
    keep_in_register(sum);
    return sum;
  }
};

/// Sums a stretch of steps at a time in int32, few enough that 16 bits times 9 can't overflow.
void multiply_wide(const Product& p) {
  constexpr int64_t stretch = 128;
  constexpr int64_t rows = 12;
  constexpr int64_t width = int64_t{panel_vectors} * lanes;
  const int64_t padded = (p.columns + lanes - 1) / lanes * lanes;
  HWY_ALIGN const int32_t no_bias[width] = {};
  HWY_ALIGN int32_t part[rows][width];
  int64_t sums[rows][width];
  for (int64_t first = 0; first < p.rows; first += rows) {
    Product piece{.a = p.a,
                  .row_offsets = p.row_offsets + first,
                  .rows = std::min(rows, p.rows - first),
                  .columns = p.columns,
                  .bias = no_bias,
                  .finish = {DType::int32},
                  .out = reinterpret_cast<std::byte*>(part),
                  .out_stride = sizeof part[0]};
    for (int64_t i = 0; i < piece.rows; ++i)
      std::memcpy(sums[i], p.bias, p.columns * sizeof(int64_t));
    for (int64_t step = 0; step < p.steps; step += stretch) {
      piece.step_offsets = p.step_offsets + step;
      piece.steps = std::min(stretch, p.steps - step);
      piece.panel = p.panel + step * padded * 4;
      multiply<PairDot>(piece);
      for (int64_t i = 0; i < piece.rows; ++i) {
        for (int j = 0; j < p.columns; ++j) sums[i][j] += part[i][j];
      }
    }
    for (int64_t i = 0; i < piece.rows; ++i) {
      std::byte* out = p.out + (first + i) * p.out_stride;
      for (int j = 0; j < p.columns; ++j) {
        int64_t result = sums[i][j];
        if (p.finish.dtype != DType::int32) {
          const float units = std::rint(static_cast<float>(result) * p.multipliers[j]);
          result = static_cast<int64_t>(std::clamp(units + static_cast<float>(p.finish.zero_point),
                                                   p.finish.low, p.finish.high));
        }
        if (p.finish.dtype == DType::int16) {
          reinterpret_cast<int16_t*>(out)[j] = static_cast<int16_t>(result);
        } else {
          store_integer(out, p.finish.dtype, j, result);
        }
      }
    }
  }
}

template <class T>
HWY_INLINE void widen_as(const T* from, int32_t zero_point, int16_t* to, int64_t count) {
  const hn::Rebind<T, decltype(d16)> narrow;
  const Shorts zero = hn::Set(d16, static_cast<int16_t>(zero_point));
  for (int64_t i = 0; i < count; i += 2 * lanes) {
    store(hn::Sub(hn::PromoteTo(d16, load(narrow, from + i, count - i)), zero), d16, to + i,
          count - i);
  }
}

void widen(const std::byte* from, DType dtype, int32_t zero_point, int16_t* to, int64_t count) {
  if (dtype == DType::int8)
    return widen_as(reinterpret_cast<const int8_t*>(from), zero_point, to, count);
  widen_as(reinterpret_cast<const uint8_t*>(from), zero_point, to, count);
}

void to_unsigned(const std::byte* from, std::byte* to, int64_t count) {
  const auto* in = reinterpret_cast<const int8_t*>(from);
  auto* out = reinterpret_cast<int8_t*>(to);
  for (int64_t i = 0; i < count; i += 4 * lanes) {
    store(hn::Xor(load(d8, in + i, count - i), hn::Set(d8, INT8_MIN)), d8, out + i, count - i);
  }
}

void row_terms(const Product& p, int64_t steps_in_run, int64_t length, int32_t factor,
               int32_t* terms) {
  const hn::ScalableTag<uint8_t> bytes;
  const hn::ScalableTag<uint64_t> totals;
  for (int64_t row = 0; row < p.rows; ++row) {
    auto sum = hn::Zero(totals);
    for (int64_t step = 0; step < p.steps; step += steps_in_run) {
      const auto* run =
          reinterpret_cast<const uint8_t*>(p.a + p.row_offsets[row] + p.step_offsets[step]);
      for (int64_t i = 0; i < length; i += 4 * lanes)
        sum = hn::Add(sum, hn::SumsOf8(load(bytes, run + i, length - i)));
    }
    terms[row] = static_cast<int32_t>(hn::GetLane(hn::SumOfLanes(totals, sum)) * factor);
  }
}

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const ProductKernels& kernels_for<ProductKernels, this_isa>() {
  namespace here = FALCONET_SIMD_ISA;
  static constexpr ProductKernels table{here::panel_vectors,
                                        here::multiply<here::FloatDot>,
                                        here::multiply<here::PairDot>,
                                        here::multiply_wide,
                                        here::widen,
                                        here::to_unsigned,
                                        here::row_terms};
  return table;
}

}  // namespace falconet::cpu
