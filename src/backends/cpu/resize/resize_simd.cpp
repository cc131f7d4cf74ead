// The kernels for a Resize that interpolates. They round each multiply and each add separately,
// which gives every instruction set the same bits.

#include "backends/cpu/resize/resize_kernels.hpp"
#include "backends/cpu/simd/lanes.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

template <class T>
HWY_INLINE Floats load_weighted(const T* from, int64_t count, float weight) {
  return hn::Mul(as_floats(load_lanes(from, count)), hn::Set(df, weight));
}

template <class T>
void filter_rows(const std::byte* image, const int32_t* offsets, const float* weights, int64_t taps,
                 int64_t length, float* row) {
  const T* x = reinterpret_cast<const T*>(image);
  for (int64_t at = 0; at < length; at += lanes) {
    Floats sum = load_weighted(x + offsets[0] + at, length - at, weights[0]);
    for (int64_t tap = 1; tap < taps; ++tap) {
      sum = hn::Add(sum, load_weighted(x + offsets[tap] + at, length - at, weights[tap]));
    }
    hn::Store(sum, df, row + at);
  }
}

/// `fixed_taps` is 2 for linear filters, or else 0.
template <class T, int fixed_taps>
void filter_pixels(const float* row, const ResizeFilter& columns, int64_t channels,
                   const ResultFormat& result_format, std::byte* results) {
  const ResultFormat format = result_format;
  const int64_t taps = fixed_taps > 0 ? fixed_taps : columns.taps;
  const int32_t* offsets = columns.offsets.data();
  const float* weights = columns.weights.data();
  T* pixel = reinterpret_cast<T*>(results);
  const T* end = pixel + columns.extent * channels;
  for (; pixel < end; pixel += channels, offsets += taps, weights += taps) {
    const float* first = row + offsets[0];
    const float* last = row + offsets[taps - 1];
    const float first_weight = weights[0];
    const float last_weight = weights[taps - 1];
    for (int64_t at = 0; at < channels; at += lanes) {
      Floats sum = load_weighted(first + at, lanes, first_weight);
      for (int64_t tap = 1; tap < taps - 1; ++tap) {
        sum = hn::Add(sum, load_weighted(row + offsets[tap] + at, lanes, weights[tap]));
      }
      if (taps > 1) sum = hn::Add(sum, load_weighted(last + at, lanes, last_weight));
      store_result(sum, format, pixel + at, end - pixel - at);
    }
  }
}

template <class T>
void filter_elements(const float* row, const ResizeFilter& columns, int64_t /*channels*/,
                     const ResultFormat& result_format, std::byte* results) {
  const ResultFormat format = result_format;
  const int64_t extent = columns.extent;
  for (int64_t at = 0; at < extent; at += lanes) {
    Floats sum = hn::Zero(df);
    for (int64_t entry = at; entry < columns.taps * extent; entry += extent) {
      const Floats x = hn::GatherIndex(df, row, hn::LoadU(di, columns.offsets.data() + entry));
      sum = hn::Add(sum, hn::Mul(x, hn::LoadU(df, columns.weights.data() + entry)));
    }
    store_result(sum, format, reinterpret_cast<T*>(results) + at, extent - at);
  }
}

VerticalFilterFunction choose_rows(DType source) {
  return with_stored_type(source,
                          []<class T>(T) -> VerticalFilterFunction { return filter_rows<T>; });
}

HorizontalFilterFunction choose_pixels(DType result, int64_t taps) {
  return with_stored_type(result, [&]<class T>(T) -> HorizontalFilterFunction {
    return taps == 2 ? filter_pixels<T, 2> : filter_pixels<T, 0>;
  });
}

HorizontalFilterFunction choose_elements(DType result) {
  return with_stored_type(
      result, []<class T>(T) -> HorizontalFilterFunction { return filter_elements<T>; });
}

constexpr ResizeKernels resize_kernels{choose_rows, choose_pixels, choose_elements};

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const ResizeKernels& kernels_for<ResizeKernels, this_isa>() {
  return FALCONET_SIMD_ISA::resize_kernels;
}

}  // namespace falconet::cpu
