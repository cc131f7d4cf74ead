#pragma once

// The one matrix microkernel. `Dot` supplies its multiply-add:
//
//   using Lane = float or int32_t;
//   static Vec add_product(Vec sum, Vec a, Vec b);

#include <algorithm>

#include "backends/cpu/simd/requantise.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

constexpr int panel_vectors = this_isa == Isa::avx512 ? 4 : 2;

/// The rows of a full tile. Its sums fill most of the vector registers, and its rows' pointers most
/// of the others.
constexpr int tile_rows(int vectors) {
  if (this_isa != Isa::avx512) return vectors == 2 ? 6 : 9;
  return vectors == 4 ? 6 : vectors == 3 ? 8 : 12;
}

template <class Dot, int rows, int vectors>
class Tile {
 public:
  /// Computes the product's rows [first, first + count), where count <= rows.
  static HWY_INLINE void run(const Product& p, int64_t first, int count,
                             int64_t prefetch_distance) {
    Vec sums[rows][vectors];
    const std::byte* a[rows];
    HWY_UNROLL(12)
    for (int i = 0; i < rows; ++i) {
      // Spare rows repeat the last one.
      const int64_t row = first + std::min(i, count - 1);
      a[i] = p.a + p.row_offsets[row];
      // Hides how the pointer was made, or the compiler adds it up again at every step.
      asm("" : "+r"(a[i]));
      HWY_UNROLL(4)
      for (int j = 0; j < vectors; ++j)
        sums[i][j] = hn::LoadU(d, static_cast<const Lane*>(p.bias) + j * lanes);
    }

    const auto* b = reinterpret_cast<const Lane*>(p.panel);
    const int32_t* offset = p.step_offsets;
    const int32_t* const end = offset + p.steps;
    do {
      Vec columns[vectors];
      HWY_UNROLL(4)
      for (int j = 0; j < vectors; ++j) columns[j] = hn::LoadU(d, b + j * lanes);
      if constexpr (rows <= 8)
        __builtin_prefetch(reinterpret_cast<const std::byte*>(b) + prefetch_distance, 0, 2);
      const int64_t at = *offset;
      HWY_UNROLL(12)
      for (int i = 0; i < rows; ++i) {
        Lane group;
        std::memcpy(&group, a[i] + at, sizeof group);
        const Vec repeated = hn::Set(d, group);
        HWY_UNROLL(4)
        for (int j = 0; j < vectors; ++j)
          sums[i][j] = Dot::add_product(sums[i][j], repeated, columns[j]);
      }
      b += vectors * lanes;
    } while (++offset != end);

    if constexpr (std::is_same_v<Lane, float>) {
      finish_floats(p, first, count, sums);
    } else {
      finish_integers(p, first, count, sums);
    }
  }

 private:
  using Lane = typename Dot::Lane;
  using Vec = hn::Vec<hn::ScalableTag<Lane>>;
  static constexpr hn::ScalableTag<Lane> d{};

  static HWY_INLINE void store_rows(const Product& p, int64_t first, int count,
                                    Vec (&sums)[rows][vectors]) {
    const int last_width = p.columns - (vectors - 1) * lanes;
    const int64_t stride = p.out_stride;
    std::byte* row = p.out + first * stride;
    HWY_UNROLL(12)
    for (int i = 0; i < rows; ++i, row += stride) {
      if (i >= count) break;
      auto* out = reinterpret_cast<Lane*>(row);
      HWY_UNROLL(4)
      for (int j = 0; j < vectors - 1; ++j) hn::StoreU(sums[i][j], d, out + j * lanes);
      store_tail(sums[i][vectors - 1], d, out + (vectors - 1) * lanes, last_width);
    }
  }

  static HWY_INLINE void finish_floats(const Product& p, int64_t first, int count,
                                       Vec (&sums)[rows][vectors]) {
    if (p.residual != nullptr) {
      const int last_width = p.columns - (vectors - 1) * lanes;
      HWY_UNROLL(12)
      for (int i = 0; i < rows; ++i) {
        const float* residual = p.residual + (first + std::min(i, count - 1)) * p.residual_stride;
        HWY_UNROLL(4)
        for (int j = 0; j < vectors; ++j) {
          const float* from = residual + j * lanes;
          sums[i][j] = hn::Add(
              sums[i][j], j < vectors - 1 ? hn::LoadU(d, from) : load_tail(d, from, last_width));
        }
      }
    }
    // A bound costs as much as a step, which matters where there are only 16 or 24 of those.
    if (p.finish.low > -infinity) {
      each(sums, [low = hn::Set(d, p.finish.low)](Vec v) HWY_ATTR { return at_least(v, low); });
    }
    if (p.finish.high < infinity) {
      each(sums, [high = hn::Set(d, p.finish.high)](Vec v) HWY_ATTR { return at_most(v, high); });
    }
    store_rows(p, first, count, sums);
  }

