#include "platform/float_mode.hpp"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace falconet {

#if defined(__x86_64__) || defined(__ARM_FP)

namespace {

#if defined(__x86_64__)
// Values of MXCSR. Both mask all exceptions and round ties to even. The second sets FTZ and DAZ.
constexpr std::uint64_t keeping_mode = 0x1F80;
constexpr std::uint64_t flushing_mode = 0x9FC0;
std::uint64_t read_mode() { return _mm_getcsr(); }
void write_mode(std::uint64_t mode) { _mm_setcsr(mode); }
#else
// Values of FPCR, or of FPSCR on 32-bit Arm. The second sets FZ.
constexpr std::uint64_t keeping_mode = 0;
constexpr std::uint64_t flushing_mode = std::uint64_t{1} << 24;
#if defined(__aarch64__)
std::uint64_t read_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void write_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
std::uint64_t read_mode() {
  std::uint32_t mode = 0;
  asm volatile("vmrs %0, fpscr" : "=r"(mode));
  return mode;
}
void write_mode(std::uint32_t mode) { asm volatile("vmsr fpscr, %0" : : "r"(mode)); }
#endif
#endif

}  // namespace

FloatMode::FloatMode(Denormals denormals) : before_(read_mode()) {
  write_mode(denormals == Denormals::flush ? flushing_mode : keeping_mode);
}

FloatMode::~FloatMode() { write_mode(before_); }

#else

FloatMode::FloatMode(Denormals /*denormals*/) : before_() {
  std::fegetenv(&before_);
  std::fesetenv(FE_DFL_ENV);
}

FloatMode::~FloatMode() { std::fesetenv(&before_); }

#endif

}  // namespace falconet
