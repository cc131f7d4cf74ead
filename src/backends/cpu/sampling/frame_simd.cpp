// The kernels for ReadFrame: unpacking and converting a frame's rows, and resampling them.

#include "backends/cpu/sampling/frame_kernels.hpp"
#include "backends/cpu/simd/vector.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

using FramePacking = ops::FramePlanes::Packing;

HWY_INLINE Ints load_pixels(const uint32_t* pixels) {
  return hn::LoadU(di, reinterpret_cast<const int32_t*>(pixels));
}

HWY_INLINE void store_pixels(Ints words, uint32_t* pixels) {
  hn::StoreU(words, di, reinterpret_cast<int32_t*>(pixels));
}

HWY_INLINE Ints component_of(Ints words, int component) {
  return hn::And(hn::ShiftRightSame(words, 8 * component), hn::Set(di, 0xFF));
}

/// Loads a vector of T from memory that has no alignment, and of which only `bytes` may be read.
template <class T>
HWY_INLINE auto load_frame_bytes(const uint8_t* from, int64_t bytes) {
  const hn::Rebind<T, decltype(di)> d;
  return hn::BitCast(d, load(hn::Repartition<uint8_t, decltype(d)>(), from, bytes));
}

/// Loads up to `lanes` pairs of bytes, as a vector of the first of each and one of the second.
HWY_INLINE void load_byte_pairs(const uint8_t* from, int64_t bytes, Ints& first, Ints& second) {
  const Ints pairs = hn::PromoteTo(di, load_frame_bytes<uint16_t>(from, bytes));
  first = component_of(pairs, 0);
  second = hn::ShiftRight<8>(pairs);
}

HWY_INLINE Ints packed_pixels(Ints a, Ints b, Ints c) {
  return hn::Or(a, hn::Or(hn::ShiftLeft<8>(b), hn::ShiftLeft<16>(c)));
}

/// The part of a converted component's sum that doesn't depend on the first component.
HWY_INLINE Ints colour_term(const ops::ColourConversion& conversion, int component, Ints b,
                            Ints c) {
  const auto& weights = conversion.weights[component];
  const Ints sum =
      hn::Add(hn::Mul(b, hn::Set(di, weights[0])), hn::Mul(c, hn::Set(di, weights[1])));
  return hn::Add(sum, hn::Set(di, conversion.biases[component]));
}

HWY_INLINE Ints first_term(const ops::ColourConversion& conversion, Ints a) {
  return hn::Mul(hn::Max(a, hn::Set(di, conversion.black)), hn::Set(di, conversion.first_weight));
}

HWY_INLINE Ints colour_level(Ints first, Ints others) {
  const Ints level = hn::ShiftRight<ops::ColourConversion::shift>(hn::Add(first, others));
  return hn::Min(hn::Max(level, hn::Zero(di)), hn::Set(di, 255));
}

/// Converts pixels in pairs, which share the work on their chroma. `first_samples` has each
/// component's first sample in the row.
template <FramePacking packing>
void read_yuv_row(const uint8_t* const* first_samples, int64_t width,
                  const ops::ColourConversion& given, uint32_t* pixels) {
  // These copies can't alias the pixels, so they stay in registers.
  const uint8_t* const rows[] = {first_samples[0], first_samples[1], first_samples[2]};
  const ops::ColourConversion conversion = given;
  for (int64_t x = 0; x < width; x += 2 * lanes) {
    const int64_t pairs = (width - x + 1) / 2;
    Ints even, odd, b, c;
    if constexpr (packing == FramePacking::yuyv) {
      const Ints words = load_frame_bytes<int32_t>(rows[0] + 2 * x, 4 * pairs);
      even = component_of(words, 0);
      b = component_of(words, 1);
      odd = component_of(words, 2);
      c = component_of(words, 3);
    } else if constexpr (packing == FramePacking::planar) {
      load_byte_pairs(rows[0] + x, width - x, even, odd);
      b = load_widened(rows[1] + x / 2, pairs);
      c = load_widened(rows[2] + x / 2, pairs);
    } else {
      load_byte_pairs(rows[0] + x, width - x, even, odd);
      load_byte_pairs(rows[1] + x, 2 * pairs, b, c);
    }
    const Ints red = colour_term(conversion, 0, b, c), green = colour_term(conversion, 1, b, c);
    const Ints blue = colour_term(conversion, 2, b, c);
    even = first_term(conversion, even);
    odd = first_term(conversion, odd);
    hn::StoreInterleaved2(
        packed_pixels(colour_level(even, red), colour_level(even, green), colour_level(even, blue)),
        packed_pixels(colour_level(odd, red), colour_level(odd, green), colour_level(odd, blue)),
        di, reinterpret_cast<int32_t*>(pixels + x));
  }
}

void read_three_byte_row(const uint8_t* row, int64_t width, uint32_t* pixels) {
  const hn::Rebind<uint8_t, decltype(di)> d8;
  uint8_t tail[3 * lanes] = {};
  for (int64_t x = 0; x < width; x += lanes) {
    const uint8_t* from = row + 3 * x;
    if (width - x < lanes) from = static_cast<uint8_t*>(std::memcpy(tail, from, 3 * (width - x)));
    hn::Vec<decltype(d8)> a, b, c;
    hn::LoadInterleaved3(d8, from, a, b, c);
    store_pixels(packed_pixels(hn::PromoteTo(di, a), hn::PromoteTo(di, b), hn::PromoteTo(di, c)),
                 pixels + x);
  }
}