  template <class F>
  static HWY_INLINE void each(Vec (&sums)[rows][vectors], const F& f) {
    HWY_UNROLL(24)
    for (int n = 0; n < rows * vectors; ++n)
      sums[n / vectors][n % vectors] = f(sums[n / vectors][n % vectors]);
  }

  static HWY_INLINE void finish_integers(const Product& p, int64_t first, int count,
                                         Vec (&sums)[rows][vectors]) {
    if (p.row_terms != nullptr) {
      HWY_UNROLL(12)
      for (int i = 0; i < rows; ++i) {
        const Vec term = hn::Set(d, p.row_terms[first + std::min(i, count - 1)]);
        HWY_UNROLL(4)
        for (int j = 0; j < vectors; ++j) sums[i][j] = hn::Add(sums[i][j], term);
      }
    }
    if (p.finish.dtype == DType::int32) return store_rows(p, first, count, sums);

    // The tile's bytes, row after row, with room to read a whole row's vector from the last.
    constexpr int total = rows * vectors;
    HWY_ALIGN int8_t bytes[(total + 7) * lanes];
    const Requantiser requantiser(p.finish);
    HWY_UNROLL(6)
    for (int n = 0; n < total; n += 4) {
      Ints rounded[4];
      HWY_UNROLL(4)
      for (int q = 0; q < 4; ++q) {
        const int at = std::min(n + q, total - 1);
        rounded[q] = requantiser.round(hn::ConvertTo(df, sums[at / vectors][at % vectors]),
                                       hn::LoadU(df, p.multipliers + at % vectors * lanes));
      }
      hn::Store(in_order(requantiser.narrow(rounded[0], rounded[1], rounded[2], rounded[3])), d8,
                bytes + n * lanes);
    }
    const int columns = p.columns;
    const int64_t stride = p.out_stride;
    auto* out = reinterpret_cast<int8_t*>(p.out + first * stride);
    const int last_width = columns - (vectors - 1) * lanes;
    const hn::Rebind<int8_t, decltype(di)> quarter;
    HWY_UNROLL(12)
    for (int i = 0; i < rows; ++i, out += stride) {
      if (i >= count) break;
      const int8_t* row = bytes + i * vectors * lanes;
      if constexpr (vectors == 3) {
        // Read in the pieces that were written, which the processor can forward from its stores.
        std::memcpy(out, row, lanes);
        std::memcpy(out + lanes, row + lanes, lanes);
        store_tail(hn::LoadU(quarter, row + 2 * lanes), quarter, out + 2 * lanes, last_width);
      } else {
        const hn::CappedTag<int8_t, size_t{vectors} * lanes> whole;
        store_tail(hn::LoadU(whole, row), whole, out, columns);
      }
    }
  }
};

template <class Dot, int rows, int vectors>
HWY_NOINLINE void run_tiles(const Product& p, int64_t first, int64_t end) {
  // The first tiles each fetch one line in every step of the next panel.
  const int64_t panel_bytes = p.steps * vectors * lanes * 4;
  const int64_t lines = p.prefetch ? vectors * lanes * 4 / 64 : 0;
  int64_t line = first == 0 ? 0 : lines;
  for (; first < end; first += rows, ++line) {
    const int count = static_cast<int>(std::min<int64_t>(rows, end - first));
    Tile<Dot, rows, vectors>::run(p, first, count, line < lines ? panel_bytes + line * 64 : 0);
  }
}

/// Full tiles, then the smallest tile that covers the rest.
template <class Dot, int vectors>
HWY_INLINE void multiply_panel(const Product& p) {
  constexpr int full = tile_rows(vectors);
  constexpr int large = (2 * full + 2) / 3;
  constexpr int small = (full + 2) / 3;
  const int64_t rest = p.rows % full > large ? 0 : p.rows % full;
  const int64_t first = p.rows - rest;
  if (first > 0) run_tiles<Dot, full, vectors>(p, 0, first);
  if (rest > small) return run_tiles<Dot, large, vectors>(p, first, p.rows);
  if (rest > 1) return run_tiles<Dot, small, vectors>(p, first, p.rows);
  if (rest == 1) run_tiles<Dot, 1, vectors>(p, first, p.rows);
}

template <class Dot>
void multiply(const Product& p) {
  if (p.columns <= lanes) return multiply_panel<Dot, 1>(p);
  if (p.columns <= 2 * lanes) return multiply_panel<Dot, 2>(p);
  if constexpr (panel_vectors == 4) {
    if (p.columns <= 3 * lanes) return multiply_panel<Dot, 3>(p);
    multiply_panel<Dot, 4>(p);
  }
}

}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();
