// The GEMM microkernels that every x86 CPU has, and the one for AVX512-BF16.

#include "backends/cpu/gemm/broadcast_loop_simd.hpp"
#include "backends/cpu/simd/pair_products.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

/// Assembly forces the add to be in place. Given the choice, g++ adds into the other register and
/// copies the sum back.
HWY_INLINE Ints add_in_place(Ints sum, Ints products) {
  if constexpr (this_isa == Isa::portable) {
    asm("paddd %1, %0" : "+x"(sum.raw) : "x"(products.raw));
  } else {
    asm("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(products.raw));
  }
  return sum;
}

/// `pmaddwd`: each lane gains the dot product of two int16 from A and two from B.
struct I16PairDot {
  using Lane = int32_t;
  static HWY_INLINE Ints multiply_add(Ints sum, Ints a, Ints b) {
    Ints other = hn::Zero(di);
    const Ints some = hn::ReorderWidenMulAccumulate(di, hn::BitCast(d16, a), hn::BitCast(d16, b),
                                                    hn::Zero(di), other);
    return add_in_place(sum, hn::RearrangeToOddPlusEven(some, other));
  }
};

/// Each lane gains the dot product of four uint8 from A and four int8 from B. No weight is beyond
/// 64, so the sum of a pair of products fits int16.
struct SmallWeightDot {
  using Lane = int32_t;
  static HWY_INLINE Ints multiply_add(Ints sum, Ints a, Ints b) {
    return add_in_place(sum, pair_sums(pair_products(a, b), 1));
  }
};

/// With 16 registers, the vector of ones for `pair_sums` leaves room for only four rows.
struct SmallWeightLoop : BroadcastLoop<SmallWeightDot> {
  static constexpr int full_rows(int vectors) {
    return this_isa != Isa::avx512 && vectors == panel_vectors ? 4
                                                               : BroadcastLoop::full_rows(vectors);
  }
};

#if HWY_TARGET == HWY_AVX3
/// `vdpbf16ps`: each lane gains the dot product of two bfloat16 from A and two from B.
struct Bf16PairDot {
  using Lane = float;
  static HWY_INLINE Floats multiply_add(Floats sum, Floats a, Floats b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};

struct Bf16Loop : BroadcastLoop<Bf16PairDot> {
  template <int rows, int vectors>
  static HWY_INLINE void accumulate(Floats (&sums)[rows][vectors], const std::byte* (&a)[rows],
                                    const GemmArgs& args, const std::byte* prefetch) {
    BroadcastLoop::accumulate(sums, a, args, prefetch);
    // Otherwise g++ keeps a second copy of each sum for the code after the loop, and spills.
    unroll<rows, vectors>([&](int i, int j) FALCONET_INLINE { keep_in_register(sums[i][j]); });
  }
};

void narrow_to_bfloat16(const float* from, std::byte* to, int64_t count) {
  for (int64_t i = 0; i < count; i += int64_t{2} * lanes) {
    const Floats low = load(df, from + i, count - i);
    const Floats high = i + lanes < count ? load(df, from + i + lanes, count - i - lanes) : low;
    Int16s bits;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(bits.raw) : "v"(low.raw), "v"(high.raw));
    store(bits, d16, reinterpret_cast<int16_t*>(to) + i, count - i);
  }
}

constexpr Bf16GemmKernels bf16_gemm_kernels{
    narrowing_microkernel_code<Bf16Loop, narrow_to_bfloat16>};
#endif

constexpr BaselineGemmKernels baseline_gemm_kernels{
    microkernel_code<BroadcastLoop<F32MultiplyAdd>>, microkernel_code<BroadcastLoop<I16PairDot>>,
    acc64_microkernel_code<BroadcastLoop<I16PairDot>>};
constexpr X86GemmKernels x86_gemm_kernels{microkernel_code<BroadcastLoop<I16PairDot, true>>,
                                          microkernel_code<SmallWeightLoop>};

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const BaselineGemmKernels& kernels_for<BaselineGemmKernels, this_isa>() {
  return FALCONET_SIMD_ISA::baseline_gemm_kernels;
}

template <>
const X86GemmKernels& kernels_for<X86GemmKernels, this_isa>() {
  return FALCONET_SIMD_ISA::x86_gemm_kernels;
}

#if HWY_TARGET == HWY_AVX3
template <>
const Bf16GemmKernels& kernels_for<Bf16GemmKernels, this_isa>() {
  return FALCONET_SIMD_ISA::bf16_gemm_kernels;
}
#endif

}  // namespace falconet::cpu
