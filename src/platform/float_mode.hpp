#pragma once

// Control of the processor's floating-point mode: MXCSR on x86, and FPCR or FPSCR on Arm.

#include <cfenv>
#include <cstdint>

namespace falconet {

/// What the processor does with denormal floats. Computing with them is up to a hundred times
/// slower on some processors, and fading audio is full of them.
enum class Denormals : std::uint8_t { flush, keep };

/// While a FloatMode exists, its thread rounds to nearest, traps nothing and treats denormals as
/// asked. The thread's own floating-point mode is restored by the destructor. Standard C++ can't
/// flush denormals, so processors other than x86-64 and Arm always keep them.
class FloatMode {
 public:
  explicit FloatMode(Denormals denormals);
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode();

 private:
#if defined(__x86_64__) || defined(__ARM_FP)
  std::uint64_t before_;
#else
  std::fenv_t before_;
#endif
};

}  // namespace falconet
