// Fourier transforms, and the windows and filter banks that go with them.

#include <cmath>
#include <numbers>

#include "formats/onnx/operators.hpp"
#include "formats/onnx/tensor/fit.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/fourier.hpp"
#include "ops/movement/copy.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// The real signal of `length` whose spectrum starts with x.
Value inverse_of_one_side(Value x, int axis, int64_t length) {
  const Value side = fitted(fitted(x, axis, length / 2 + 1), -1, 2);
  const int64_t missing = (length - 1) / 2;
  const Value mirrored =
      slice(side, axis, {missing, missing, -1}) * x.graph().reals({1, -1}, {x.dtype(), {2}});
  return slice(fft(concat({side, mirrored}, axis), axis, length, true), -1, {0, 1});
}

Value transformed(Value x, int axis, int64_t length, bool inverse, bool one_sided) {
  require(axis < x.rank() - 1 && (x.dim(-1) == 1 || x.dim(-1) == 2),
          "the last axis must hold the real and, if any, imaginary parts, and isn't transformed");
  require(length > 0 && length <= max_elements, "the transform's length is {}", length);
  if (inverse && one_sided) return inverse_of_one_side(x, axis, length);
  const Value spectrum = fft(x, axis, length, inverse);
  return one_sided ? slice(spectrum, axis, {0, length / 2 + 1}) : spectrum;
}

Value dft(const Site& n) {
  const int axis = normalise_axis(n.opset < 20 ? n.integer("axis", 1)
                                  : n[2]       ? n[2].integer()
                                               : -2,
                                  n[0].rank());
  const bool inverse = n.flag("inverse");
  const bool one_sided = n.flag("onesided");
  const int64_t extent = n[0].dim(axis);
  const int64_t length = n[1] ? n[1].integer() : inverse && one_sided ? 2 * (extent - 1) : extent;
  return cast(transformed(widened(n[0]), axis, length, inverse, one_sided), n[0].dtype());
}

/// [batch, samples, parts] as overlapping frames, [batch, frames, length, parts].
Value framed(Value signal, int64_t length, int64_t step) {
  const int64_t samples = signal.dim(1);
  const int64_t parts = signal.dim(2);
  require(step > 0 && length > 0 && length <= samples,
          "frames of {} samples, {} apart, don't suit a signal of {}", length, step, samples);
  const Type type(signal.dtype(), {signal.dim(0), (samples - length) / step + 1, length, parts});
  type.verify();
  return copy({signal}, type,
              {{.extents = type.shape,
                .source_strides = {samples * parts, std::min(step, samples) * parts, parts, 1},
                .target_strides = dense_strides(type.shape)}});
}

Value stft(const Site& n) {
  // PyTorch's exporter may leave out the last axis of a real signal.
  const Value signal = widened(n[0].rank() == 2 ? unsqueeze(n[0], {2}) : n[0]);
  require(signal.rank() == 3, "its signal must be [batch, samples, 1 or 2]");
  const int64_t length = n[3] ? n[3].integer() : n[2] ? n[2].size() : signal.dim(1);
  Value frames = framed(signal, length, n[1].integer());
  if (n[2]) frames = frames * reshape(widened(n[2]), {length, 1});
  return cast(transformed(frames, 2, length, false, n.flag("onesided", true)), n[0].dtype());
}

DType output_dtype(const Site& n) { return dtype_from(n.integer("output_datatype", 1)); }

/// a0 - a1 cos(t) + a2 cos(2 t), where t goes once round the circle.
Value cosine_window(const Site& n, double a0, double a1, double a2) {
  const int64_t size = n[0].integer();
  const double period = static_cast<double>(size) - (n.flag("periodic", true) ? 0 : 1);
  const Value angle = iota(n.graph, size, DType::float64) * (2 * std::numbers::pi / period);
  return cast(a0 - map(Scalar::cos, {angle}) * a1 + map(Scalar::cos, {angle * 2.0}) * a2,
              output_dtype(n));
}

Value hamming_window(const Site& n) {
  if (n.opset < 29) return cosine_window(n, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(n, n.real("alpha", 0.54F), n.real("beta", 0.46F), 0);
}

/// Triangles whose corners lie evenly on the mel scale, each moved down to a whole bin.
Value mel_weight_matrix(const Site& n) {
  const int64_t bands = n[0].integer();
  const int64_t length = n[1].integer();
  require(bands >= 0 && bands <= max_elements && length >= 0 && n[2].real() > 0,
          "it needs positive numbers of bands and samples, and a positive sample rate");
  // The mel scale's factor cancels, so a plain logarithm serves.
  const double low = std::log1p(n[3].real() / 700);
  const double step = (std::log1p(n[4].real() / 700) - low) / static_cast<double>(bands + 2);
  const Value hertz =
      map(Scalar::expm1, {iota(n.graph, bands + 2, DType::float64) * step + low}) * 700.0;
  const Value corners =
      map(Scalar::floor, {hertz * (static_cast<double>(length) + 1) / n[2].real()});
  const Value peak = slice(corners, 0, {1, bands});
  const Value offset = iota(n.graph, length / 2 + 1, DType::float64, 0, 2) - peak;
  const Value reach =
      ops::select(map(Scalar::less, {offset, scalar_like(offset, 0)}),
                  peak - slice(corners, 0, {0, bands}), slice(corners, 0, {2, bands}) - peak);
  const Value slope = map(Scalar::abs, {offset}) / map(Scalar::max, {reach, scalar_like(reach, 1)});
  return cast(clamp(1.0 - slope, 0, 1), output_dtype(n));
}

}  // namespace

Rules signal_rules() {
  return {
      {"BlackmanWindow", [](const Site& n) { return cosine_window(n, 0.42, 0.5, 0.08); }},
      {"DFT", dft},
      {"HammingWindow", hamming_window},
      {"HannWindow", [](const Site& n) { return cosine_window(n, 0.5, 0.5, 0); }},
      {"MelWeightMatrix", mel_weight_matrix},
      {"STFT", stft},
  };
}

}  // namespace falconet::onnx
