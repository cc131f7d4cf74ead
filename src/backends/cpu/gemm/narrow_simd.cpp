// The float32 microkernel for a B of few columns, which would leave most of a vector's lanes idle.
// A k-step is four elements deep, and each 128 bits of a vector hold four partial sums of one
// column. Those are added up when a tile is stored.

#include <algorithm>

#include "backends/cpu/gemm/microkernel.hpp"
#include "backends/cpu/simd/unroll.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

constexpr int narrow_vector_columns = lanes / 4;
constexpr int narrow_panel_columns = 2 * narrow_vector_columns;
constexpr int narrow_tile_rows = 6;

/// Adds up each four lanes. The result has the totals of `a`, then those of `b`, `c` and `d`.
HWY_INLINE Floats totals_of_fours(Floats a, Floats b, Floats c, Floats d) {
  const hn::Repartition<uint64_t, decltype(df)> pairs;
  const auto ab = hn::BitCast(pairs, hn::InterleaveLower(df, a, b) + hn::InterleaveUpper(df, a, b));
  const auto cd = hn::BitCast(pairs, hn::InterleaveLower(df, c, d) + hn::InterleaveUpper(df, c, d));
  const Floats mixed = hn::BitCast(df, hn::InterleaveLower(pairs, ab, cd)) +
                       hn::BitCast(df, hn::InterleaveUpper(pairs, ab, cd));
  if constexpr (lanes == 4) return mixed;
  static constexpr auto order = [] {
    std::array<int32_t, lanes> sources{};
    for (int i = 0; i < lanes; ++i)
      sources[i] = i % narrow_vector_columns * 4 + i / narrow_vector_columns;
    return sources;
  }();
  return hn::TableLookupLanes(mixed, hn::SetTableIndices(df, order.data()));
}

template <int vectors>
void multiply_narrow_rows(const GemmArgs& given) {
  // A local copy, which the compiler knows that no store to the output can change.
  const GemmArgs args = given;
  const hn::Half<decltype(df)> half;
  const auto bias = load(half, static_cast<const float*>(args.bias), args.columns);
  for (int64_t first = 0; first < args.rows; first += narrow_tile_rows) {
    // A tile that overhangs the end repeats the last row, and stores it only once.
    const auto row_at = [&](int i) FALCONET_INLINE { return std::min(first + i, args.rows - 1); };
    const std::byte* a[narrow_tile_rows];
    Floats sums[narrow_tile_rows][vectors];
    unroll<narrow_tile_rows>([&](int i) FALCONET_INLINE {
      a[i] = args.a + args.row_offsets[row_at(i)];
      asm("" : "+r"(a[i]));  // Stops the compiler from recomputing it at each k-step.
      unroll<vectors>([&](int j) FALCONET_INLINE { sums[i][j] = hn::Zero(df); });
    });
    const auto* b = reinterpret_cast<const float*>(args.panel);
    const int32_t* offset = args.k_offsets;
    do {
      Floats columns[vectors];
      unroll<vectors>([&](int j) FALCONET_INLINE { columns[j] = hn::LoadU(df, b + j * lanes); });
      unroll<narrow_tile_rows>([&](int i) FALCONET_INLINE {
        const Floats repeated = hn::LoadDup128(df, reinterpret_cast<const float*>(a[i] + *offset));
        unroll<vectors>([&](int j) FALCONET_INLINE {
          sums[i][j] = hn::MulAdd(repeated, columns[j], sums[i][j]);
        });
      });
      b += int64_t{vectors} * lanes;
    } while (++offset != args.k_offsets + args.k_steps);

    // Two rows at a time, one in each half of a vector.
    unroll<narrow_tile_rows / 2>([&](int pair) FALCONET_INLINE {
      const int i = 2 * pair;
      Floats results = totals_of_fours(sums[i][0], sums[i][vectors - 1], sums[i + 1][0],
                                       sums[i + 1][vectors - 1]) +
                       hn::Combine(df, bias, bias);
      if (args.residual != nullptr) {
        const auto residual = [&](int64_t row) FALCONET_INLINE {
          const std::byte* from = args.residual + row * args.residual_stride;
          return load(half, reinterpret_cast<const float*>(from), args.columns);
        };
        results += hn::Combine(df, residual(row_at(i + 1)), residual(row_at(i)));
      }
      results = clamped(results, hn::Set(df, args.output_params.low),
                        hn::Set(df, args.output_params.high));
      const auto write = [&](int64_t row, auto values) FALCONET_INLINE {
        if (row >= args.rows) return;
        store(values, half, reinterpret_cast<float*>(args.out + row * args.out_stride),
              args.columns);
      };
      write(first + i, hn::LowerHalf(half, results));
      write(first + i + 1, hn::UpperHalf(half, results));
    });
  }
}

void multiply_narrow_panel(const GemmArgs& args) {
  args.columns > narrow_vector_columns ? multiply_narrow_rows<2>(args)
                                       : multiply_narrow_rows<1>(args);
}

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const NarrowGemmKernels& kernels_for<NarrowGemmKernels, this_isa>() {
  namespace here = FALCONET_SIMD_ISA;
  static constexpr NarrowGemmKernels table{
      {here::multiply_narrow_panel, 16, here::narrow_vector_columns, here::narrow_panel_columns}};
  return table;
}

}  // namespace falconet::cpu
