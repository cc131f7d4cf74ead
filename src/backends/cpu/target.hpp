#pragma once

// Instruction sets, and how SIMD code is reached from code that is compiled once.
//
// Each family of kernels declares a struct of function pointers in a `*_kernels.hpp` header. The
// family's `*_simd.cpp` file is compiled once for each instruction set, and defines `kernels_for`
// for that set. A lowering calls `kernels<Family>(isa)` to get the struct.

#include <cstdint>
#include <string_view>
#include <vector>

namespace falconet::cpu {

/// `portable` is 128-bit vectors: SSE4.2 on x86-64, NEON on Arm, and plain C++ elsewhere.
enum class Isa : std::uint8_t { portable, avx2, avx512 };

/// The widest instruction set of this architecture, and the only one that can have bfloat16.
#if defined(__x86_64__)
constexpr Isa widest_isa = Isa::avx512;
#else
constexpr Isa widest_isa = Isa::portable;
#endif

/// A vector width, and the optional CPU features that kernels may use with it.
struct Target {
  Isa isa = Isa::portable;
  /// Whether the CPU has int8 dot-product instructions (VNNI or SDOT) at this width.
  bool dot_products = false;
  /// Whether it has Arm's int8 matrix multiply instructions.
  bool i8mm = false;
  /// Whether it has Arm's fp16 arithmetic.
  bool fp16 = false;
  /// Whether it has bfloat16 dot products at this width: AVX512-BF16 or BFMMLA.
  bool bf16 = false;

  /// The number of float32 elements in a vector.
  int lanes() const { return 4 << static_cast<int>(isa); }
  std::string_view name() const;
};

/// The targets that this CPU can run, from the plainest to the fastest.
std::vector<Target> supported_targets();

/// The fastest supported target that the environment variable FALCONET_ISA allows. Throws Error if
/// the variable names no instruction set, or if this CPU supports no target.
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
