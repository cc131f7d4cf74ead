// AArch64's inner loops of a product. They load 16 bytes of each row of A, and multiply by lane.
//
// Each load and multiply is a line of volatile assembly. The compiler still assigns the registers,
// but keeps this order, which in-order cores depend on and in which nothing spills.

#include "backends/cpu/simd/product.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

using Raw = uint8x16_t;

/// The first `bytes` bytes of a register, with zeros after them.
template <int bytes>
HWY_INLINE Raw load_raw(const std::byte* from) {
  using Memory [[gnu::vector_size(bytes), gnu::may_alias, gnu::aligned(1)]] = uint8_t;
  const Memory& memory = *reinterpret_cast<const Memory*>(from);
  Raw v;
  if constexpr (bytes == 2) asm volatile("ldr %h0, %1" : "=w"(v) : "m"(memory));
  if constexpr (bytes == 4) asm volatile("ldr %s0, %1" : "=w"(v) : "m"(memory));
  if constexpr (bytes == 8) asm volatile("ldr %d0, %1" : "=w"(v) : "m"(memory));
  if constexpr (bytes == 16) asm volatile("ldr %q0, %1" : "=w"(v) : "m"(memory));
  return v;
}

// Each adds one lane of `a` times a vector of B, or one of its `sums_in_vector` parts, to a sum.
// Only the first 16 registers ("x") can supply a 16-bit lane.

struct Fmla {
  using Lane = float;
  static constexpr int step_bytes = 4, sums_in_vector = 1;
  template <int lane, int part, class Sum>
  static HWY_INLINE Sum apply(Sum sum, Raw a, Raw b) {
    asm volatile("fmla %0.4s, %1.4s, %2.s[%c3]" : "+w"(sum) : "w"(b), "w"(a), "i"(lane));
    return sum;
  }
};

struct HalfFmla {
  using Lane = HalfBits;
  static constexpr int step_bytes = 2, sums_in_vector = 1;
  template <int lane, int part, class Sum>
  static HWY_INLINE Sum apply(Sum sum, Raw a, Raw b) {
    asm volatile(FALCONET_ARM_EXTENDED "fmla %0.8h, %1.8h, %2.h[%c3]"
                 : "+w"(sum)
                 : "w"(b), "x"(a), "i"(lane));
    return sum;
  }
};

struct Smlal {
  using Lane = int32_t;
  static constexpr int step_bytes = 2, sums_in_vector = 2;
  template <int lane, int part, class Sum>
  static HWY_INLINE Sum apply(Sum sum, Raw a, Raw b) {
    if constexpr (part == 0)
      asm volatile("smlal %0.4s, %1.4h, %2.h[%c3]" : "+w"(sum) : "w"(b), "x"(a), "i"(lane));
    if constexpr (part == 1)
      asm volatile("smlal2 %0.4s, %1.8h, %2.h[%c3]" : "+w"(sum) : "w"(b), "x"(a), "i"(lane));
    return sum;
  }
};

struct Sdot {
  using Lane = int32_t;
  static constexpr int step_bytes = 4, sums_in_vector = 1;
  template <int lane, int part, class Sum>
  static HWY_INLINE Sum apply(Sum sum, Raw a, Raw b) {
    asm volatile(FALCONET_ARM_EXTENDED "sdot %0.4s, %1.16b, %2.4b[%c3]"
                 : "+w"(sum)
                 : "w"(b), "w"(a), "i"(lane));
    return sum;
  }
};

