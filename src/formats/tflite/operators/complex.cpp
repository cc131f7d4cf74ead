// RFFT2D, REAL, IMAG and COMPLEX_ABS.

#include "formats/tflite/operators/complex.hpp"

#include <array>

#include "formats/tflite/operator.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/fourier.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::tflite {
namespace {

using namespace ops;

Value as_pairs(Value z) {
  require(z.dtype() == DType::complex64, "it needs complex64, but has {}", z.type());
  SymShape shape = z.shape();
  shape.push_back(2);
  return bitcast(z, {DType::float32, std::move(shape)});
}

Value from_pairs(Value pairs) {
  return bitcast(pairs, {DType::complex64, {pairs.shape().begin(), pairs.shape().end() - 1}});
}

template <Value (*part)(Value)>
Value part_of(const Inputs& in) {
  return part(in[0]);
}

Value translate_complex_abs(const Inputs& in) {
  const Value x = real_part(in[0]);
  const Value y = imaginary_part(in[0]);
  return map(Scalar::sqrt, {x * x + y * y});
}

/// Transforms the last two axes. The spectrum of a real signal is symmetric, so only the first
/// length / 2 + 1 bins of the last axis are kept. The second input gives the two lengths.
Value translate_rfft_2d(const Inputs& in) {
  const SymShape lengths = integers_of(in[1], 2, "lengths");
  require(lengths[0] > 0 && lengths[1] > 0, "its lengths are {}, but must be positive", lengths);
  const Value rows =
      fft(unsqueeze(cast(real_values(in[0]), DType::float32), {-1}), -2, lengths[1], false);
  const Value half = slice(rows, -2, {0, lengths[1] / 2 + 1});
  const bool is_one_row = lengths[0] == 1 && half.dim(-3) == 1;
  return from_pairs(is_one_row ? half : fft(half, -3, lengths[0], false));
}

constexpr auto complex_entries = std::to_array<OperatorEntry>({
    {131, "RFFT2D", no_options<translate_rfft_2d>},
    {133, "IMAG", no_options<part_of<imaginary_part>>},
    {134, "REAL", no_options<part_of<real_part>>},
    {135, "COMPLEX_ABS", no_options<translate_complex_abs>},
});

}  // namespace

Value real_part(Value z) { return take(as_pairs(z), -1, 0); }
Value imaginary_part(Value z) { return take(as_pairs(z), -1, 1); }
Value complex_of(Value real, Value imaginary) { return from_pairs(stack({real, imaginary}, -1)); }

std::span<const OperatorEntry> complex_operators() { return complex_entries; }

}  // namespace falconet::tflite
