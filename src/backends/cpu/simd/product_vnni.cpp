#include "backends/cpu/simd/broadcast_loop.hpp"
#include "backends/cpu/simd/vnni.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

struct QuadDot {
  using Lane = int32_t;
  static HWY_INLINE Ints add_product(Ints sum, Ints a, Ints b) {
    return add_quad_products(sum, a, b);
  }
};

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const VnniMicrokernels& kernels_for<VnniMicrokernels, this_isa>() {
  namespace here = FALCONET_SIMD_ISA;
  static constexpr VnniMicrokernels table{here::microkernel<here::BroadcastLoop<here::QuadDot>>};
  return table;
}

}  // namespace falconet::cpu
