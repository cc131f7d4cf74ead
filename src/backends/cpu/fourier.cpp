// FFT in float32: radix 2 for a power of two, and Bluestein's algorithm for any other length.

#include "ops/linear/fourier.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "backends/cpu/fourier_kernels.hpp"
#include "backends/cpu/secondary.hpp"
#include "backends/cpu/split.hpp"

namespace falconet::cpu {
namespace {

/// Beyond this, a table of twiddles for each pass would take more memory than it is worth.
constexpr int64_t longest = 1 << 15;
/// Below this even a power of two may not fill two vectors, and would take Bluestein's detour,
/// which in float32 leaves noise where the answer is zero. The scalar routine works in float64.
constexpr int64_t shortest = 32;

/// Array `index` of several that each have `count` numbers.
Parts parts_at(std::byte* memory, int64_t index, int64_t count) {
  float* re = reinterpret_cast<float*>(memory) + 2 * index * count;
  return {re, re + count};
}

/// Sets a number to exp(-2 pi i k / n).
void set_root(Parts numbers, int64_t at, int64_t k, int64_t n) {
  const double angle = -2 * std::numbers::pi * static_cast<double>(k % n) / static_cast<double>(n);
  numbers.re[at] = static_cast<float>(std::cos(angle));
  numbers.im[at] = static_cast<float>(std::sin(angle));
}

class Transform {
 public:
  Transform(int64_t length, const Target& target)
      : kernels_(kernels<FourierKernels>(target.isa)), length_(length) {
    const auto n = static_cast<uint64_t>(length);
    const uint64_t room = std::has_single_bit(n) ? n : std::bit_ceil(2 * n - 1);
    room_ = static_cast<int64_t>(room);
    passes_ = std::countr_zero(room);
    make_twiddles();
    if (room_ != length_) make_chirps();
  }

  size_t scratch_size() const { return 4 * room_ * sizeof(float); }
  double nanoseconds() const {
    return time_for(room_ * (passes_ + 8), room_ == length_ ? 0.1 : 0.2);
  }

  void apply(const float* x, float* y, bool inverse, std::byte* scratch) const {
    Parts z = parts_at(scratch, 0, room_);
    Parts spare = parts_at(scratch, 1, room_);
    kernels_.split(x, length_, inverse ? z.exchanged() : z);
    if (room_ == length_) {
      radix_2(z, spare);
    } else {
      convolve(z, spare);
    }
    kernels_.join(inverse ? z.exchanged() : z, length_,
                  inverse ? 1 / static_cast<float>(length_) : 1, y);
  }

 private:
  Parts twiddles(int pass) const { return parts_at(twiddles_.data(), pass, room_ / 2); }
  Parts chirp() const { return parts_at(chirps_.data(), 0, room_); }
  Parts filter() const { return parts_at(chirps_.data(), 1, room_); }

  void make_twiddles() {
    twiddles_ = Bytes::allocate(passes_ * room_ * sizeof(float));
    for (int64_t j = 0; j < room_ / 2; ++j) {
      set_root(twiddles(0), j, j, room_);
      for (int pass = 1; pass < passes_; ++pass) {
        twiddles(pass).re[j] = twiddles(0).re[j >> pass << pass];
        twiddles(pass).im[j] = twiddles(0).im[j >> pass << pass];
      }
    }
    reversed_.resize(room_);
    for (int32_t i = 1; i < room_; ++i)
      reversed_[i] = reversed_[i / 2] / 2 + ((i % 2) << (passes_ - 1));
  }

  void make_chirps() {
    chirps_ = Bytes::zeros(scratch_size());
    const Bytes scratch = Bytes::zeros(scratch_size());
    Parts z = parts_at(scratch.data(), 0, room_);
    Parts spare = parts_at(scratch.data(), 1, room_);
    const float share = 1 / static_cast<float>(room_);
    for (int64_t k = 0; k < length_; ++k) {
      set_root(chirp(), k, k * k, 2 * length_);
      z.re[k] = z.re[(room_ - k) % room_] = chirp().re[k] * share;
      z.im[k] = z.im[(room_ - k) % room_] = -chirp().im[k] * share;
    }
    radix_2(z, spare);
    std::copy_n(z.re, room_, filter().re);
    std::copy_n(z.im, room_, filter().im);
  }

  /// The two arrays take turns, and `z` is left naming the one with the result.
  void radix_2(Parts& z, Parts& spare) const {
    for (int pass = 0; pass < passes_; ++pass, std::swap(z, spare)) {
      kernels_.butterflies(z, twiddles(pass), room_ / 2, spare);
    }
    kernels_.reorder(z, reversed_.data(), room_, spare);
    std::swap(z, spare);
  }

  void convolve(Parts& z, Parts& spare) const {
    std::fill(z.re + length_, z.re + room_, 0.0F);
    std::fill(z.im + length_, z.im + room_, 0.0F);
    kernels_.multiply(z, chirp(), length_);
    radix_2(z, spare);
    kernels_.multiply(z, filter(), room_);
    z = z.exchanged();
    radix_2(z, spare);
    z = z.exchanged();
    kernels_.multiply(z, chirp(), length_);
  }

  const FourierKernels& kernels_;
  int64_t length_;
  int64_t room_;
  int passes_;
  Bytes twiddles_;
  Bytes chirps_;
  std::vector<int32_t> reversed_;
};

}  // namespace

void lower_fft(const Node& node, Lowering& lowering) {
  const Value x = node.inputs[0];
  const int64_t length = x.dim(-2);
  if (x.dtype() != DType::float32 || length < shortest || length > longest)
    return lower_scalar(node, lowering);
  const auto transform = lowering.context.weights.get<Transform>(
      Digest().mix("fft").mix(length).mix(lowering.target.name()),
      [&] { return Transform(length, lowering.target); });
  const int64_t rows = x.size() / (2 * length);
  add_split_step(lowering, node, "fft",
                 {rows, time_for(rows, transform->nanoseconds()), transform->scratch_size()},
                 [=, inverse = node.as<ops::FFT>()->inverse](const Buffers& buffers, Span share) {
                   for (int64_t at = share.begin * 2 * length; at < share.end * 2 * length;
                        at += 2 * length) {
                     transform->apply(buffers.input<float>(0) + at, buffers.output<float>() + at,
                                      inverse, buffers.scratch);
                   }
                 });
}

}  // namespace falconet::cpu
