#include "platform/cpu.hpp"
#include "platform/internal/arm_features.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace falconet::platform {

#if defined(__x86_64__)

namespace {

/// The results of the instruction CPUID, which are zeros for a leaf that the processor lacks.
struct CpuidLeaf {
  CpuidLeaf(unsigned leaf, unsigned subleaf) {
    __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx);
  }

  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
};

constexpr bool has_bit(unsigned bits, int index) { return (bits >> index & 1) != 0; }

/// The low half of XCR0, which says which registers the operating system saves.
unsigned saved_registers(const CpuidLeaf& basic) {
  constexpr int osxsave = 27;
  if (!has_bit(basic.ecx, osxsave)) return 0;
  unsigned low = 0;
  asm volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
  return low;
}

CpuFeatures x86_features() {
  const CpuidLeaf basic(1, 0);
  const CpuidLeaf extended(7, 0);
  const unsigned newest = extended.eax >= 1 ? CpuidLeaf(7, 1).eax : 0;
  const unsigned saved = saved_registers(basic);
  constexpr unsigned ymm_state = 0x06;
  constexpr unsigned zmm_state = 0xE6;
  const bool avx = (saved & ymm_state) == ymm_state && has_bit(basic.ecx, 28);
  const bool avx512 = avx && (saved & zmm_state) == zmm_state && has_bit(extended.ebx, 16);
  return {.sse4_2 = has_bit(basic.ecx, 20),
          .avx2 = avx && has_bit(extended.ebx, 5),
          .fma = avx && has_bit(basic.ecx, 12),
          .bmi2 = has_bit(extended.ebx, 8),
          .f16c = avx && has_bit(basic.ecx, 29),
          .avx_vnni = avx && has_bit(newest, 4),
          .avx512_bw = avx512 && has_bit(extended.ebx, 30),
          .avx512_dq = avx512 && has_bit(extended.ebx, 17),
          .avx512_vl = avx512 && has_bit(extended.ebx, 31),
          .avx512_vnni = avx512 && has_bit(extended.ecx, 11),
          .avx512_bf16 = avx512 && has_bit(newest, 5)};
}

}  // namespace

CpuFeatures cpu_features() {
  // In a virtual machine, each CPUID traps to the hypervisor.
  static const CpuFeatures features = x86_features();
  return features;
}

#else

CpuFeatures cpu_features() { return arm_features(); }

#endif

}  // namespace falconet::platform
