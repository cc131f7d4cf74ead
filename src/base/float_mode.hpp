#pragma once

#include <cstdint>

namespace falconet {

/// What the processor does with denormal floats. Computing with them is up to a hundred times
/// slower on some, and fading audio is full of them.
enum class Denormals : std::uint8_t { flush, keep };

/// While it lasts, its thread rounds to nearest, traps nothing and treats denormals as asked. The
/// thread's own floating-point mode is restored at the end.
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
