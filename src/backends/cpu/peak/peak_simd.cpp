// A loop that reaches the CPU's peak rate of float32 multiply-adds.

#include "backends/cpu/peak/peak_kernels.hpp"
#include "backends/cpu/simd/unroll.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

double multiply_add_loop(int repeats) {
  // As many independent sums as the registers hold, so that no multiply-add waits for another.
  constexpr int count = has_32_registers ? 24 : 12;
  // Unknown to the compiler, so that it can neither work the loop out nor drop it.
  volatile float number = 0.5F;
  const Floats factor = hn::Set(df, number);
  Floats sums[count];
  unroll<count>([&](auto i) FALCONET_INLINE { sums[i] = hn::Set(df, number); });
  for (int repeat = 0; repeat < repeats; ++repeat) {
    unroll<count>([&](auto i) FALCONET_INLINE {
      // Without FMA, the multiply and the add are separate, and the compiler would hoist a multiply
      // whose operands never change. AArch64's FMLA adds in place, so there the sum is the addend.
      sums[i] = HWY_ARCH_ARM_A64 ? hn::MulAdd(factor, factor, sums[i])
                                 : hn::MulAdd(sums[i], factor, factor);
    });
  }
  unroll<count>([&](auto i) FALCONET_INLINE { number = hn::GetLane(hn::SumOfLanes(df, sums[i])); });
  return 2.0 * repeats * count * lanes;
}

constexpr PeakKernels peak_kernels{multiply_add_loop};

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const PeakKernels& kernels_for<PeakKernels, this_isa>() {
  return FALCONET_SIMD_ISA::peak_kernels;
}

}  // namespace falconet::cpu
