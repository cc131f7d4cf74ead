#pragma once

// What every GEMM microkernel does around its inner loop: it cuts the rows into register tiles,
// starts each tile from the bias, and turns its sums into results. `microkernel_code<Loop>` makes a
// microkernel from an inner loop, which is a struct with these members:
//
//   using Lane = ...;                      // The accumulators' type: float, Fp16Bits or int32_t.
//   static constexpr int k_step_bytes;     // As in MicrokernelCode.
//   static constexpr int column_multiple;  // As in MicrokernelCode.
//   static constexpr int panel_vectors;    // The width of the widest tile, in vectors: 4 at most.
//   static constexpr int full_rows(int vectors);  // The height of a full tile of that width.
//
//   // Adds every k-step's products to `sums`. `a[i]` is the start of row i of A.
//   static void accumulate(Vec (&sums)[rows][vectors], const std::byte* (&a)[rows],
//                          const GemmArgs& args, const std::byte* prefetch);

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/gemm/microkernel.hpp"
#include "backends/cpu/simd/floating.hpp"
#include "backends/cpu/simd/requantise.hpp"
#include "backends/cpu/simd/unroll.hpp"
#include "base/dtype.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

template <class Loop>
constexpr int vector_columns = HWY_MAX_BYTES / sizeof(typename Loop::Lane);

/// The sums of `rows` rows by `vectors` vectors of columns, held in registers. The constructor
/// computes them.
template <class Loop, int rows, int vectors>
class RegisterTile {
 public:
  HWY_INLINE RegisterTile(const GemmArgs& args, int64_t first, const std::byte* prefetch) {
    const std::byte* a[rows];
    unroll<rows>([&](int i) FALCONET_INLINE {
      a[i] = args.a + args.row_offsets[first + i];
      // This hides how the pointer was made. Otherwise the compiler recomputes it at every k-step.
      asm("" : "+r"(a[i]));
    });
    for_each_sum([&](Vec& sum, int, int j) FALCONET_INLINE {
      sum = hn::LoadU(d, static_cast<const Lane*>(args.bias) + j * width);
    });

    Loop::accumulate(sums_, a, args, prefetch);
  }

  HWY_INLINE void store_floats(const GemmArgs& args, int64_t first) {
    using Math = FloatMath<Lane>;
    if (args.output_prefetch_distance != 0) {
      prefetch_rows(args.out + first * args.out_stride + args.output_prefetch_distance,
                    args.out_stride);
      if (args.residual != nullptr)
        prefetch_rows(args.residual + first * args.residual_stride + args.output_prefetch_distance,
                      args.residual_stride);
    }
    if (args.residual != nullptr) {
      const std::byte* residual = args.residual + first * args.residual_stride;
      for_each_sum([&](Vec& sum, int i, int j) FALCONET_INLINE {
        const Lane* from =
            reinterpret_cast<const Lane*>(residual + i * args.residual_stride) + j * width;
        sum = Math::add(
            sum, j < vectors - 1 ? hn::LoadU(d, from) : load_tail(d, from, last_width(args)));
      });
    }
    // An infinite bound is skipped. Applying one costs as much as a k-step, which matters when the
    // depth is only 16 or 24.
    if (args.output_params.low > -infinity) {
      for_each_sum([low = Math::splat(args.output_params.low)](Vec& sum, int, int)
                       FALCONET_INLINE { sum = Math::clamp_below(sum, low); });
    }
    if (args.output_params.high < infinity) {
      for_each_sum([high = Math::splat(args.output_params.high)](Vec& sum, int, int)
                       FALCONET_INLINE { sum = Math::clamp_above(sum, high); });
    }
    store_sums(args, first);
  }

