// The int8 GEMM microkernel for AVX-VNNI and AVX-512 VNNI.

#include "backends/cpu/gemm/broadcast_loop_simd.hpp"
#include "backends/cpu/simd/vnni.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

struct VnniDot {
  using Lane = int32_t;
  static HWY_INLINE Ints multiply_add(Ints sum, Ints a, Ints b) {
    return add_dot_products(sum, a, b);
  }
};

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const VnniGemmKernels& kernels_for<VnniGemmKernels, this_isa>() {
  namespace here = FALCONET_SIMD_ISA;
  static constexpr VnniGemmKernels table{
      here::microkernel_code<here::BroadcastLoop<here::VnniDot>>};
  return table;
}

}  // namespace falconet::cpu
