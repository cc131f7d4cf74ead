#pragma once

// Instruction sets, and how the code in simd/ is reached.
//
// A family of vector kernels is a struct of function pointers, declared in a header in this folder.
// Its file in simd/ is compiled once for each instruction set, and defines `kernels_for` that set.
// Everything else here is compiled once, and calls `kernels<Family>(isa)`.

#include <cstdint>
#include <string_view>
#include <vector>

namespace falconet::cpu {

/// `portable` is 128-bit vectors: SSE4.2 on x86, and NEON on Arm.
enum class Isa : std::uint8_t { portable, avx2, avx512 };

struct Target {
  Isa isa = Isa::portable;
  /// Whether 8-bit dot products (VNNI or SDOT) are there at this width.
  bool dot_products = false;
  /// Arm's I8MM, and its half-precision arithmetic.
  bool matrix_products = false;
  bool halves = false;

  /// float32 elements in a vector.
  int lanes() const { return 4 << static_cast<int>(isa); }
  std::string_view name() const;
};

/// What this CPU can run, from the plainest to the best.
std::vector<Target> supported_targets();

/// The best of them that the environment variable FALCONET_ISA allows. Throws Error if that names
/// no instruction set, or if there is none.
Target default_target();

template <class Family, Isa isa>
const Family& kernels_for();

template <class Family>
const Family& kernels([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  if (isa == Isa::avx512) return kernels_for<Family, Isa::avx512>();
  if (isa == Isa::avx2) return kernels_for<Family, Isa::avx2>();
#endif
  return kernels_for<Family, Isa::portable>();
}

}  // namespace falconet::cpu
