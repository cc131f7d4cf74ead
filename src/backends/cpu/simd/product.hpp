#pragma once

// What every matrix microkernel does around its inner loop: cutting a product into tiles, and
// turning their sums into results. `Loop` supplies the rest:
//
//   using Lane = float, HalfBits or int32_t;   // of the sums
//   static constexpr int step_bytes, column_multiple, panel_vectors, full_rows(int vectors);
//   static void accumulate(sums, the rows of A, const Product&, memory to fetch meanwhile);

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/simd/floating.hpp"
#include "backends/cpu/simd/requantise.hpp"
#include "backends/cpu/simd/unroll.hpp"
#include "base/dtype.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

template <class Loop>
constexpr int vector_columns = HWY_MAX_BYTES / sizeof(typename Loop::Lane);

/// The sums of `rows` rows by `vectors` vectors of columns, held in registers.
template <class Loop, int rows, int vectors>
class Tile {
 public:
  HWY_INLINE Tile(const Product& p, int64_t first, const std::byte* upcoming) {
    const std::byte* a[rows];
    unroll<rows>([&](int i) FALCONET_INLINE {
      a[i] = p.a + p.row_offsets[first + i];
      // Hides how the pointer was made, or the compiler adds it up again at every step.
      asm("" : "+r"(a[i]));
    });
    each([&](Vec& sum, int, int j)
             FALCONET_INLINE { sum = hn::LoadU(d, static_cast<const Lane*>(p.bias) + j * width); });

    Loop::accumulate(sums_, a, p, upcoming);
  }

  HWY_INLINE void finish_floats(const Product& p, int64_t first) {
    using Math = Floating<Lane>;
    if (p.ahead != 0) {
      fetch(p.out + first * p.out_stride + p.ahead, p.out_stride);
      if (p.residual != nullptr)
        fetch(p.residual + first * p.residual_stride + p.ahead, p.residual_stride);
    }
    if (p.residual != nullptr) {
      const std::byte* residual = p.residual + first * p.residual_stride;
      each([&](Vec& sum, int i, int j) FALCONET_INLINE {
        const Lane* from =
            reinterpret_cast<const Lane*>(residual + i * p.residual_stride) + j * width;
        sum = Math::add(sum,
                        j < vectors - 1 ? hn::LoadU(d, from) : load_tail(d, from, last_width(p)));
      });
    }
    // A bound costs as much as a step, which matters where there are only 16 or 24 of those.
    if (p.finish.low > -infinity) {
      each([low = Math::splat(p.finish.low)](Vec& sum, int, int)
               FALCONET_INLINE { sum = Math::raise(sum, low); });
    }
    if (p.finish.high < infinity) {
      each([high = Math::splat(p.finish.high)](Vec& sum, int, int)
               FALCONET_INLINE { sum = Math::lower(sum, high); });
    }
    store_sums(p, first);
  }

