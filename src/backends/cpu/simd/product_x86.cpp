#include "backends/cpu/simd/broadcast_loop.hpp"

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
    const Ints products = hn::RearrangeToOddPlusEven(some, other);
    // In place. Given the choice, g++ adds into the other register and copies the sum back.
    if constexpr (this_isa == Isa::portable) {
      asm("paddd %1, %0" : "+x"(sum.raw) : "x"(products.raw));
    } else {
      asm("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(products.raw));
    }
    return sum;
  }
};

constexpr Microkernels table{microkernel<BroadcastLoop<FloatDot>>,
                             microkernel<BroadcastLoop<PairDot>>,
                             wide_microkernel<BroadcastLoop<PairDot>>};

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const Microkernels& kernels_for<Microkernels, this_isa>() {
  return FALCONET_SIMD_ISA::table;
}

}  // namespace falconet::cpu
