#pragma once

// The one matrix microkernel. `Dot` supplies its multiply-add:
//
//   using Lane = float or int32_t;
//   static Vec add_product(Vec sum, Vec a, Vec b);

#include <algorithm>

#include "backends/cpu/simd/requantise.hpp"
#include "backends/cpu/simd/unroll.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {

constexpr int panel_vectors = this_isa == Isa::avx512 ? 4 : 2;

/// The sums of `rows` rows by `vectors` vectors of columns, held in registers.
template <class Dot, int rows, int vectors>
class Tile {
 public:
  HWY_INLINE void multiply(const Product& p, int64_t first, const std::byte* upcoming) {
    const std::byte* a[rows];
    unroll<rows>([&](int i) FALCONET_INLINE {
      a[i] = p.a + p.row_offsets[first + i];
      // Hides how the pointer was made, or the compiler adds it up again at every step.
      asm("" : "+r"(a[i]));
    });
    each([&](Vec& sum, int, int j)
             FALCONET_INLINE { sum = hn::LoadU(d, static_cast<const Lane*>(p.bias) + j * lanes); });

    const auto* b = reinterpret_cast<const Lane*>(p.panel);
    const int32_t* offset = p.step_offsets;
    const int32_t* const end = offset + p.steps;
    do {
      Vec columns[vectors];
      unroll<vectors>([&](int j) FALCONET_INLINE { columns[j] = hn::LoadU(d, b + j * lanes); });
      if constexpr (vectors > 1) __builtin_prefetch(std::exchange(upcoming, upcoming + 64), 0, 2);
      const int64_t at = *offset;
      unroll<rows>([&](int i) FALCONET_INLINE {
        Lane group;
        std::memcpy(&group, a[i] + at, sizeof group);
        const Vec repeated = hn::Set(d, group);
        unroll<vectors>([&](int j) FALCONET_INLINE {
          sums_[i][j] = Dot::add_product(sums_[i][j], repeated, columns[j]);
        });
      });
      b += vectors * lanes;
    } while (++offset != end);
  }

  HWY_INLINE void finish_floats(const Product& p, int64_t first) {
    if (p.ahead != 0) {
      fetch(p.out + first * p.out_stride + p.ahead, p.out_stride);
      if (p.residual != nullptr)
        fetch(p.residual + first * p.residual_stride + p.ahead / 4, p.residual_stride);
    }
    if (p.residual != nullptr) {
      const float* residual = p.residual + first * p.residual_stride;
      each([&](Vec& sum, int i, int j) FALCONET_INLINE {
        const float* from = residual + i * p.residual_stride + j * lanes;
        sum += j < vectors - 1 ? hn::LoadU(d, from) : load_tail(d, from, last_width(p));
      });
    }
    // A bound costs as much as a step, which matters where there are only 16 or 24 of those.
    if (p.finish.low > -infinity) {
      each([low = hn::Set(d, p.finish.low)](Vec& sum, int, int)
               FALCONET_INLINE { sum = at_least(sum, low); });
    }
    if (p.finish.high < infinity) {
      each([high = hn::Set(d, p.finish.high)](Vec& sum, int, int)
               FALCONET_INLINE { sum = at_most(sum, high); });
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
  using Lane = typename Dot::Lane;
  using Vec = hn::Vec<hn::ScalableTag<Lane>>;
  static constexpr hn::ScalableTag<Lane> d{};

  static HWY_INLINE int last_width(const Product& p) { return p.columns - (vectors - 1) * lanes; }

  template <class T>
  static HWY_INLINE void fetch(const T* from, int64_t stride) {
    unroll<rows, (vectors * lanes + 15) / 16>([&](int i, int line) FALCONET_INLINE {
      __builtin_prefetch(from + i * stride + line * (64 / sizeof(T)), 0, 2);
    });
  }

  template <class F>
  HWY_INLINE void each(const F& f) {
    unroll<rows, vectors>([&](int i, int j) FALCONET_INLINE { f(sums_[i][j], i, j); });
  }

  HWY_INLINE void store_sums(const Product& p, int64_t first) {
    std::byte* const out = p.out + first * p.out_stride;
    each([out, stride = p.out_stride, width = last_width(p)](Vec& sum, int i, int j)
             FALCONET_INLINE {
               Lane* to = reinterpret_cast<Lane*>(out + i * stride) + j * lanes;
               j < vectors - 1 ? hn::StoreU(sum, d, to) : store_tail(sum, d, to, width);
             });
  }

  Vec sums_[rows][vectors];
};

template <class Dot, int rows, int vectors>
HWY_NOINLINE void run_tiles(const Product& p, int64_t first, int64_t end) {
  const auto tiles = [&](const auto& finish) FALCONET_INLINE {
    // Each tile fetches a line in every step, until all that is to come is under way.
    size_t fetched = (first + 5) / 6 * p.steps * 64;
    for (; first < end; first += rows, fetched += p.steps * 64) {
      Tile<Dot, rows, vectors> tile;
      tile.multiply(p, first, fetched < p.upcoming.size() ? &p.upcoming[fetched] : p.panel);
      finish(tile);
    }
  };
  if constexpr (std::is_same_v<typename Dot::Lane, float>) {
    tiles([&](auto& tile) FALCONET_INLINE { tile.finish_floats(p, first); });
  } else {
    const Requantiser requantiser(p.finish);
    tiles([&](auto& tile) FALCONET_INLINE { tile.finish_integers(p, first, requantiser); });
  }
}

/// Full tiles, which use most of the vector registers, and then smaller ones for the rest.
template <class Dot, int vectors>
HWY_INLINE void multiply_panel(const Product& p) {
  constexpr int full = vectors == panel_vectors ? 6 : 8;
  int64_t first = p.rows / full * full;
  if (first > 0) run_tiles<Dot, full, vectors>(p, 0, first);
  // A tile that overlaps the rows before it is quicker than two or three small ones.
  const bool may_repeat = static_cast<const void*>(p.residual) != p.out;
  if (first > 0 && p.rows - first > 4 && may_repeat)
    return run_tiles<Dot, full, vectors>(p, p.rows - full, p.rows);
  for (; p.rows - first > (may_repeat ? 2 : 3) && p.rows >= 4; first += 4) {
    first = std::min(first, p.rows - 4);
    run_tiles<Dot, 4, vectors>(p, first, first + 4);
  }
  if (p.rows - first >= 2) run_tiles<Dot, 2, vectors>(p, first, first + 2);
  if (p.rows > first && (p.rows - first) % 2 == 1)
    run_tiles<Dot, 1, vectors>(p, p.rows - 1, p.rows);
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
