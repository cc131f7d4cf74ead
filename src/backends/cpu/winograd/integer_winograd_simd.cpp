// The transforms of Winograd's F(2 x 2, 3 x 3) in integers. Transformed inputs take 11 bits and
// transformed weights 13, so both fit int16.

#include <array>

#include "backends/cpu/simd/requantise.hpp"
#include "backends/cpu/simd/unroll.hpp"
#include "backends/cpu/winograd/integer_winograd_kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

/// Element `i` of the 1-D transform of four inputs.
HWY_INLINE Int16s integer_input_term(const Int16s (&d)[4], int i) {
  return i == 0 ? d[0] - d[2] : i == 1 ? d[1] + d[2] : i == 2 ? d[2] - d[1] : d[1] - d[3];
}

/// Element `i` of the doubled 1-D transform of three weights.
HWY_INLINE Int16s integer_weight_term(const Int16s (&g)[3], int i) {
  return i == 0   ? g[0] + g[0]
         : i == 1 ? g[0] + g[2] + g[1]
         : i == 2 ? g[0] + g[2] - g[1]
                  : g[2] + g[2];
}

/// Element `i` of the 1-D transform of four sums. A sum may have wrapped around, which is harmless
/// if the final result fits.
HWY_INLINE Ints integer_output_term(const Ints (&s)[4], int i) {
  return i == 0 ? s[0] + s[1] + s[2] : s[1] - s[2] - s[3];
}

template <class T>
HWY_INLINE void integer_winograd_input_as(const IntegerWinogradKernels::Input input,
                                          const std::byte* const* pixels, int16_t* to) {
  const hn::Rebind<T, decltype(d16)> narrow;
  // A constant tile transforms to 4 times that constant at position (1, 1), and to 0 elsewhere.
  const Int16s zero = hn::Set(d16, static_cast<int16_t>(4 * input.zero_point));
  for (int64_t c = 0; c < input.channels; c += int64_t{2} * lanes) {
    Int16s half[4][4];
    unroll<4>([&](int column) FALCONET_INLINE {
      Int16s line[4];
      unroll<4>([&](int row) FALCONET_INLINE {
        const auto* pixel = reinterpret_cast<const T*>(pixels[4 * row + column]);
        line[row] = hn::PromoteTo(d16, load(narrow, pixel + c, input.channels - c));
      });
      unroll<4>([&](int row)
                    FALCONET_INLINE { half[row][column] = integer_input_term(line, row); });
    });
    unroll<4, 4>([&](int row, int column) FALCONET_INLINE {
      const Int16s term = integer_input_term(half[row], column);
      hn::StoreU(row == 1 && column == 1 ? term - zero : term, d16,
                 to + (4 * row + column) * input.position_stride + c);
    });
  }
}

void integer_winograd_input(const IntegerWinogradKernels::Input& input,
                            const std::byte* const* pixels, int16_t* to) {
  if (input.dtype == DType::int8) return integer_winograd_input_as<int8_t>(input, pixels, to);
  integer_winograd_input_as<uint8_t>(input, pixels, to);
}

void integer_winograd_output(const IntegerWinogradKernels::Output& given) {
  const IntegerWinogradKernels::Output tile = given;
  const Requantiser requantiser(tile.output_params);
  const auto for_each_pixel = [&](const auto& write) FALCONET_INLINE {
    unroll<2, 2>([&](int row, int column) FALCONET_INLINE {
      if (row < tile.height && column < tile.width)
        write(2 * row + column, tile.to + row * tile.row_stride + column * tile.pixel_stride);
    });
  };
  for (int64_t c = 0; c < tile.channels; c += lanes) {
    Ints half[2][4];
    unroll<4>([&](int column) FALCONET_INLINE {
      Ints line[4];
      unroll<4>([&](int row) FALCONET_INLINE {
        line[row] = hn::LoadU(di, tile.from + (4 * row + column) * tile.position_stride + c);
      });
      unroll<2>([&](int row)
                    FALCONET_INLINE { half[row][column] = integer_output_term(line, row); });
    });
    Ints sums[4];
    unroll<4>([&](int pixel) FALCONET_INLINE {
      sums[pixel] = hn::ShiftRight<2>(integer_output_term(half[pixel / 2], pixel % 2)) +
                    hn::LoadU(di, tile.bias + c);
    });
    const int64_t left = tile.channels - c;
    if (tile.output_params.dtype == DType::int32) {
      for_each_pixel([&](int pixel, std::byte* to) FALCONET_INLINE {
        store(sums[pixel], di, reinterpret_cast<int32_t*>(to) + c, left);
      });
      continue;
    }
    const auto rounded = [&](int pixel) FALCONET_INLINE {
      return requantiser.round(hn::ConvertTo(df, sums[pixel]), hn::LoadU(df, tile.multipliers + c));
    };
    HWY_ALIGN int8_t bytes[4 * lanes];
    hn::Store(in_order(requantiser.narrow(rounded(0), rounded(1), rounded(2), rounded(3))), d8,
              bytes);
    for_each_pixel([&](int pixel, std::byte* to) FALCONET_INLINE {
      const hn::Rebind<int8_t, decltype(di)> narrow;
      store(hn::LoadU(narrow, bytes + pixel * lanes), narrow, reinterpret_cast<int8_t*>(to) + c,
            left);
    });
  }
}

template <int row>
void integer_winograd_weight_row(const int16_t* taps, int64_t count, int16_t* to) {
  for (int64_t i = 0; i < count; i += int64_t{2} * lanes) {
    Int16s half[3];
    unroll<3>([&](int column) FALCONET_INLINE {
      Int16s line[3];
      unroll<3>([&](int tap) FALCONET_INLINE {
        line[tap] = hn::LoadU(d16, taps + (3 * tap + column) * count + i);
      });
      half[column] = integer_weight_term(line, row);
    });
    unroll<4>([&](int column) FALCONET_INLINE {
      hn::StoreU(integer_weight_term(half, column), d16, to + column * count + i);
    });
  }
}

void integer_winograd_weights(const int16_t* taps, int64_t count, int row, int16_t* to) {
  constexpr std::array rows{integer_winograd_weight_row<0>, integer_winograd_weight_row<1>,
                            integer_winograd_weight_row<2>, integer_winograd_weight_row<3>};
  rows[row](taps, count, to);
}

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const IntegerWinogradKernels& kernels_for<IntegerWinogradKernels, this_isa>() {
  namespace here = FALCONET_SIMD_ISA;
  static constexpr IntegerWinogradKernels table{
      here::integer_winograd_input, here::integer_winograd_output, here::integer_winograd_weights};
  return table;
}

}  // namespace falconet::cpu
