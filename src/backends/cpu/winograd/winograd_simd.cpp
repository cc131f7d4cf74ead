// The Winograd transforms. Each applies a 1-D transform down the columns of a tile and then along
// its rows. F(4, 3) interpolates at 0, 1, -1, 2, -2 and infinity, and F(2, 3) at 0, 1, -1 and
// infinity.

#include <algorithm>

#include "backends/cpu/simd/math.hpp"
#include "backends/cpu/winograd/winograd_kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

/// a * k + b
HWY_INLINE Floats scale_add(Floats a, float k, Floats b) { return hn::MulAdd(a, splat(k), b); }

HWY_INLINE void transform_input(const Floats (&d)[4], Floats (&v)[4]) {
  v[0] = d[0] - d[2];
  v[1] = d[1] + d[2];
  v[2] = d[2] - d[1];
  v[3] = d[1] - d[3];
}

HWY_INLINE void transform_input(const Floats (&d)[6], Floats (&v)[6]) {
  const Floats even_one = scale_add(d[2], -4, d[4]);
  const Floats odd_one = scale_add(d[1], -4, d[3]);
  const Floats even_two = d[4] - d[2];
  const Floats odd_two = d[3] - d[1];
  v[0] = scale_add(d[0] - d[2], 4, even_two);
  v[1] = even_one + odd_one;
  v[2] = even_one - odd_one;
  v[3] = scale_add(odd_two, 2, even_two);
  v[4] = scale_add(odd_two, -2, even_two);
  v[5] = scale_add(odd_two, -4, d[5] - d[3]);
}

HWY_INLINE void transform_output(const Floats (&s)[4], Floats (&y)[2]) {
  y[0] = s[0] + s[1] + s[2];
  y[1] = s[1] - s[2] - s[3];
}

HWY_INLINE void transform_output(const Floats (&s)[6], Floats (&y)[4]) {
  const Floats even_one = s[1] + s[2];
  const Floats odd_one = s[1] - s[2];
  const Floats even_two = s[3] + s[4];
  const Floats odd_two = s[3] - s[4];
  y[0] = s[0] + even_one + even_two;
  y[1] = scale_add(odd_two, 2, odd_one);
  y[2] = scale_add(even_two, 4, even_one);
  y[3] = scale_add(odd_two, 8, odd_one) + s[5];
}

HWY_INLINE void transform_weights(const Floats (&g)[3], Floats (&u)[4]) {
  u[0] = g[0];
  u[1] = (g[0] + g[2] + g[1]) * splat(0.5F);
  u[2] = (g[0] + g[2] - g[1]) * splat(0.5F);
  u[3] = g[2];
}

HWY_INLINE void transform_weights(const Floats (&g)[3], Floats (&u)[6]) {
  u[0] = g[0] * splat(0.25F);
  u[1] = (g[0] + g[2] + g[1]) * splat(-1.0F / 6);
  u[2] = (g[0] + g[2] - g[1]) * splat(-1.0F / 6);
  u[3] = scale_add(g[1], 2, scale_add(g[2], 4, g[0])) * splat(1.0F / 24);
  u[4] = scale_add(g[1], -2, scale_add(g[2], 4, g[0])) * splat(1.0F / 24);
  u[5] = g[2];
}

/// Applies a 1-D `transform` along both axes. It reads a `from` x `from` square of vectors through
/// `read(row, column)`, and passes the `to` x `to` results to `write(row, column, vector)`.
template <int from, int to, void (*transform)(const Floats (&)[from], Floats (&)[to]), class Read,
          class Write>
HWY_INLINE void transform_square(const Read& read, const Write& write) {
  Floats half[to][from];
  Floats line[from];
  Floats result[to];
  HWY_UNROLL(6)
  for (int column = 0; column < from; ++column) {
    HWY_UNROLL(6)
    for (int row = 0; row < from; ++row) line[row] = read(row, column);
    transform(line, result);
    HWY_UNROLL(6)
    for (int row = 0; row < to; ++row) half[row][column] = result[row];
  }
  HWY_UNROLL(6)
  for (int row = 0; row < to; ++row) {
    transform(half[row], result);
    HWY_UNROLL(6)
    for (int column = 0; column < to; ++column) write(row, column, result[column]);
  }
}

template <int n>
void winograd_input(const float* const* pixels, int64_t channels, float* start, int64_t stride,
                    int64_t chunk_stride) {
  constexpr int64_t chunk = WinogradTransforms::chunk;
  for (int64_t c = 0; c < channels; c += lanes) {
    float* to = start + c / chunk * chunk_stride + c % chunk;
    const int64_t count = std::min<int64_t>(lanes, channels - c);
    transform_square<n, n, transform_input>(
        [&](int row, int column)
            HWY_ATTR { return load_tail(df, pixels[row * n + column] + c, count); },
        [&](int row, int column, Floats v)
            HWY_ATTR { hn::Store(v, df, to + (row * n + column) * stride); });
  }
}

template <int n>
void winograd_output(const WinogradTransforms::Output& given) {
  const WinogradTransforms::Output tile = given;
  const Floats low = splat(tile.output_params.low);
  const Floats high = splat(tile.output_params.high);
  for (int64_t c = 0; c < tile.channels; c += lanes) {
    const int64_t count = std::min<int64_t>(lanes, tile.channels - c);
    const Floats bias = load_tail(df, tile.bias + c, count);
    transform_square<n, n - 2, transform_output>(
        [&](int row, int column) HWY_ATTR {
          const Floats v = hn::Load(df, tile.from + (row * n + column) * tile.position_stride + c);
          // Position (1, 1) reaches every output with a factor of 1, so the bias is added only
          // there.
          return row == 1 && column == 1 ? v + bias : v;
        },
        [&](int row, int column, Floats v) HWY_ATTR {
          if (row >= tile.height || column >= tile.width) return;
          if (tile.residual != nullptr) {
            v += load_tail(df,
                           tile.residual + row * tile.residual_row_stride +
                               column * tile.residual_pixel_stride + c,
                           count);
          }
          store_tail(clamped(v, low, high), df,
                     tile.to + row * tile.row_stride + column * tile.pixel_stride + c, count);
        });
  }
}

template <int n>
void winograd_weights(const float* from, int64_t count, float* to, int64_t stride) {
  for (int64_t i = 0; i < count; i += lanes) {
    transform_square<3, n, transform_weights>(
        [&](int row, int column)
            HWY_ATTR { return hn::LoadU(df, from + (row * 3 + column) * count + i); },
        [&](int row, int column, Floats v)
            HWY_ATTR { hn::StoreU(v, df, to + (row * n + column) * stride + i); });
  }
}

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const WinogradKernels& kernels_for<WinogradKernels, this_isa>() {
  namespace here = FALCONET_SIMD_ISA;
  static constexpr WinogradKernels table{
      {here::winograd_input<4>, here::winograd_output<4>, here::winograd_weights<4>},
      {here::winograd_input<6>, here::winograd_output<6>, here::winograd_weights<6>}};
  return table;
}

}  // namespace falconet::cpu