void convert_pixels(const ops::ColourConversion& given, int64_t width, uint32_t* pixels) {
  const ops::ColourConversion conversion = given;
  for (int64_t x = 0; x < width; x += lanes) {
    const Ints words = load_pixels(pixels + x);
    const Ints a = first_term(conversion, component_of(words, 0));
    const Ints b = component_of(words, 1), c = component_of(words, 2);
    store_pixels(packed_pixels(colour_level(a, colour_term(conversion, 0, b, c)),
                               colour_level(a, colour_term(conversion, 1, b, c)),
                               colour_level(a, colour_term(conversion, 2, b, c))),
                 pixels + x);
  }
}

void read_frame_row(const ops::FramePlanes& planes, const ops::ColourConversion* conversion,
                    const uint8_t* frame, int64_t y, uint32_t* pixels) {
  const uint8_t* rows[4] = {};
  for (int component = 0; component < planes.components; ++component) {
    const ops::FramePlanes::Samples samples = planes.samples(component);
    rows[component] = frame + samples.offset + (y >> samples.y_shift) * samples.stride;
  }
  const int64_t width = planes.width;
  switch (planes.packing) {
    case FramePacking::semi_planar:
      return read_yuv_row<FramePacking::semi_planar>(rows, width, *conversion, pixels);
    case FramePacking::planar:
      return read_yuv_row<FramePacking::planar>(rows, width, *conversion, pixels);
    case FramePacking::yuyv:
      return read_yuv_row<FramePacking::yuyv>(rows, width, *conversion, pixels);
    case FramePacking::interleaved: break;
  }
  if (planes.components == 4) std::memcpy(pixels, rows[0], 4 * width);
  if (planes.components == 3) read_three_byte_row(rows[0], width, pixels);
  for (int64_t x = 0; planes.components == 1 && x < width; x += lanes)
    store_pixels(load_widened(rows[0] + x, width - x), pixels + x);
  if (conversion != nullptr) convert_pixels(*conversion, width, pixels);
}

HWY_INLINE Ints blended_row(const PixelTaps& taps, int row, int component, int64_t x) {
  const Ints left = hn::Mul(component_of(load_pixels(taps.pixels[row][0] + x), component),
                            hn::LoadU(di, taps.column_weights[0] + x));
  const Ints right = hn::Mul(component_of(load_pixels(taps.pixels[row][1] + x), component),
                             hn::LoadU(di, taps.column_weights[1] + x));
  const Ints across = hn::ShiftRight<4>(hn::Add(left, right));
  return hn::ShiftRight<16>(hn::Mul(across, hn::Set(di, taps.row_weights[row])));
}

void blend_pixels(const PixelTaps& given, int components, int64_t count, uint32_t* pixels) {
  const PixelTaps taps = given;
  for (int64_t x = 0; x < count; x += lanes) {
    Ints words = hn::Zero(di);
    for (int component = 0; component < components; ++component) {
      const Ints sum =
          hn::Add(blended_row(taps, 0, component, x), blended_row(taps, 1, component, x));
      const Ints level = hn::ShiftRight<2>(hn::Add(sum, hn::Set(di, 2)));
      words = hn::Or(words, hn::ShiftLeftSame(level, 8 * component));
    }
    store_pixels(words, pixels + x);
  }
}

void filter_frame_columns(const uint32_t* pixels, int64_t width, const ops::ResizeAxis& columns,
                          float* fractions, float* sums) {
  const auto* samples = reinterpret_cast<const uint8_t*>(pixels);
  for (int64_t at = 0; at < 4 * width; at += lanes) {
    const Floats levels = hn::ConvertTo(df, load_widened(samples + at));
    hn::StoreU(levels / hn::Set(df, 255), df, fractions + at);
  }
  const hn::FixedTag<float, 4> d;
  const int32_t* sources = columns.sources.data();
  const int32_t* const end = sources + columns.sources.size();
  const float* weights = columns.weights.data();
  const int taps = columns.taps;
  for (; sources < end; sources += taps, weights += taps, sums += 4) {
    auto sum = hn::Zero(d);
    for (int tap = 0; tap < taps; ++tap) {
      const auto pixel = hn::LoadU(d, fractions + 4 * int64_t{sources[tap]});
      sum = hn::Add(sum, hn::Mul(pixel, hn::Set(d, weights[tap])));
    }
    hn::StoreU(sum, d, sums);
  }
}

void filter_frame_rows(const float* const* rows, const float* weights, int taps, int64_t count,
                       uint32_t* pixels) {
  for (int64_t at = 0; at < 4 * count; at += lanes) {
    Floats sum = hn::Zero(df);
    for (int tap = 0; tap < taps; ++tap) {
      const Floats row = load(df, rows[tap] + at, 4 * count - at);
      sum = hn::Add(sum, hn::Mul(row, hn::Set(df, weights[tap])));
    }
    const Floats level = hn::Mul(clamped(sum, hn::Zero(df), hn::Set(df, 1)), hn::Set(df, 255));
    store_narrowed(hn::ConvertTo(di, hn::Add(level, hn::Set(df, 0.5F))),
                   reinterpret_cast<uint8_t*>(pixels) + at);
  }
}

constexpr FrameKernels frame_kernels{read_frame_row, blend_pixels, filter_frame_columns,
                                     filter_frame_rows};

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const FrameKernels& kernels_for<FrameKernels, this_isa>() {
  return FALCONET_SIMD_ISA::frame_kernels;
}

}  // namespace falconet::cpu
