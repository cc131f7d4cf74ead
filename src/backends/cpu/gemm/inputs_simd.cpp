// Converts activations into a GEMM microkernel's type for A, and sums A's rows for the zero-point
// correction.

#include "backends/cpu/gemm/microkernel.hpp"
#include "backends/cpu/simd/requantise.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

template <class T>
HWY_INLINE void widen_as(const T* from, int32_t zero_point, int16_t* to, int64_t count) {
  const hn::Rebind<T, decltype(d16)> narrow;
  const Int16s zero = hn::Set(d16, static_cast<int16_t>(zero_point));
  for (int64_t i = 0; i < count; i += 2 * lanes) {
    store(hn::Sub(hn::PromoteTo(d16, load(narrow, from + i, count - i)), zero), d16, to + i,
          count - i);
  }
}

void widen_to_int16(const std::byte* from, DType dtype, int32_t zero_point, int16_t* to,
                    int64_t count) {
  if (dtype == DType::int8)
    return widen_as(reinterpret_cast<const int8_t*>(from), zero_point, to, count);
  widen_as(reinterpret_cast<const uint8_t*>(from), zero_point, to, count);
}

void flip_signs(const std::byte* from, std::byte* to, int64_t count) {
  const auto* in = reinterpret_cast<const int8_t*>(from);
  auto* out = reinterpret_cast<int8_t*>(to);
  for (int64_t i = 0; i < count; i += 4 * lanes) {
    store(hn::Xor(load(d8, in + i, count - i), hn::Set(d8, INT8_MIN)), d8, out + i, count - i);
  }
}

void scale_each_channel(const float* from, const float* factors, float* to, int64_t pixels,
                        int64_t channels) {
  for (; pixels > 0; --pixels, from += channels, to += channels) {
    int64_t c = 0;
    for (; c + lanes <= channels; c += lanes)
      hn::StoreU(hn::LoadU(df, from + c) * hn::LoadU(df, factors + c), df, to + c);
    if (const int64_t left = channels - c; left > 0)
      store_some(load_some(df, from + c, left) * load_some(df, factors + c, left), df, to + c,
                 left);
  }
}

void sum_rows_of_a(const GemmArgs& args, int64_t length, int32_t factor, int32_t* terms) {
  const hn::ScalableTag<uint8_t> bytes;
  const hn::ScalableTag<uint64_t> totals;
  for (int64_t row = 0; row < args.rows; ++row) {
    auto sum = hn::Zero(totals);
    for (int64_t k = 0; k < args.k_steps; k += args.k_steps_per_segment) {
      const auto* segment =
          reinterpret_cast<const uint8_t*>(args.a + args.row_offsets[row] + args.k_offsets[k]);
      for (int64_t i = 0; i < length; i += 4 * lanes) {
        // Signed bytes are summed with 128 added, which is then taken off.
        constexpr uint8_t offset = dot_product_a_type == DType::int8 ? 128 : 0;
        sum += hn::SumsOf8(load(bytes, segment + i, length - i) ^ hn::Set(bytes, offset)) -
               hn::Set(totals, uint64_t{offset} * 8);
      }
    }
    terms[row] = static_cast<int32_t>(hn::GetLane(hn::SumOfLanes(totals, sum)) * factor);
  }
}

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const GemmInputKernels& kernels_for<GemmInputKernels, this_isa>() {
  namespace here = FALCONET_SIMD_ISA;
  static constexpr GemmInputKernels table{here::widen_to_int16, here::flip_signs,
                                          here::sum_rows_of_a, here::scale_each_channel};
  return table;
}

}  // namespace falconet::cpu
