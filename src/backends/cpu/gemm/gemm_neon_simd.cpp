// The GEMM microkernels for AArch64. Their inner loops load 16 bytes from each row of A, and
// multiply vectors of B by one lane of those at a time.
//
// Each load and multiply is a line of volatile assembly. The compiler still assigns the registers,
// but it keeps this order, which in-order cores depend on and in which nothing spills.

#include "backends/cpu/gemm/tile_simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

using NeonRegister = uint8x16_t;

/// Loads `bytes` bytes into the start of a register, and zeros the rest.
template <int bytes>
HWY_INLINE NeonRegister load_raw(const std::byte* from) {
  using Memory [[gnu::vector_size(bytes), gnu::may_alias, gnu::aligned(1)]] = uint8_t;
  const Memory& memory = *reinterpret_cast<const Memory*>(from);
  NeonRegister v;
  if constexpr (bytes == 2) asm volatile("ldr %h0, %1" : "=w"(v) : "m"(memory));
  if constexpr (bytes == 4) asm volatile("ldr %s0, %1" : "=w"(v) : "m"(memory));
  if constexpr (bytes == 8) asm volatile("ldr %d0, %1" : "=w"(v) : "m"(memory));
  if constexpr (bytes == 16) asm volatile("ldr %q0, %1" : "=w"(v) : "m"(memory));
  return v;
}

// The instructions that LaneLoop can use. `apply` adds one `lane` of `a` times the vector `b` to a
// sum. An instruction that widens fills `sums_in_vector` sums from one `b`, and `part` says which.
// Only the first 16 registers (the constraint "x") can supply a 16-bit lane.

struct Fmla {
  using Lane = float;
  static constexpr int k_step_bytes = 4, sums_in_vector = 1;
  template <int lane, int part, class Sum>
  static HWY_INLINE Sum apply(Sum sum, NeonRegister a, NeonRegister b) {
    asm volatile("fmla %0.4s, %1.4s, %2.s[%c3]" : "+w"(sum) : "w"(b), "w"(a), "i"(lane));
    return sum;
  }
};

struct Fp16Fmla {
  using Lane = Fp16Bits;
  static constexpr int k_step_bytes = 2, sums_in_vector = 1;
  template <int lane, int part, class Sum>
  static HWY_INLINE Sum apply(Sum sum, NeonRegister a, NeonRegister b) {
    asm volatile(FALCONET_ARM_EXTENDED "fmla %0.8h, %1.8h, %2.h[%c3]"
                 : "+w"(sum)
                 : "w"(b), "x"(a), "i"(lane));
    return sum;
  }
};

struct Smlal {
  using Lane = int32_t;
  static constexpr int k_step_bytes = 2, sums_in_vector = 2;
  template <int lane, int part, class Sum>
  static HWY_INLINE Sum apply(Sum sum, NeonRegister a, NeonRegister b) {
    if constexpr (part == 0)
      asm volatile("smlal %0.4s, %1.4h, %2.h[%c3]" : "+w"(sum) : "w"(b), "x"(a), "i"(lane));
    if constexpr (part == 1)
      asm volatile("smlal2 %0.4s, %1.8h, %2.h[%c3]" : "+w"(sum) : "w"(b), "x"(a), "i"(lane));
    return sum;
  }
};

struct Sdot {
  using Lane = int32_t;
  static constexpr int k_step_bytes = 4, sums_in_vector = 1;
  template <int lane, int part, class Sum>
  static HWY_INLINE Sum apply(Sum sum, NeonRegister a, NeonRegister b) {
    asm volatile(FALCONET_ARM_EXTENDED "sdot %0.4s, %1.16b, %2.4b[%c3]"
                 : "+w"(sum)
                 : "w"(b), "w"(a), "i"(lane));
    return sum;
  }
};

/// Reads a panel in which each k-step is `vectors` vectors.
template <int vectors>
class PanelReader {
 public:
  HWY_INLINE explicit PanelReader(const std::byte* panel) {
    // Loads with an index, unlike those with a constant offset, issue beside a multiply on a
    // Cortex-A55. The empty assembly stops the compiler from turning one kind into the other.
    unroll<vectors>([&](auto j) FALCONET_INLINE {
      const std::byte* start = panel + 16 * j;
      asm("" : "+r"(start));
      starts_[j] = start;
    });
  }

  HWY_INLINE NeonRegister first() { return next<0>(); }

