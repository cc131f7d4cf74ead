// Rotary position embedding. Its products and sums are rounded separately, as a Map's are.

#include "backends/cpu/attention/rotate_kernels.hpp"
#include "backends/cpu/simd/float16.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

template <class T>
HWY_INLINE void store_rotated(Floats x, T* to, int64_t count) {
  if constexpr (std::is_same_v<T, float>) {
    store(x, df, to, count);
  } else {
    store(to_fp16(x), dh, to, count);
  }
}

template <class T>
void rotate_heads(const RotatedHeads& given, const float* x, const float* cosines,
                  const float* sines, std::byte* result) {
  const auto [heads, pairs, angle_stride, second_half] = given;
  auto* y = reinterpret_cast<T*>(result);
  for (int64_t head = 0; head < heads; ++head) {
    for (int64_t i = 0; i < pairs; i += lanes) {
      const int64_t left = pairs - i;
      const Floats a = load(df, x + i, left);
      const Floats b = load(df, x + pairs + i, left);
      store_rotated(a * load(df, cosines + i, left) - b * load(df, sines + i, left), y + i, left);
      store_rotated(b * load(df, cosines + second_half + i, left) +
                        a * load(df, sines + second_half + i, left),
                    y + pairs + i, left);
    }
    x += 2 * pairs;
    y += 2 * pairs;
    cosines += angle_stride;
    sines += angle_stride;
  }
}

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const RotateKernels& kernels_for<RotateKernels, this_isa>() {
  namespace here = FALCONET_SIMD_ISA;
  static constexpr RotateKernels table{
      here::rotate_heads<float>,
      here::has_fp16_conversion ? here::rotate_heads<here::Fp16Bits> : nullptr};
  return table;
}

}  // namespace falconet::cpu
