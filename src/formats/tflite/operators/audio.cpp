// TensorFlow's audio front end, with which speech models start: AudioSpectrogram and Mfcc.

#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "base/call_context.hpp"
#include "formats/tflite/operator.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/linear/fourier.hpp"
#include "ops/movement/copy.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::tflite {
namespace {

using namespace ops;

/// A float32 matrix of `element(row, column)`.
template <class Function>
Value matrix_of(Graph& graph, int64_t rows, int64_t columns, Function element) {
  std::vector<double> numbers = table_of<double>(checked_mul(rows, columns));
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    const int64_t row = i / columns;
    numbers[i] = element(static_cast<double>(row), static_cast<double>(i % columns));
  }
  return graph.reals(numbers, {DType::float32, {rows, columns}});
}

void require_float32(Value x, int rank, std::string_view role) {
  require(x.dtype() == DType::float32 && x.rank() == rank,
          "its {} must be float32 of rank {}, but is {}", role, rank, x.type());
}

/// AudioSpectrogram, from [samples, channels] to [channels, frames, bins]. Each frame is weighted
/// by a periodic Hann window, and padded with zeros to a power of two.
LayerTranslation parse_audio_spectrogram(const Layer& layer) {
  const NamedOptions& options = layer.named_options();
  const int64_t size = options.integer("window_size");
  const int64_t stride = options.integer("stride");
  const bool is_squared = options.integer("magnitude_squared") != 0;
  require(size >= 2 && stride >= 1,
          "its window_size is {} and its stride {}, but they must be at least 2 and 1", size,
          stride);
  return [=](const Inputs& in) {
    const Value x = in[0];
    require_float32(x, 2, "input");
    const SymInt channels = x.dim(1);
    const SymInt count = SymWindowAxis{size, stride}.output_extent(x.dim(0));
    const auto length = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(size)));
    const int64_t bins = length / 2 + 1;
    if (count == 0 || channels == 0) {
      return filled(in.graph(), {DType::float32, {channels, count, bins}}, 0);
    }
    const SymShape shape{channels, count, size};
    const Value frames = copy(
        {x}, {DType::float32, shape},
        {{0, shape, 0, {1, checked_mul(stride, channels), channels}, 0, dense_strides(shape)}});
    const Value hann = matrix_of(in.graph(), 1, size, [&](double /*row*/, double sample) {
      return 0.5 - 0.5 * std::cos(2 * std::numbers::pi * sample / static_cast<double>(size));
    });
    const Value spectrum =
        slice(fft(unsqueeze(frames * hann, {-1}), -2, length, false), -2, {0, bins});
    const Value squares = spectrum * spectrum;
    const Value power = take(squares, -1, 0) + take(squares, -1, 1);
    return is_squared ? power : map(Scalar::sqrt, {power});
  };
}

double mel_of(double hertz) { return 1127 * std::log1p(hertz / 700); }

/// Triangular filters, evenly spaced on the mel scale between two frequencies.
struct MelFilterbank {
  double lower;
  double upper;
  int64_t bands;

  /// From squared magnitudes [..., bins] to each filter's sum of magnitudes [..., bands].
  Value apply(Value power, int64_t sample_rate) const {
    const SymInt bins = power.dim(-1);
    require(bins >= 2 && sample_rate > 0,
            "it needs at least 2 bins and a positive sample rate, but has {} and {}", bins,
            sample_rate);
    const double bin_width = 0.5 * static_cast<double>(sample_rate) / static_cast<double>(bins - 1);
    const double end = std::floor(upper / bin_width) + 1;
    require(end <= static_cast<double>(bins),
            "its upper_frequency_limit, {} Hz, is above half the sample rate of {} Hz", upper,
            sample_rate);
    // As in HTK, the bin nearest to the lower limit is left out, and with it the constant term.
    const double first = std::min(std::floor(1.5 + lower / bin_width), end);
    const Range used{static_cast<int64_t>(first), static_cast<int64_t>(end - first)};
    const double spacing = (mel_of(upper) - mel_of(lower)) / static_cast<double>(bands + 1);
    const Value filters = matrix_of(power.graph(), used.count, bands, [&](double bin, double band) {
      const double position = (mel_of((first + bin) * bin_width) - mel_of(lower)) / spacing;
      return std::max(0.0, 1 - std::abs(position - (band + 1)));
    });
    return matmul(map(Scalar::sqrt, {slice(power, -1, used)}), filters);
  }
};

/// Mel-frequency cepstral coefficients: the DCT-II of the logarithms of a filterbank's outputs. Its
/// inputs are a spectrogram of squared magnitudes and the sample rate.
LayerTranslation parse_mfcc(const Layer& layer) {
  const NamedOptions& options = layer.named_options();
  // LiteRT drops the fractions of the two frequencies.
  const MelFilterbank filterbank{static_cast<double>(options.integer("lower_frequency_limit")),
                                 static_cast<double>(options.integer("upper_frequency_limit")),
                                 options.integer("filterbank_channel_count")};
  const int64_t count = options.integer("dct_coefficient_count");
  require(filterbank.lower >= 0 && filterbank.lower < filterbank.upper,
          "its frequency limits are {} and {} Hz, but must rise, from 0 or more", filterbank.lower,
          filterbank.upper);
  require(count >= 1 && count <= filterbank.bands,
          "its dct_coefficient_count is {}, but must be from 1 to its filterbank_channel_count, {}",
          count, filterbank.bands);
  return [=](const Inputs& in) {
    require_float32(in[0], 3, "spectrogram");
    constexpr double least_energy = 1e-12;
    const Value energies = clamp(filterbank.apply(in[0], in[1].integer()), least_energy, HUGE_VAL);
    const auto bands = static_cast<double>(filterbank.bands);
    const Value dct = matrix_of(in.graph(), filterbank.bands, count, [&](double band, double term) {
      return std::sqrt(2 / bands) * std::cos(std::numbers::pi * term * (band + 0.5) / bands);
    });
    return matmul(map(Scalar::log, {energies}), dct);
  };
}

constexpr auto audio_entries = std::to_array<OperatorEntry>({
    {custom_code, "AudioSpectrogram", parse_audio_spectrogram},
    {custom_code, "Mfcc", parse_mfcc},
});

}  // namespace

std::span<const OperatorEntry> audio_operators() { return audio_entries; }

}  // namespace falconet::tflite