  /// Calls `use(n, vector)` for each vector of some k-steps. The caller has loaded the first vector
  /// as `ahead`. Each later one is loaded a turn before it is used.
  template <int k_steps, class Use>
  HWY_INLINE void stream(NeonRegister ahead, const Use& use) {
    unroll<k_steps * vectors>([&](auto n) FALCONET_INLINE {
      const NeonRegister vector = ahead;
      if constexpr (n + 1 < k_steps * vectors) ahead = next<(n + 1) % vectors>();
      use(n, vector);
    });
  }

 private:
  template <int j>
  HWY_INLINE NeonRegister next() {
    const NeonRegister vector = load_raw<16>(starts_[j] + index_);
    if constexpr (j + 1 == vectors) {
      int64_t index = index_ + int64_t{16} * vectors;
      asm volatile("" : "+r"(index));
      index_ = index;
    }
    return vector;
  }

  const std::byte* starts_[vectors];
  int64_t index_ = 0;
};

/// Calls `take(bytes, offset)` for each 16 bytes of each segment of A, and then for each k-step
/// that is left of that segment.
template <int k_step_bytes, class Take>
HWY_INLINE void walk_segments(const GemmArgs& args, const Take& take) {
  for (int64_t k = 0; k < args.k_steps; k += args.k_steps_per_segment) {
    int64_t at = args.k_offsets[k];
    const int64_t end = at + std::min(args.k_steps_per_segment, args.k_steps - k) * k_step_bytes;
    for (const int64_t whole = end - (end - at) % 16; at != whole; at += 16)
      take(std::integral_constant<int, 16>(), at);
    for (; at < end; at += k_step_bytes) take(std::integral_constant<int, k_step_bytes>(), at);
  }
}

/// The inner loop for an instruction that multiplies by lane.
template <class Instruction>
struct LaneLoop {
  using Lane = typename Instruction::Lane;
  static constexpr int k_step_bytes = Instruction::k_step_bytes;
  static constexpr int column_multiple = 16 / k_step_bytes;
  static constexpr int panel_vectors = 4;
  static constexpr int full_rows(int vectors) { return vectors > 2 ? 6 : 8; }

  template <class Vec, int rows, int vectors>
  static HWY_INLINE void accumulate(Vec (&sums)[rows][vectors], const std::byte* (&a)[rows],
                                    const GemmArgs& args, const std::byte* /*prefetch*/) {
    constexpr int loads = (vectors + Instruction::sums_in_vector - 1) / Instruction::sums_in_vector;
    PanelReader<loads> b(args.panel);
    walk_segments<k_step_bytes>(args, [&](auto bytes, int64_t at) FALCONET_INLINE {
      const NeonRegister first = b.first();
      NeonRegister lanes_of[rows];
      // The later rows are loaded beside the first multiplies.
      constexpr int lead = std::min(rows, 4);
      unroll<lead>([&](int i) FALCONET_INLINE { lanes_of[i] = load_raw<bytes>(a[i] + at); });
      b.template stream<bytes / k_step_bytes>(first, [&](auto n,
                                                         NeonRegister columns) FALCONET_INLINE {
        constexpr int lane = n / loads;
        constexpr int j = n % loads;
        unroll<rows>([&](auto i) FALCONET_INLINE {
          unroll<std::min(Instruction::sums_in_vector, vectors - j * Instruction::sums_in_vector)>(
              [&](auto part) FALCONET_INLINE {
                Vec& sum = sums[i][j * Instruction::sums_in_vector + part];
                sum = Vec(Instruction::template apply<lane, part>(sum.raw, lanes_of[i], columns));
              });
          if constexpr (lane + j == 0 && i + lead < rows)
            lanes_of[i + lead] = load_raw<bytes>(a[i + lead] + at);
        });
      });
    });
  }
};

struct Smmla {
  using Lane = int32_t;
  static HWY_INLINE void apply(int64x2_t& block, int64x2_t rows, NeonRegister columns) {
    asm volatile(FALCONET_ARM_EXTENDED "smmla %0.4s, %1.16b, %2.16b"
                 : "+w"(block)
                 : "w"(rows), "w"(columns));
  }
};

struct Bfmmla {
  using Lane = float;
  static HWY_INLINE void apply(int64x2_t& block, int64x2_t rows, NeonRegister columns) {
    asm volatile(FALCONET_ARM_EXTENDED "bfmmla %0.4s, %1.8h, %2.8h"
                 : "+w"(block)
                 : "w"(rows), "w"(columns));
  }
};

