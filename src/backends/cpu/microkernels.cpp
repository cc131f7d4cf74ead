#include "backends/cpu/product_kernels.hpp"

namespace falconet::cpu {

Microkernel microkernel_for(Arithmetic arithmetic, Target target) {
  const auto& plain = kernels<Microkernels>(target.isa);
  if (arithmetic == Arithmetic::floats) return plain.floats;
  if (arithmetic == Arithmetic::shorts) return plain.shorts;
  if (arithmetic == Arithmetic::wide) return plain.wide;
#if defined(__x86_64__)
  return target.isa == Isa::avx512 ? kernels_for<VnniMicrokernels, Isa::avx512>().bytes
                                   : kernels_for<VnniMicrokernels, Isa::avx2>().bytes;
#else
  const auto& extended = kernels<ArmMicrokernels>(target.isa);
  if (arithmetic == Arithmetic::halves) return extended.halves;
  return target.matrix_products ? extended.i8mm : extended.sdot;
#endif
}

}  // namespace falconet::cpu
