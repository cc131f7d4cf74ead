// FFT in float64: radix 2 for a power of two, and Bluestein's algorithm for any other length.

#include "ops/linear/fourier.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "backends/reference/kernels.hpp"
#include "backends/reference/numbers.hpp"
#include "base/sizes.hpp"

namespace falconet::reference {
namespace {

/// This stands in for std::complex, whose multiplication calls a library function to handle NaN.
struct Complex {
  double re = 0;
  double im = 0;

  Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
  Complex operator-(Complex z) const { return {re - z.re, im - z.im}; }
  Complex operator*(Complex z) const { return {re * z.re - im * z.im, re * z.im + im * z.re}; }
  Complex conjugate() const { return {re, -im}; }
};

/// exp(-2 pi i k / n)
Complex root_of_unity(int64_t k, int64_t n) {
  const double angle = -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n);
  return {std::cos(angle), std::sin(angle)};
}

/// The forward FFT of one length, with its twiddle factors and, if needed, Bluestein's tables.
class ForwardFft {
 public:
  explicit ForwardFft(int64_t length) : length_(length) {
    const auto n = static_cast<uint64_t>(length);
    padded_length_ = static_cast<int64_t>(std::has_single_bit(n) ? n : std::bit_ceil(2 * n - 1));
    Pacer pacer;
    twiddles_.reserve(padded_length_ / 2);
    pacer.for_each(padded_length_ / 2,
                   [&](int64_t k) { twiddles_.push_back(root_of_unity(k, padded_length_)); });
    if (padded_length_ == length_) return;
    filter_.reserve(padded_length_);
    pacer.for_each_range(padded_length_,
                         [&](int64_t /*begin*/, int64_t end) { filter_.resize(end); });
    chirp_.reserve(length);
    int64_t square = 0;
    pacer.for_each(length, [&](int64_t k) {
      chirp_.push_back(root_of_unity(square, 2 * length));
      filter_[k] = filter_[(padded_length_ - k) % padded_length_] =
          chirp_[k].conjugate() * Complex{1 / static_cast<double>(padded_length_)};
      square = (square + 2 * k + 1) % (2 * length);
    });
    radix_2(filter_.data(), pacer);
  }

  /// The number of elements that the array given to `apply` must have. It is a power of two.
  int64_t padded_length() const { return padded_length_; }

  size_t table_bytes() const { return heap_bytes(twiddles_, chirp_, filter_); }

  /// Transforms the first `length` elements of z in place.
  void apply(Complex* z, Pacer& pacer) const {
    if (padded_length_ == length_) return radix_2(z, pacer);
    // Since 2jk = j^2 + k^2 - (k - j)^2, the transform is a convolution between two chirps.
    pacer.for_each(padded_length_,
                   [&](int64_t k) { z[k] = k < length_ ? z[k] * chirp_[k] : Complex(); });
    radix_2(z, pacer);
    pacer.for_each(padded_length_, [&](int64_t k) { z[k] = (z[k] * filter_[k]).conjugate(); });
    radix_2(z, pacer);
    pacer.for_each(length_, [&](int64_t k) { z[k] = z[k].conjugate() * chirp_[k]; });
  }

 private:
  void radix_2(Complex* z, Pacer& pacer) const {
    int64_t reversed = 0;
    pacer.for_each(padded_length_, [&](int64_t i) {
      if (i < reversed) std::swap(z[i], z[reversed]);
      int64_t bit = padded_length_ / 2;
      for (; (reversed & bit) != 0; bit /= 2) reversed ^= bit;
      reversed ^= bit;
    });
    for (int64_t half = 1; half < padded_length_; half *= 2) {
      const int64_t step = padded_length_ / (2 * half);
      pacer.for_each(padded_length_ / 2, [&](int64_t butterfly) {
        const int64_t k = butterfly & (half - 1);
        Complex* pair = z + 2 * (butterfly - k);
        const Complex odd = pair[half + k] * twiddles_[k * step];
        pair[half + k] = pair[k] - odd;
        pair[k] = pair[k] + odd;
      });
    }
  }

  int64_t length_;
  int64_t padded_length_;
  std::vector<Complex> twiddles_;
  std::vector<Complex> chirp_;
  std::vector<Complex> filter_;
};

}  // namespace

PreparedKernel fft(const Node& node) {
  const Type& x = node.inputs[0].type();
  const int64_t length = x.shape[x.rank() - 2];
  const auto transform = std::make_shared<const ForwardFft>(length);
  // The inverse is the conjugate of the transform of the conjugate.
  const bool inverse = node.as<ops::FFT>()->inverse;
  const double sign = inverse ? -1 : 1;
  const double divisor = inverse ? static_cast<double>(length) : 1;
  const auto run = [=, dtype = x.dtype, size = x.size()](const Buffers& buffers) {
    auto* z = reinterpret_cast<Complex*>(buffers.scratch);
    Pacer pacer;
    for (int64_t start = 0; start < size; start += 2 * length) {
      pacer.for_each(length, [&](int64_t k) {
        z[k] = {load<double>(buffers.inputs[0], dtype, start + 2 * k),
                load<double>(buffers.inputs[0], dtype, start + 2 * k + 1) * sign};
      });
      transform->apply(z, pacer);
      pacer.for_each(length, [&](int64_t k) {
        store(buffers.outputs[0], dtype, start + 2 * k, z[k].re / divisor);
        store(buffers.outputs[0], dtype, start + 2 * k + 1, z[k].im / divisor * sign);
      });
    }
  };
  return {run, bytes_for<Complex>(transform->padded_length()), transform->table_bytes()};
}

}  // namespace falconet::reference
