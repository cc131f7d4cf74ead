#pragma once

// Stands in for the library's header of this name, with SIMDe in place of the one instruction.

#include "backends/cpu/simd/vector.hpp"
#include "vnni/emulation.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

HWY_NOINLINE inline Ints add_dot_products(Ints sum, Ints a, Ints b) {
  testing::emulate_dot_products(&sum, &a, &b, sizeof sum);
  return sum;
}

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
