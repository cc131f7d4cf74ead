// The GEMM microkernels that every x86 CPU has.

#include "backends/cpu/gemm/broadcast_loop_simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

struct F32MultiplyAdd {
  using Lane = float;
  static HWY_INLINE Floats multiply_add(Floats sum, Floats a, Floats b) {
    return hn::MulAdd(a, b, sum);
  }
};

/// `pmaddwd`: each lane gains the dot product of two int16 from A and two from B.
struct I16PairDot {
  using Lane = int32_t;
  static HWY_INLINE Ints multiply_add(Ints sum, Ints a, Ints b) {
    Ints other = hn::Zero(di);
    const Ints some = hn::ReorderWidenMulAccumulate(di, hn::BitCast(d16, a), hn::BitCast(d16, b),
                                                    hn::Zero(di), other);
    const Ints products = hn::RearrangeToOddPlusEven(some, other);
    // Assembly forces the add to be in place. Given the choice, g++ adds into the other register
    // and copies the sum back.
    if constexpr (this_isa == Isa::portable) {
      asm("paddd %1, %0" : "+x"(sum.raw) : "x"(products.raw));
    } else {
      asm("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(products.raw));
    }
    return sum;
  }
};

constexpr BaselineGemmKernels baseline_gemm_kernels{
    microkernel_code<BroadcastLoop<F32MultiplyAdd>>, microkernel_code<BroadcastLoop<I16PairDot>>,
    acc64_microkernel_code<BroadcastLoop<I16PairDot>>};
constexpr X86GemmKernels x86_gemm_kernels{microkernel_code<BroadcastLoop<I16PairDot, true>>};

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const BaselineGemmKernels& kernels_for<BaselineGemmKernels, this_isa>() {
  return FALCONET_SIMD_ISA::baseline_gemm_kernels;
}

template <>
const X86GemmKernels& kernels_for<X86GemmKernels, this_isa>() {
  return FALCONET_SIMD_ISA::x86_gemm_kernels;
}

}  // namespace falconet::cpu
