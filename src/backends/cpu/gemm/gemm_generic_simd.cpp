// The GEMM microkernels for a processor that has none of its own. Highway's vectors are then
// arrays, and each lane takes a scalar register.

#include "backends/cpu/gemm/broadcast_loop_simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

/// Each lane gains the dot product of two int16 from A and two from B.
struct GenericPairDot {
  using Lane = int32_t;
  static HWY_INLINE Ints multiply_add(Ints sum, Ints a, Ints b) {
    return sum + signed_field<16, 0>(a) * signed_field<16, 0>(b) +
           signed_field<16, 1>(a) * signed_field<16, 1>(b);
  }
};

/// Its tiles have 16 sums, which leaves room for the operands in 32 registers.
template <class Instruction>
struct GenericLoop : BroadcastLoop<Instruction> {
  static constexpr int full_rows(int vectors) { return 4 / vectors; }
};

constexpr BaselineGemmKernels baseline_gemm_kernels{
    microkernel_code<GenericLoop<F32MultiplyAdd>>, microkernel_code<GenericLoop<GenericPairDot>>,
    acc64_microkernel_code<GenericLoop<GenericPairDot>>};

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const BaselineGemmKernels& kernels_for<BaselineGemmKernels, this_isa>() {
  return FALCONET_SIMD_ISA::baseline_gemm_kernels;
}

}  // namespace falconet::cpu
