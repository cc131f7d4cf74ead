#pragma once

// Control of the processor's floating-point mode: MXCSR on x86, and FPCR on Arm.

#include <cstdint>

namespace falconet {

/// What the processor does with denormal floats. Computing with them is up to a hundred times
/// slower on some processors, and fading audio is full of them.
enum class Denormals : std::uint8_t { flush, keep };

/// While a FloatMode exists, its thread rounds to nearest, traps nothing and treats denormals as
/// asked. The thread's own floating-point mode is restored by the destructor.
class FloatMode {
 public:
  explicit FloatMode(Denormals denormals);
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode();

 private:
  std::uint64_t before_;
};

}  // namespace falconet