/// The inner loop for an instruction that multiplies two rows of eight bytes by two columns of
/// eight, into a 2 x 2 block of sums.
template <class Instruction>
struct MatrixLoop {
  using Lane = typename Instruction::Lane;
  static constexpr int k_step_bytes = 8;
  static constexpr int column_multiple = 4;
  static constexpr int panel_vectors = 4;
  static constexpr int full_rows(int vectors) { return vectors > 3 ? 4 : vectors > 2 ? 6 : 8; }

  template <class Vec, int rows, int vectors>
  static HWY_INLINE void accumulate(Vec (&sums)[rows][vectors], const std::byte* (&a)[rows],
                                    const GemmArgs& args, const std::byte* /*prefetch*/) {
    constexpr int pairs = (rows + 1) / 2;
    constexpr int loads = 2 * vectors;
    int64x2_t blocks[pairs][loads];
    unroll<pairs, vectors>([&](int i, int j) FALCONET_INLINE {
      const int64x2_t bias = hn::BitCast(hn::Full128<int64_t>(), sums[0][j]).raw;
      blocks[i][2 * j] = vzip1q_s64(bias, bias);
      blocks[i][2 * j + 1] = vzip2q_s64(bias, bias);
    });
    PanelReader<loads> b(args.panel);
    walk_segments<k_step_bytes>(args, [&](auto bytes, int64_t at) FALCONET_INLINE {
      const NeonRegister first = b.first();
      int64x2_t k_steps[pairs][2];
      unroll<pairs>([&](int i) FALCONET_INLINE {
        const int64x2_t upper = vreinterpretq_s64_u8(load_raw<bytes>(a[2 * i] + at));
        const int64x2_t lower =
            vreinterpretq_s64_u8(load_raw<bytes>(a[std::min(2 * i + 1, rows - 1)] + at));
        k_steps[i][0] = vzip1q_s64(upper, lower);
        k_steps[i][1] = vzip2q_s64(upper, lower);
      });
      b.template stream<bytes / k_step_bytes>(
          first, [&](int n, NeonRegister columns) FALCONET_INLINE {
            unroll<pairs>([&](int i) FALCONET_INLINE {
              Instruction::apply(blocks[i][n % loads], k_steps[i][n / loads], columns);
            });
          });
    });
    unroll<rows, vectors>([&](int i, int j) FALCONET_INLINE {
      const int64x2_t left = blocks[i / 2][2 * j];
      const int64x2_t right = blocks[i / 2][2 * j + 1];
      const hn::Vec128<int64_t> row(i % 2 == 0 ? vzip1q_s64(left, right) : vzip2q_s64(left, right));
      sums[i][j] = hn::BitCast(hn::Full128<Lane>(), row);
    });
  }
};

void narrow_to_bfloat16(const float* from, std::byte* to, int64_t count) {
  const hn::Rebind<uint16_t, decltype(df)> halves;
  for (int64_t i = 0; i < count; i += lanes) {
    hn::Vec<decltype(halves)> bits;
    asm(FALCONET_ARM_EXTENDED "bfcvtn %0.4h, %1.4s"
        : "=w"(bits.raw)
        : "w"(load(df, from + i, count - i).raw));
    store(bits, halves, reinterpret_cast<uint16_t*>(to) + i, count - i);
  }
}

constexpr BaselineGemmKernels baseline_gemm_kernels{microkernel_code<LaneLoop<Fmla>>,
                                                    microkernel_code<LaneLoop<Smlal>>,
                                                    acc64_microkernel_code<LaneLoop<Smlal>>};
constexpr ArmGemmKernels arm_gemm_kernels{microkernel_code<LaneLoop<Fp16Fmla>>,
                                          microkernel_code<LaneLoop<Sdot>>,
                                          microkernel_code<MatrixLoop<Smmla>>};
constexpr Bf16GemmKernels bf16_gemm_kernels{
    narrowing_microkernel_code<MatrixLoop<Bfmmla>, narrow_to_bfloat16>};

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const BaselineGemmKernels& kernels_for<BaselineGemmKernels, this_isa>() {
  return FALCONET_SIMD_ISA::baseline_gemm_kernels;
}

template <>
const Bf16GemmKernels& kernels_for<Bf16GemmKernels, this_isa>() {
  return FALCONET_SIMD_ISA::bf16_gemm_kernels;
}

template <>
const ArmGemmKernels& kernels_for<ArmGemmKernels, this_isa>() {
  return FALCONET_SIMD_ISA::arm_gemm_kernels;
}

}  // namespace falconet::cpu