  HWY_INLINE void finish_integers(const Product& p, int64_t first, const Requantiser& requantiser) {
    if (p.row_terms != nullptr) {
      each([terms = p.row_terms + first](Vec& sum, int i, int)
               FALCONET_INLINE { sum += hn::Set(d, terms[i]); });
    }
    if (p.finish.dtype == DType::int32) return store_sums(p, first);

    // Four vectors of sums make one of bytes. Rows of three are padded to four.
    constexpr int padded = vectors == 3 ? 4 : vectors;
    constexpr int rows_at_once = 4 / padded;
    const hn::CappedTag<int8_t, size_t{padded} * lanes> row;
    auto* const out = reinterpret_cast<int8_t*>(p.out + first * p.out_stride);
    const int64_t stride = p.out_stride;
    const int columns = p.columns;
    const float* const multipliers = p.multipliers;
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

  static HWY_INLINE int last_width(const Product& p) { return p.columns - (vectors - 1) * width; }

  static HWY_INLINE void fetch(const std::byte* from, int64_t stride) {
    unroll<rows, (vectors * lanes + 15) / 16>([&](int i, int line) FALCONET_INLINE {
      __builtin_prefetch(from + i * stride + line * 64, 0, 2);
    });
  }

  template <class F>
  HWY_INLINE void each(const F& f) {
    unroll<rows, vectors>([&](int i, int j) FALCONET_INLINE { f(sums_[i][j], i, j); });
  }

  HWY_INLINE void store_sums(const Product& p, int64_t first) {
    std::byte* const out = p.out + first * p.out_stride;
    each([out, stride = p.out_stride, last = last_width(p)](Vec& sum, int i, int j)
             FALCONET_INLINE {
               Lane* to = reinterpret_cast<Lane*>(out + i * stride) + j * width;
               j < vectors - 1 ? hn::StoreU(sum, d, to) : store_tail(sum, d, to, last);
             });
  }

  Vec sums_[rows][vectors];
};

template <class Loop, int rows, int vectors>
HWY_NOINLINE void run_tiles(const Product& p, int64_t first, int64_t end) {
  const auto tiles = [&](const auto& finish) FALCONET_INLINE {
    // Each tile fetches a line in every step, until all that is to come is under way.
    size_t fetched = (first + 5) / 6 * p.steps * 64;
    for (; first < end; first += rows, fetched += p.steps * 64) {
      Tile<Loop, rows, vectors> tile(p, first,
                                     fetched < p.upcoming.size() ? &p.upcoming[fetched] : p.panel);
      finish(tile);
    }
  };
  if constexpr (!std::is_same_v<typename Loop::Lane, int32_t>) {
    tiles([&](auto& tile) FALCONET_INLINE { tile.finish_floats(p, first); });
  } else {
    const Requantiser requantiser(p.finish);
    tiles([&](auto& tile) FALCONET_INLINE { tile.finish_integers(p, first, requantiser); });
  }
}

/// Full tiles, which use most of the vector registers, and then smaller ones for the rest.
template <class Loop, int vectors>
HWY_INLINE void multiply_panel(const Product& p) {
  constexpr int full = Loop::full_rows(vectors);
  int64_t first = p.rows / full * full;
  if (first > 0) run_tiles<Loop, full, vectors>(p, 0, first);
  // A tile that overlaps the rows before it is quicker than two or three small ones.
  const bool may_repeat = p.residual != p.out;
  if (first > 0 && p.rows - first > 4 && may_repeat)
    return run_tiles<Loop, full, vectors>(p, p.rows - full, p.rows);
  for (; p.rows - first > (may_repeat ? 2 : 3) && p.rows >= 4; first += 4) {
    first = std::min(first, p.rows - 4);
    run_tiles<Loop, 4, vectors>(p, first, first + 4);
  }
  if (p.rows - first >= 2) run_tiles<Loop, 2, vectors>(p, first, first + 2);
  if (p.rows > first && (p.rows - first) % 2 == 1)
    run_tiles<Loop, 1, vectors>(p, p.rows - 1, p.rows);
}

/// With the fewest vectors that hold the panel's columns.
template <class Loop, int vectors = 1>
void multiply(const Product& p) {
  if constexpr (vectors < Loop::panel_vectors) {
    if (p.columns > vectors * vector_columns<Loop>) {
      return multiply<Loop, vectors + 1>(p);
    }
  }
  multiply_panel<Loop, vectors>(p);
}

/// Sums a stretch of steps at a time in int32, few enough that 16 bits times 9 can't overflow.
template <class Loop>
void multiply_wide(const Product& p) {
  constexpr int64_t stretch = 512 / Loop::step_bytes;
  constexpr int64_t rows = 12;
  constexpr int64_t width = int64_t{Loop::panel_vectors} * lanes;
  const int64_t padded =
      (p.columns + Loop::column_multiple - 1) / Loop::column_multiple * Loop::column_multiple;
  HWY_ALIGN const int32_t no_bias[width] = {};
  HWY_ALIGN int32_t part[rows][width];
  int64_t sums[rows][width];
  for (int64_t first = 0; first < p.rows; first += rows) {
    Product piece{
        .a = p.a,
        .row_offsets = p.row_offsets + first,
        .rows = std::min(rows, p.rows - first),
        .steps_in_run = p.steps_in_run == p.steps ? stretch : std::gcd(p.steps_in_run, stretch),
        .columns = p.columns,
        .bias = no_bias,
        .finish = {DType::int32},
        .out = reinterpret_cast<std::byte*>(part),
        .out_stride = sizeof part[0]};
    for (int64_t i = 0; i < piece.rows; ++i)
      std::memcpy(sums[i], p.bias, p.columns * sizeof(int64_t));
    for (int64_t step = 0; step < p.steps; step += stretch) {
      piece.step_offsets = p.step_offsets + step;
      piece.steps = std::min(stretch, p.steps - step);
      piece.panel = p.panel + step * padded * Loop::step_bytes;
      multiply<Loop>(piece);
      for (int64_t i = 0; i < piece.rows; ++i) {
        for (int j = 0; j < p.columns; ++j) sums[i][j] += part[i][j];
      }
    }
    for (int64_t i = 0; i < piece.rows; ++i) {
      std::byte* out = p.out + (first + i) * p.out_stride;
      for (int j = 0; j < p.columns; ++j) {
        int64_t result = sums[i][j];
        if (p.finish.dtype != DType::int32) {
          const float units = std::rint(static_cast<float>(result) * p.multipliers[j]);
          result = static_cast<int64_t>(std::clamp(units + static_cast<float>(p.finish.zero_point),
                                                   p.finish.low, p.finish.high));
        }
        if (p.finish.dtype == DType::int16) {
          reinterpret_cast<int16_t*>(out)[j] = static_cast<int16_t>(result);
        } else {
          store_integer(out, p.finish.dtype, j, result);
        }
      }
    }
  }
}

template <class Loop>
constexpr Microkernel microkernel{multiply<Loop>, Loop::step_bytes, Loop::column_multiple,
                                  (Loop::panel_vectors * vector_columns<Loop>)};

template <class Loop>
constexpr Microkernel wide_microkernel{multiply_wide<Loop>, Loop::step_bytes, Loop::column_multiple,
                                       microkernel<Loop>.panel_columns};

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
