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

/// Loads three components of the pixels from `x` on, of which `count` are left in the row. Chroma
/// samples are repeated. `rows` has each component's first sample in this row.
template <FramePacking packing, int components>
HWY_INLINE void load_components(const uint8_t* const* rows, int64_t x, int64_t count, Ints& a,
                                Ints& b, Ints& c) {
  const int64_t even_count = (count + 1) & ~int64_t{1};
  if constexpr (packing == FramePacking::interleaved && components == 4) {
    const Ints words = load_frame_bytes<int32_t>(rows[0] + 4 * x, 4 * count);
    a = component_of(words, 0);
    b = component_of(words, 1);
    c = component_of(words, 2);
  } else if constexpr (packing == FramePacking::interleaved) {
    const uint8_t* from = rows[0] + 3 * x;
    uint8_t tail[3 * lanes];
    if (count < lanes) {
      std::memset(tail, 0, sizeof tail);
      from = static_cast<const uint8_t*>(std::memcpy(tail, from, 3 * count));
    }
    const hn::Rebind<uint8_t, decltype(di)> d8;
    hn::Vec<decltype(d8)> first, second, third;
    hn::LoadInterleaved3(d8, from, first, second, third);
    a = hn::PromoteTo(di, first);
    b = hn::PromoteTo(di, second);
    c = hn::PromoteTo(di, third);
  } else if constexpr (packing == FramePacking::planar) {
    const auto twice = hn::IndicesFromVec(di, hn::ShiftRight<1>(hn::Iota(di, 0)));
    a = load_widened(rows[0] + x, count);
    b = hn::TableLookupLanes(load_widened(rows[1] + x / 2, even_count / 2), twice);
    c = hn::TableLookupLanes(load_widened(rows[2] + x / 2, even_count / 2), twice);
  } else if constexpr (packing == FramePacking::semi_planar) {
    const Ints chroma = load_widened(rows[1] + x, even_count);
    a = load_widened(rows[0] + x, count);
    b = hn::DupEven(chroma);
    c = hn::DupOdd(chroma);
  } else {
    const Ints pairs =
        hn::PromoteTo(di, load_frame_bytes<uint16_t>(rows[0] + 2 * x, 2 * even_count));
    a = component_of(pairs, 0);
    b = hn::DupEven(hn::ShiftRight<8>(pairs));
    c = hn::DupOdd(hn::ShiftRight<8>(pairs));
  }
}

HWY_INLINE Ints converted_component(const ops::ColourConversion& conversion, int component, Ints a,
                                    Ints b, Ints c) {
  const auto& weights = conversion.weights[component];
  Ints sum =
      hn::Add(hn::Set(di, conversion.biases[component]), hn::Mul(a, hn::Set(di, weights[0])));
  sum = hn::Add(sum, hn::Mul(b, hn::Set(di, weights[1])));
  sum = hn::Add(sum, hn::Mul(c, hn::Set(di, weights[2])));
  const Ints level = hn::ShiftRight<ops::ColourConversion::shift>(sum);
  return hn::Min(hn::Max(level, hn::Zero(di)), hn::Set(di, 255));
}

HWY_INLINE Ints packed_pixels(Ints a, Ints b, Ints c) {
  return hn::Or(a, hn::Or(hn::ShiftLeft<8>(b), hn::ShiftLeft<16>(c)));
}

template <FramePacking packing, int components = 3>
void read_three_components(const uint8_t* const* first_samples, int64_t width,
                           const ops::ColourConversion* given, uint32_t* pixels) {
  // These copies can't alias the pixels, so they stay in registers.
  const uint8_t* const rows[] = {first_samples[0], first_samples[1], first_samples[2]};
  const ops::ColourConversion conversion = given != nullptr ? *given : ops::ColourConversion();
  for (int64_t x = 0; x < width; x += lanes) {
    Ints a, b, c;
    load_components<packing, components>(rows, x, width - x, a, b, c);
    if (given == nullptr) {
      store_pixels(packed_pixels(a, b, c), pixels + x);
      continue;
    }
    a = hn::Max(a, hn::Set(di, conversion.black));
    store_pixels(packed_pixels(converted_component(conversion, 0, a, b, c),
                               converted_component(conversion, 1, a, b, c),
                               converted_component(conversion, 2, a, b, c)),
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
  if (planes.packing == FramePacking::semi_planar) {
    read_three_components<FramePacking::semi_planar>(rows, width, conversion, pixels);
  } else if (planes.packing == FramePacking::planar) {
    read_three_components<FramePacking::planar>(rows, width, conversion, pixels);
  } else if (planes.packing == FramePacking::yuyv) {
    read_three_components<FramePacking::yuyv>(rows, width, conversion, pixels);
  } else if (planes.components == 3) {
    read_three_components<FramePacking::interleaved>(rows, width, conversion, pixels);
  } else if (planes.components == 1) {
    for (int64_t x = 0; x < width; x += lanes)
      store_pixels(load_widened(rows[0] + x, width - x), pixels + x);
  } else if (conversion != nullptr) {
    read_three_components<FramePacking::interleaved, 4>(rows, width, conversion, pixels);
  } else {
    std::memcpy(pixels, rows[0], 4 * width);
  }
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
    hn::StoreU(hn::Div(levels, hn::Set(df, 255)), df, fractions + at);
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