  HWY_INLINE void store_requantised(const GemmArgs& args, int64_t first,
                                    const Requantiser& requantiser) {
    if (args.row_terms != nullptr) {
      for_each_sum([terms = args.row_terms + first](Vec& sum, int i, int)
                       FALCONET_INLINE { sum += hn::Set(d, terms[i]); });
    }
    if (args.output_params.dtype == DType::int32) return store_sums(args, first);

    // Four vectors of int32 narrow to one of int8, so a narrow tile stores several rows at once.
    // A row of three vectors is padded to four.
    constexpr int padded = vectors == 3 ? 4 : vectors;
    constexpr int rows_at_once = 4 / padded;
    const hn::CappedTag<int8_t, size_t{padded} * lanes> row;
    auto* const out = reinterpret_cast<int8_t*>(args.out + first * args.out_stride);
    const int64_t stride = args.out_stride;
    const int columns = args.columns;
    const float* const multipliers = args.multipliers;
    unroll<(rows + rows_at_once - 1) / rows_at_once>([&](int group) FALCONET_INLINE {
      const auto rounded = [&](int n) FALCONET_INLINE {
        const int j = std::min(n % padded, vectors - 1);
        const Vec sum = sums_[std::min(group * rows_at_once + n / padded, rows - 1)][j];
        return requantiser.round(hn::ConvertTo(df, sum), hn::LoadU(df, multipliers + j * lanes));
      };
      HWY_ALIGN int8_t bytes[4 * lanes];
      hn::Store(in_order(requantiser.narrow(rounded(0), rounded(1), rounded(2), rounded(3))), d8,
                bytes);
      unroll<rows_at_once>([&](int n) FALCONET_INLINE {
        const int i = group * rows_at_once + n;
        if (i < rows)
          store_tail(hn::Load(row, bytes + n * padded * lanes), row, out + i * stride, columns);
      });
    });
  }

 private:
  using Lane = typename Loop::Lane;
  using Vec = hn::Vec<hn::ScalableTag<Lane>>;
  static constexpr hn::ScalableTag<Lane> d{};
  static constexpr int width = vector_columns<Loop>;

  static HWY_INLINE int last_width(const GemmArgs& args) {
    return args.columns - (vectors - 1) * width;
  }

  static HWY_INLINE void prefetch_rows(const std::byte* from, int64_t stride) {
    unroll<rows, (vectors * lanes + 15) / 16>([&](int i, int line) FALCONET_INLINE {
      __builtin_prefetch(from + i * stride + line * 64, 0, 2);
    });
  }

  template <class F>
  HWY_INLINE void for_each_sum(const F& f) {
    unroll<rows, vectors>([&](int i, int j) FALCONET_INLINE { f(sums_[i][j], i, j); });
  }

  HWY_INLINE void store_sums(const GemmArgs& args, int64_t first) {
    std::byte* const out = args.out + first * args.out_stride;
    for_each_sum([out, stride = args.out_stride, last = last_width(args)](Vec& sum, int i, int j)
                     FALCONET_INLINE {
                       Lane* to = reinterpret_cast<Lane*>(out + i * stride) + j * width;
                       j < vectors - 1 ? hn::StoreU(sum, d, to) : store_tail(sum, d, to, last);
                     });
  }

  Vec sums_[rows][vectors];
};

/// Computes the rows [first, end) in tiles of one size.
template <class Loop, int rows, int vectors>
HWY_NOINLINE void run_tiles(const GemmArgs& args, int64_t first, int64_t end) {
  const auto tiles = [&](const auto& store_tile) FALCONET_INLINE {
    // Each tile prefetches one cache line in every k-step, until all of `args.prefetch` is covered.
    // The start assumes that the rows before `first` were covered by tiles of six rows.
    size_t prefetched = (first + 5) / 6 * args.k_steps * 64;
    for (; first < end; first += rows, prefetched += args.k_steps * 64) {
      RegisterTile<Loop, rows, vectors> tile(
          args, first, prefetched < args.prefetch.size() ? &args.prefetch[prefetched] : args.panel);
      store_tile(tile);
    }
  };
  if constexpr (!std::is_same_v<typename Loop::Lane, int32_t>) {
    tiles([&](auto& tile) FALCONET_INLINE { tile.store_floats(args, first); });
  } else {
    const Requantiser requantiser(args.output_params);
    tiles([&](auto& tile) FALCONET_INLINE { tile.store_requantised(args, first, requantiser); });
  }
}

/// Covers the rows with full tiles, which use most of the vector registers, and then with smaller
/// ones.
template <class Loop, int vectors>
HWY_INLINE void multiply_rows(const GemmArgs& args) {
  constexpr int full = Loop::full_rows(vectors);
  int64_t first = args.rows / full * full;
  if (first > 0) run_tiles<Loop, full, vectors>(args, 0, first);
  // A tile that recomputes some earlier rows is quicker than two or three small ones. That isn't
  // allowed when the output is its own residual, which would then be added twice.
  const bool may_repeat = args.residual != args.out;
  if (first > 0 && args.rows - first > 4 && may_repeat)
    return run_tiles<Loop, full, vectors>(args, args.rows - full, args.rows);
  for (; args.rows - first > (may_repeat ? 2 : 3) && args.rows >= 4; first += 4) {
    first = std::min(first, args.rows - 4);
    run_tiles<Loop, 4, vectors>(args, first, first + 4);
  }
  if (args.rows - first >= 2) run_tiles<Loop, 2, vectors>(args, first, first + 2);
  if (args.rows > first && (args.rows - first) % 2 == 1)
    run_tiles<Loop, 1, vectors>(args, args.rows - 1, args.rows);
}

