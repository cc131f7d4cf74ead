// Lowers FFT. It uses radix 2 for a power of two, and Bluestein's algorithm for any other length.

#include "ops/linear/fourier.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "backends/cpu/fft/fft_kernels.hpp"
#include "backends/cpu/lowerings.hpp"
#include "backends/cpu/parallel_step.hpp"

namespace falconet::cpu {
namespace {

/// A shorter transform may not fill the two vectors that a pass needs. Padding it through
/// Bluestein's algorithm would, in float32, leave noise where the answer is zero. So it goes to the
/// reference kernel, which works in float64.
constexpr int64_t fft_min_simd_length = 32;

/// Returns array `index` of several that lie in `memory` and have `count` complex numbers each.
SplitComplex split_complex_at(std::byte* memory, int64_t index, int64_t count) {
  float* re = reinterpret_cast<float*>(memory) + 2 * index * count;
  return {re, re + count};
}

/// Sets a number to exp(-2 pi i k / n).
void set_root_of_unity(SplitComplex numbers, int64_t at, int64_t k, int64_t n) {
  const double angle = -2 * std::numbers::pi * static_cast<double>(k % n) / static_cast<double>(n);
  numbers.re[at] = static_cast<float>(std::cos(angle));
  numbers.im[at] = static_cast<float>(std::sin(angle));
}

/// The tables for transforms of one length, and the routine that applies them to one row.
class FftTransform {
 public:
  FftTransform(int64_t length, const Target& target)
      : kernels_(kernels<FftKernels>(target.isa)), length_(length) {
    const auto n = static_cast<uint64_t>(length);
    const uint64_t padded_length = std::has_single_bit(n) ? n : std::bit_ceil(2 * n - 1);
    padded_length_ = static_cast<int64_t>(padded_length);
    passes_ = std::countr_zero(padded_length);
    make_twiddles();
    if (padded_length_ != length_) make_chirps();
  }

  uint64_t scratch_size() const { return 4 * padded_length_ * sizeof(float); }
  double nanoseconds() const {
    return time_for(padded_length_ * (passes_ + tuning::fft_overhead_passes),
                    padded_length_ == length_ ? tuning::fft_radix_2_ns : tuning::fft_bluestein_ns);
  }

  void apply(const float* x, float* y, bool inverse, std::byte* scratch) const {
    SplitComplex z = split_complex_at(scratch, 0, padded_length_);
    SplitComplex spare = split_complex_at(scratch, 1, padded_length_);
    kernels_.split(x, length_, inverse ? z.swapped() : z);
    if (padded_length_ == length_) {
      radix_2(z, spare);
    } else {
      bluestein(z, spare);
    }
    kernels_.join(inverse ? z.swapped() : z, length_, inverse ? 1 / static_cast<float>(length_) : 1,
                  y);
  }

 private:
  SplitComplex twiddles(int pass) const {
    return split_complex_at(twiddles_.data(), pass, padded_length_ / 2);
  }
  SplitComplex chirp() const { return split_complex_at(chirps_.data(), 0, padded_length_); }
  SplitComplex filter() const { return split_complex_at(chirps_.data(), 1, padded_length_); }

  void make_twiddles() {
    twiddles_ = Bytes::allocate(passes_ * padded_length_ * sizeof(float));
    for (int64_t j = 0; j < padded_length_ / 2; ++j) {
      set_root_of_unity(twiddles(0), j, j, padded_length_);
      for (int pass = 1; pass < passes_; ++pass) {
        twiddles(pass).re[j] = twiddles(0).re[j >> pass << pass];
        twiddles(pass).im[j] = twiddles(0).im[j >> pass << pass];
      }
    }
    reversed_.resize(padded_length_);
    for (int32_t i = 1; i < padded_length_; ++i)
      reversed_[i] = reversed_[i / 2] / 2 + ((i % 2) << (passes_ - 1));
  }

  void make_chirps() {
    chirps_ = Bytes::zeros(scratch_size());
    const Bytes scratch = Bytes::zeros(scratch_size());
    SplitComplex z = split_complex_at(scratch.data(), 0, padded_length_);
    SplitComplex spare = split_complex_at(scratch.data(), 1, padded_length_);
    const float share = 1 / static_cast<float>(padded_length_);
    for (int64_t k = 0; k < length_; ++k) {
      set_root_of_unity(chirp(), k, k * k, 2 * length_);
      z.re[k] = z.re[(padded_length_ - k) % padded_length_] = chirp().re[k] * share;
      z.im[k] = z.im[(padded_length_ - k) % padded_length_] = -chirp().im[k] * share;
    }
    radix_2(z, spare);
    std::copy_n(z.re, padded_length_, filter().re);
    std::copy_n(z.im, padded_length_, filter().im);
  }

  /// Transforms `z`. The passes alternate between the two arrays, and `z` is left pointing to the
  /// one with the result.
  void radix_2(SplitComplex& z, SplitComplex& spare) const {
    for (int pass = 0; pass < passes_; ++pass, std::swap(z, spare)) {
      kernels_.butterflies(z, twiddles(pass), padded_length_ / 2, spare);
    }
    kernels_.reorder(z, reversed_.data(), padded_length_, spare);
    std::swap(z, spare);
  }

  /// Transforms `z` as a convolution with a chirp, which is done by two radix-2 transforms.
  void bluestein(SplitComplex& z, SplitComplex& spare) const {
    std::fill(z.re + length_, z.re + padded_length_, 0.0F);
    std::fill(z.im + length_, z.im + padded_length_, 0.0F);
    kernels_.multiply(z, chirp(), length_);
    radix_2(z, spare);
    kernels_.multiply(z, filter(), padded_length_);
    z = z.swapped();
    radix_2(z, spare);
    z = z.swapped();
    kernels_.multiply(z, chirp(), length_);
  }

  const FftKernels& kernels_;
  int64_t length_;
  int64_t padded_length_;
  int passes_;
  Bytes twiddles_;
  Bytes chirps_;
  std::vector<int32_t> reversed_;
};

}  // namespace

void lower_fft(const Node& node, StepBuilder& builder) {
  const Value x = node.inputs[0];
  const int64_t length = x.dim(-2);
  if (x.dtype() != DType::float32 || length < fft_min_simd_length ||
      length > tuning::fft_max_simd_length)
    return lower_to_reference(node, builder);
  const auto transform = builder.context.weights.get<FftTransform>(
      Digest().mix("fft").mix(length).mix(builder.target.name()),
      [&] { return FftTransform(length, builder.target); });
  const int64_t rows = x.size() / (2 * length);
  add_parallel_step(
      builder, node, "fft",
      {rows, time_for(rows, transform->nanoseconds()), transform->scratch_size()},
      [=, inverse = node.as<ops::FFT>()->inverse](const Buffers& buffers, IndexRange share) {
        for (int64_t at = share.begin * 2 * length; at < share.end * 2 * length; at += 2 * length) {
          transform->apply(buffers.input<float>(0) + at, buffers.output<float>() + at, inverse,
                           buffers.scratch);
        }
      });
}

}  // namespace falconet::cpu
