#pragma once

// Facts about the processor: its instruction sets, its cache, and the cores that may be used.

#include <cstdint>
#include <vector>

namespace falconet::platform {

/// The extensions that both the processor and the operating system support. Those of another
/// architecture are false.
struct CpuFeatures {
  // x86-64
  bool sse4_2 = false;
  bool avx2 = false;
  bool fma = false;
  bool bmi2 = false;
  bool f16c = false;
  bool avx_vnni = false;
  bool avx512_bw = false;
  bool avx512_dq = false;
  bool avx512_vl = false;
  bool avx512_vnni = false;
  bool avx512_bf16 = false;
  // Arm. Every 64-bit processor has the first two. On a 32-bit one, `neon_fma` is VFPv4.
  bool neon = false;
  bool neon_fma = false;
  // 64-bit Arm
  bool neon_fp16 = false;
  bool neon_dotprod = false;
  bool neon_i8mm = false;
  bool neon_bf16 = false;
};

CpuFeatures cpu_features();

/// The size of one core's second-level cache, or 0 if it is unknown, as on most Arm boards.
std::int64_t l2_cache_bytes();

struct Core {
  /// The operating system's number for it.
  int number = 0;
  /// Only the ratio between two cores' speeds has a meaning. 0 if it is unknown.
  std::int64_t speed = 0;
};

/// The cores that the calling thread may run on. There is at least one.
std::vector<Core> allowed_cores();

/// How many cores the process's container lets it keep busy, or INT_MAX if there is no such quota.
int core_quota();

/// Tells the processor that the thread is in a spin-wait loop.
inline void spin_pause() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__) || (defined(__arm__) && __ARM_ARCH >= 7)
  asm volatile("yield");
#endif
}

/// Whether a core of `speed` is of a slower kind than one of `other`. The margin of 15% is more
/// than the favoured cores of an otherwise uniform chip gain over the rest.
constexpr bool is_slower(std::int64_t speed, std::int64_t other) {
  return speed > 0 && speed * 20 < other * 17;
}

}  // namespace falconet::platform