/// The microkernel itself. It picks the narrowest tile that holds the panel's columns.
template <class Loop, int vectors = 1>
void multiply_panel(const GemmArgs& args) {
  if constexpr (vectors < Loop::panel_vectors) {
    if (args.columns > vectors * vector_columns<Loop>) {
      return multiply_panel<Loop, vectors + 1>(args);
    }
  }
  multiply_rows<Loop, vectors>(args);
}

/// A microkernel with int64 accumulators. It runs an int32 one on chunks of the depth that are too
/// short to overflow, which is 256 products of a 16-bit input and a 9-bit weight, and adds up the
/// chunks.
template <class Loop>
void multiply_panel_acc64(const GemmArgs& args) {
  constexpr int64_t chunk_steps = 512 / Loop::k_step_bytes;
  constexpr int64_t rows = 12;
  constexpr int64_t width = int64_t{Loop::panel_vectors} * lanes;
  const int64_t padded =
      (args.columns + Loop::column_multiple - 1) / Loop::column_multiple * Loop::column_multiple;
  HWY_ALIGN const int32_t no_bias[width] = {};
  HWY_ALIGN int32_t part[rows][width];
  int64_t sums[rows][width];
  for (int64_t first = 0; first < args.rows; first += rows) {
    GemmArgs piece{.a = args.a,
                   .row_offsets = args.row_offsets + first,
                   .rows = std::min(rows, args.rows - first),
                   .k_steps_per_segment = args.k_steps_per_segment == args.k_steps
                                              ? chunk_steps
                                              : std::gcd(args.k_steps_per_segment, chunk_steps),
                   .columns = args.columns,
                   .bias = no_bias,
                   .output_params = {DType::int32},
                   .out = reinterpret_cast<std::byte*>(part),
                   .out_stride = sizeof part[0]};
    for (int64_t i = 0; i < piece.rows; ++i)
      std::memcpy(sums[i], args.bias, args.columns * sizeof(int64_t));
    for (int64_t k = 0; k < args.k_steps; k += chunk_steps) {
      piece.k_offsets = args.k_offsets + k;
      piece.k_steps = std::min(chunk_steps, args.k_steps - k);
      piece.panel = args.panel + k * padded * Loop::k_step_bytes;
      multiply_panel<Loop>(piece);
      for (int64_t i = 0; i < piece.rows; ++i) {
        for (int j = 0; j < args.columns; ++j) sums[i][j] += part[i][j];
      }
    }
    for (int64_t i = 0; i < piece.rows; ++i) {
      std::byte* out = args.out + (first + i) * args.out_stride;
      for (int j = 0; j < args.columns; ++j) {
        int64_t result = sums[i][j];
        if (args.output_params.dtype != DType::int32) {
          const float units = std::rint(static_cast<float>(result) * args.multipliers[j]);
          result = static_cast<int64_t>(
              std::clamp(units + static_cast<float>(args.output_params.zero_point),
                         args.output_params.low, args.output_params.high));
        }
        if (args.output_params.dtype == DType::int16) {
          reinterpret_cast<int16_t*>(out)[j] = static_cast<int16_t>(result);
        } else {
          store_integer(out, args.output_params.dtype, j, result);
        }
      }
    }
  }
}

template <class Loop>
constexpr MicrokernelCode microkernel_code{multiply_panel<Loop>, Loop::k_step_bytes,
                                           Loop::column_multiple,
                                           (Loop::panel_vectors * vector_columns<Loop>)};

template <class Loop, auto narrow>
constexpr MicrokernelCode narrowing_microkernel_code{multiply_panel<Loop>, Loop::k_step_bytes,
                                                     Loop::column_multiple,
                                                     microkernel_code<Loop>.panel_columns, narrow};

template <class Loop>
constexpr MicrokernelCode acc64_microkernel_code{multiply_panel_acc64<Loop>, Loop::k_step_bytes,
                                                 Loop::column_multiple,
                                                 microkernel_code<Loop>.panel_columns};

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