/// Reads a panel whose steps are `vectors` vectors each.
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

  HWY_INLINE Raw first() { return next<0>(); }

  /// Calls `use(n, vector)` for each vector of some steps, of which the first is loaded already.
  /// The others are loaded a turn ahead.
  template <int steps, class Use>
  HWY_INLINE void stream(Raw ahead, const Use& use) {
    unroll<steps * vectors>([&](auto n) FALCONET_INLINE {
      const Raw vector = ahead;
      if constexpr (n + 1 < steps * vectors) ahead = next<(n + 1) % vectors>();
      use(n, vector);
    });
  }

 private:
  template <int j>
  HWY_INLINE Raw next() {
    const Raw vector = load_raw<16>(starts_[j] + index_);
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

/// Calls `take(bytes, offset)` for each 16 bytes of each run of A, and then for each step left.
template <int step_bytes, class Take>
HWY_INLINE void walk_runs(const Product& p, const Take& take) {
  for (int64_t step = 0; step < p.steps; step += p.steps_in_run) {
    int64_t at = p.step_offsets[step];
    const int64_t end = at + std::min(p.steps_in_run, p.steps - step) * step_bytes;
    for (const int64_t whole = end - (end - at) % 16; at != whole; at += 16)
      take(std::integral_constant<int, 16>(), at);
    for (; at < end; at += step_bytes) take(std::integral_constant<int, step_bytes>(), at);
  }
}

template <class Op>
struct LaneLoop {
  using Lane = typename Op::Lane;
  static constexpr int step_bytes = Op::step_bytes;
  static constexpr int column_multiple = 16 / step_bytes;
  static constexpr int panel_vectors = 4;
  static constexpr int full_rows(int vectors) { return vectors > 2 ? 6 : 8; }

  template <class Vec, int rows, int vectors>
  static HWY_INLINE void accumulate(Vec (&sums)[rows][vectors], const std::byte* (&a)[rows],
                                    const Product& p, const std::byte* /*upcoming*/) {
    constexpr int loads = (vectors + Op::sums_in_vector - 1) / Op::sums_in_vector;
    PanelReader<loads> b(p.panel);
    walk_runs<step_bytes>(p, [&](auto bytes, int64_t at) FALCONET_INLINE {
      const Raw first = b.first();
      Raw lanes_of[rows];
      // The later rows are loaded beside the first multiplies.
      constexpr int lead = std::min(rows, 4);
      unroll<lead>([&](int i) FALCONET_INLINE { lanes_of[i] = load_raw<bytes>(a[i] + at); });
      b.template stream<bytes / step_bytes>(first, [&](auto n, Raw columns) FALCONET_INLINE {
        constexpr int lane = n / loads;
        constexpr int j = n % loads;
        unroll<rows>([&](auto i) FALCONET_INLINE {
          unroll<std::min(Op::sums_in_vector, vectors - j * Op::sums_in_vector)>(
              [&](auto part) FALCONET_INLINE {
                Vec& sum = sums[i][j * Op::sums_in_vector + part];
                sum = Vec(Op::template apply<lane, part>(sum.raw, lanes_of[i], columns));
              });
          if constexpr (lane + j == 0 && i + lead < rows)
            lanes_of[i + lead] = load_raw<bytes>(a[i + lead] + at);
        });
      });
    });
  }
};

/// I8MM multiplies two rows of eight bytes by two columns of eight, into a 2 x 2 block of sums.
struct MatrixLoop {
  using Lane = int32_t;
  static constexpr int step_bytes = 8;
  static constexpr int column_multiple = 4;
  static constexpr int panel_vectors = 4;
  static constexpr int full_rows(int vectors) { return vectors > 3 ? 4 : vectors > 2 ? 6 : 8; }

  template <int rows, int vectors>
  static HWY_INLINE void accumulate(Ints (&sums)[rows][vectors], const std::byte* (&a)[rows],
                                    const Product& p, const std::byte* /*upcoming*/) {
    constexpr int pairs = (rows + 1) / 2;
    constexpr int loads = 2 * vectors;
    int64x2_t blocks[pairs][loads];
    unroll<pairs, vectors>([&](int i, int j) FALCONET_INLINE {
      const int64x2_t bias = vreinterpretq_s64_s32(sums[0][j].raw);
      blocks[i][2 * j] = vzip1q_s64(bias, bias);
      blocks[i][2 * j + 1] = vzip2q_s64(bias, bias);
    });
    PanelReader<loads> b(p.panel);
    walk_runs<step_bytes>(p, [&](auto bytes, int64_t at) FALCONET_INLINE {
      const Raw first = b.first();
      int64x2_t steps[pairs][2];
      unroll<pairs>([&](int i) FALCONET_INLINE {
        const int64x2_t upper = vreinterpretq_s64_u8(load_raw<bytes>(a[2 * i] + at));
        const int64x2_t lower =
            vreinterpretq_s64_u8(load_raw<bytes>(a[std::min(2 * i + 1, rows - 1)] + at));
        steps[i][0] = vzip1q_s64(upper, lower);
        steps[i][1] = vzip2q_s64(upper, lower);
      });
      b.template stream<bytes / step_bytes>(first, [&](int n, Raw columns) FALCONET_INLINE {
        unroll<pairs>([&](int i) FALCONET_INLINE {
          int64x2_t& block = blocks[i][n % loads];
          asm volatile(FALCONET_ARM_EXTENDED "smmla %0.4s, %1.16b, %2.16b"
                       : "+w"(block)
                       : "w"(steps[i][n / loads]), "w"(columns));
        });
      });
    });
    unroll<rows, vectors>([&](int i, int j) FALCONET_INLINE {
      const int64x2_t left = blocks[i / 2][2 * j];
      const int64x2_t right = blocks[i / 2][2 * j + 1];
      sums[i][j].raw =
          vreinterpretq_s32_s64(i % 2 == 0 ? vzip1q_s64(left, right) : vzip2q_s64(left, right));
    });
  }
};

constexpr Microkernels plain{microkernel<LaneLoop<Fmla>>, microkernel<LaneLoop<Smlal>>,
                             wide_microkernel<LaneLoop<Smlal>>};
constexpr ArmMicrokernels extended{microkernel<LaneLoop<HalfFmla>>, microkernel<LaneLoop<Sdot>>,
                                   microkernel<MatrixLoop>};

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const Microkernels& kernels_for<Microkernels, this_isa>() {
  return FALCONET_SIMD_ISA::plain;
}

template <>
const ArmMicrokernels& kernels_for<ArmMicrokernels, this_isa>() {
  return FALCONET_SIMD_ISA::extended;
}

}  // namespace falconet::cpu
