// DFT and STFT, the Hann, Hamming and Blackman windows, and MelWeightMatrix. A signal's last axis
// holds its real part and, if it has the extent 2, its imaginary part.

#include <cmath>
#include <numbers>

#include "formats/onnx/operators.hpp"
#include "formats/onnx/tensor/crop_or_pad.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/fourier.hpp"
#include "ops/movement/copy.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// The inverse real FFT. x is the first half of the spectrum, and the rest is its mirror image,
/// conjugated.
Value inverse_real_fft(Value x, int axis, int64_t length) {
  const Value side = crop_or_pad(crop_or_pad(x, axis, length / 2 + 1), -1, 2);
  const int64_t missing = (length - 1) / 2;
  const Value mirrored =
      slice(side, axis, {missing, missing, -1}) * x.graph().reals({1, -1}, {x.dtype(), {2}});
  return slice(fft(concat({side, mirrored}, axis), axis, length, true), -1, {0, 1});
}

Value fourier_transform(Value x, int axis, int64_t length, bool inverse, bool one_sided) {
  require(axis < x.rank() - 1 && (x.dim(-1) == 1 || x.dim(-1) == 2),
          "the last axis must hold the real and, if any, imaginary parts, and isn't transformed");
  require(length > 0 && length <= max_elements, "the transform's length is {}", length);
  if (inverse && one_sided) return inverse_real_fft(x, axis, length);
  const Value spectrum = fft(x, axis, length, inverse);
  return one_sided ? slice(spectrum, axis, {0, length / 2 + 1}) : spectrum;
}

Value translate_dft(const LayerContext& layer) {
  const int axis = normalise_axis(layer.opset < 20 ? layer.integer("axis", 1)
                                  : layer.input(2) ? layer.input(2).integer()
                                                   : -2,
                                  layer.input(0).rank());
  const bool inverse = layer.flag("inverse");
  const bool one_sided = layer.flag("onesided");
  const SymInt extent = layer.input(0).dim(axis);
  const SymInt length = layer.input(1)         ? layer.input(1).sym_integer()
                        : inverse && one_sided ? 2 * (extent - 1)
                                               : extent;
  return cast(fourier_transform(widened(layer.input(0)), axis, length, inverse, one_sided),
              layer.input(0).dtype());
}

/// [batch, samples, parts] as overlapping frames, [batch, frames, length, parts].
Value framed(Value signal, int64_t length, int64_t step) {
  const SymInt samples = signal.dim(1);
  const SymInt parts = signal.dim(2);
  require(step > 0 && length > 0 && length <= samples,
          "frames of {} samples, {} apart, don't suit a signal of {}", length, step, samples);
  const Type type(signal.dtype(), {signal.dim(0), (samples - length) / step + 1, length, parts});
  type.verify();
  return copy(
      {signal}, type,
      {{.extents = type.shape,
        .source_strides = {samples * parts, std::min<SymInt>(step, samples) * parts, parts, 1},
        .target_strides = dense_strides(type.shape)}});
}

/// The inputs are the signal, frame_step, the window and frame_length.
Value translate_stft(const LayerContext& layer) {
  // PyTorch's exporter may leave out the last axis of a real signal.
  const Value signal =
      widened(layer.input(0).rank() == 2 ? unsqueeze(layer.input(0), {2}) : layer.input(0));
  require(signal.rank() == 3, "its signal must be [batch, samples, 1 or 2]");
  const SymInt length = layer.input(3)   ? layer.input(3).sym_integer()
                        : layer.input(2) ? layer.input(2).size()
                                         : signal.dim(1);
  Value frames = framed(signal, length, layer.input(1).integer());
  if (layer.input(2)) frames = frames * reshape(widened(layer.input(2)), {length, 1});
  return cast(fourier_transform(frames, 2, length, false, layer.flag("onesided", true)),
              layer.input(0).dtype());
}

DType output_dtype(const LayerContext& layer) {
  return dtype_from(layer.integer("output_datatype", 1));
}

/// a0 - a1 cos(t) + a2 cos(2 t), where t goes once round the circle.
Value cosine_window(const LayerContext& layer, double a0, double a1, double a2) {
  const int64_t size = layer.input(0).integer();
  const double period = static_cast<double>(size) - (layer.flag("periodic", true) ? 0 : 1);
  const Value angle = iota(layer.graph, size, DType::float64) * (2 * std::numbers::pi / period);
  return cast(a0 - map(Scalar::cos, {angle}) * a1 + map(Scalar::cos, {angle * 2.0}) * a2,
              output_dtype(layer));
}

Value translate_hamming_window(const LayerContext& layer) {
  if (layer.opset < 29) return cosine_window(layer, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(layer, layer.real("alpha", 0.54F), layer.real("beta", 0.46F), 0);
}

/// Triangular filters whose corners are evenly spaced on the mel scale, and then rounded down to
/// whole bins. The inputs are num_mel_bins, dft_length, sample_rate, and the lower and upper edge
/// in hertz.
Value translate_mel_weight_matrix(const LayerContext& layer) {
  const int64_t bands = layer.input(0).integer();
  const SymInt length = layer.input(1).integer();
  require(bands >= 0 && bands <= max_elements && length >= 0 && layer.input(2).real() > 0,
          "it needs positive numbers of bands and samples, and a positive sample rate");
  // The mel scale's factor cancels, so a plain logarithm serves.
  const double low = std::log1p(layer.input(3).real() / 700);
  const double step =
      (std::log1p(layer.input(4).real() / 700) - low) / static_cast<double>(bands + 2);
  const Value hertz =
      map(Scalar::expm1, {iota(layer.graph, bands + 2, DType::float64) * step + low}) * 700.0;
  const Value corners =
      map(Scalar::floor, {hertz * (static_cast<double>(length) + 1) / layer.input(2).real()});
  const Value peak = slice(corners, 0, {1, bands});
  const Value offset = iota(layer.graph, length / 2 + 1, DType::float64, 0, 2) - peak;
  const Value reach =
      ops::select(map(Scalar::less, {offset, scalar_like(offset, 0)}),
                  peak - slice(corners, 0, {0, bands}), slice(corners, 0, {2, bands}) - peak);
  const Value slope = map(Scalar::abs, {offset}) / map(Scalar::max, {reach, scalar_like(reach, 1)});
  return cast(clamp(1.0 - slope, 0, 1), output_dtype(layer));
}

}  // namespace

OperatorTable signal_operators() {
  return {
      {"BlackmanWindow",
       [](const LayerContext& layer) { return cosine_window(layer, 0.42, 0.5, 0.08); }},
      {"DFT", translate_dft},
      {"HammingWindow", translate_hamming_window},
      {"HannWindow", [](const LayerContext& layer) { return cosine_window(layer, 0.5, 0.5, 0); }},
      {"MelWeightMatrix", translate_mel_weight_matrix},
      {"STFT", translate_stft},
  };
}

}  // namespace falconet::onnx
