#include "quantise/parameters.hpp"

#include <numeric>

#include "base/call_context.hpp"

namespace falconet::quantiser {
namespace {

/// A bias of more units than this could overflow an int32 once the products are added to it.
constexpr double most_bias_units = 0x1p29;
/// Kernels refuse a channel whose scale is negligible beside the others'.
constexpr double least_relative_scale = 1e-7;
/// Smoothing costs a multiplication, which is worth it only if some channel exceeds the typical one
/// by this factor.
constexpr float least_outlier_ratio = 4;

/// Sets of tensors that must share a scale, as a disjoint-set forest.
class ScaleGroups {
 public:
  explicit ScaleGroups(size_t tensors) : parents_(tensors) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  int of(int tensor) {
    while (parents_[tensor] != tensor) tensor = parents_[tensor] = parents_[parents_[tensor]];
    return tensor;
  }
  /// The joint group is that of `kept`.
  void join(int kept, int other) {
    const int root = of(kept);
    parents_[of(other)] = root;
  }

 private:
  std::vector<int> parents_;
};

float magnitude_of(const ChannelStatistics& channel) {
  return std::max(std::abs(channel.least), std::abs(channel.most));
}

/// The factors of SmoothQuant: an outlying channel is shrunk halfway to the median one, on a
/// logarithmic scale, and its weights take up the rest. Empty if no channel stands out.
std::vector<float> smoothing_for(const TensorStatistics& statistics) {
  if (statistics.channels.empty() || !statistics.ends_in_channels) return {};
  std::vector<float> magnitudes;
  for (const ChannelStatistics& channel : statistics.channels) {
    if (magnitude_of(channel) > 0) magnitudes.push_back(magnitude_of(channel));
  }
  if (magnitudes.empty()) return {};
  std::ranges::sort(magnitudes);
  const float median = magnitudes[magnitudes.size() / 2];
  if (magnitudes.back() < least_outlier_ratio * median) return {};
  std::vector<float> factors;
  for (const ChannelStatistics& channel : statistics.channels)
    factors.push_back(std::sqrt(median / std::max(magnitude_of(channel), median)));
  return factors;
}

/// Enlarges each channel that fills less than half of the scale's range, but leaves it room for
/// inputs that calibration didn't see. It stays within that range, so a clamp such as ReLU6 cuts
/// off only what would saturate anyway. A depthwise reader undoes any factor exactly, whereas
/// another's weights lose what the channel gains, and so meet it halfway.
std::vector<float> equalising_factors(const TensorStatistics& statistics, const Scale& scale,
                                      bool are_readers_depthwise) {
  constexpr float most_room = 1024, kept_room = 2;
  const float low = -static_cast<float>(scale.zero_point) * scale.step,
              high = low + 255 * scale.step;
  std::vector<float> factors;
  for (const ChannelStatistics& channel : statistics.channels) {
    float room = magnitude_of(channel) > 0 ? most_room : 1;
    if (channel.most > 0) room = std::min(room, high / channel.most);
    if (channel.least < 0) room = std::min(room, low / channel.least);
    const float whole = room / kept_room;
    factors.push_back(whole <= 1              ? 1
                      : are_readers_depthwise ? whole
                                              : std::min(whole, std::sqrt(room)));
  }
  return factors;
}

/// The moments of one channel of a contraction's input, after any factors.
struct InputMoments {
  double mean = 0;
  double rounded_mean = 0;
  double mean_square = 0;
};

std::vector<InputMoments> moments_of(const TensorStatistics& statistics,
                                     std::span<const float> factors, const Scale& scale) {
  std::vector<InputMoments> moments;
  const auto count = static_cast<double>(statistics.per_channel);
  for (const ChannelStatistics& channel : statistics.channels) {
    const float factor = factors.empty() ? 1 : factors[moments.size()];
    const double mean = channel.sum / count * factor;
    // Rounding errors cancel in the mean, except in a channel that never leaves one code.
    const float least = scale.rounded(channel.least * factor);
    const bool is_stuck = least == scale.rounded(channel.most * factor);
    moments.push_back({mean, is_stuck ? least : mean, channel.squares / count * factor * factor});
  }
  return moments;
}

/// A quantised model's tensor has any factors of equalisation in it already, but not those of
/// smoothing.
void add_drift(const Drift& drift, std::span<const float> factors, bool is_smoothed,
               std::vector<InputMoments>& moments) {
  for (size_t i = 0; i < moments.size(); ++i) {
    const double factor = factors.empty() ? 1 : factors[i];
    const double found = drift.quantised_means[i] * (is_smoothed ? factor : 1);
    moments[i].rounded_mean = moments[i].mean + found - drift.float_means[i] * factor;
  }
}

/// Works out each output channel's mean error, and the layer's error if its input channels were
/// independent. Subtracts the former from the bias if `corrects_bias`.
void account_for_rounding(const Weights& weights, const std::vector<InputMoments>& moments,
                          const Scale& input, bool corrects_bias, QuantisedLayer& layer) {
  std::vector<float> exact(weights.row_length()), rounded(exact.size());
  const double input_noise = double{input.step} * input.step / 12;
  double signal = 0, noise = 0;
  std::vector<int64_t> channels;
  for (int64_t row = 0; row < weights.rows(); ++row) {
    weights.read_row(row, exact);
    decode_row(weights, *layer.weights, row, rounded);
    if (row == 0 || weights.groups > 1) channels = weights.input_channels_of(row);
    double shift = 0;
    for (size_t i = 0; i < exact.size(); ++i) {
      const InputMoments& x = moments[channels[i]];
      const double weight = exact[i], error = rounded[i] - exact[i];
      shift += rounded[i] * x.rounded_mean - weight * x.mean;
      signal += weight * weight * x.mean_square;
      noise += error * error * x.mean_square + weight * weight * input_noise;
    }
    if (corrects_bias && !layer.bias.empty()) layer.bias[row] -= static_cast<float>(shift);
  }
  if (signal > 0) layer.estimated_error = std::sqrt(noise / signal);
}

std::vector<float> least_scales_for(const Weights& weights, const Scale& input) {
  const double largest = largest_magnitude(weights);
  const double floor = (largest > 0 ? largest : 1) / 127 * least_relative_scale;
  std::vector<float> scales(weights.rows(), static_cast<float>(floor));
  for (size_t i = 0; i < weights.bias.size(); ++i) {
    const double needed = std::abs(weights.bias[i]) / most_bias_units / input.step;
    scales[i] = static_cast<float>(std::max(floor, needed));
  }
  return scales;
}

/// The tensors that are written or read in 8 bits, some of them more than once.
std::vector<int> tensors_in_8_bits(const Network& network, const Selection& selection,
                                   bool has_8_bit_ports) {
  std::vector<int> tensors;
  const auto add = [&](const std::vector<int>& more) {
    tensors.insert(tensors.end(), more.begin(), more.end());
  };
  for (size_t i = 0; i < network.layers.size(); ++i) {
    if (!selection.computes_in_8_bits[i]) continue;
    add(network.layers[i].inputs);
    for (const int output : network.layers[i].outputs) {
      if (selection.is_written_in_8_bits[output]) tensors.push_back(output);
    }
  }
  if (has_8_bit_ports) {
    add(network.float_inputs);
    add(network.float_outputs);
  }
  return tensors;
}

}  // namespace

Calibration start_calibration(const Network& network, const Selection& selection,
                              bool has_8_bit_ports) {
  Calibration calibration;
  for (const int tensor : tensors_in_8_bits(network, selection, has_8_bit_ports))
    calibration[tensor];
  for (size_t i = 0; i < network.layers.size(); ++i) {
    const Layer& layer = network.layers[i];
    if (selection.computes_in_8_bits[i] && layer.is_contraction() && layer.weights->input_axis)
      calibration[layer.inputs[0]].layout = layer.weights->input_layout();
  }
  return calibration;
}

Range ParameterChooser::range_of(int tensor, RangeMethod method,
                                 const Parameters& parameters) const {
  const TensorStatistics& statistics = calibration_.at(tensor);
  if (const auto found = parameters.smoothing.find(tensor); found != parameters.smoothing.end()) {
    Range range;
    for (size_t i = 0; i < statistics.channels.size(); ++i) {
      const ChannelStatistics& channel = statistics.channels[i];
      range.include({channel.least * found->second[i], channel.most * found->second[i]});
    }
    return range;
  }
  // Clipping an output would tie its highest scores, and an input's extremes are no outliers.
  const bool is_at_an_end =
      !connections_.feeds_contraction[tensor] || connections_.writer[tensor] < 0;
  if (method == RangeMethod::minmax || is_at_an_end) return statistics.histogram.extremes();
  if (method == RangeMethod::mse) return statistics.histogram.least_error_range();
  return statistics.histogram.percentile_range(options_.percentile);
}

bool ParameterChooser::can_undo_factors(int tensor, const Selection& selection) const {
  const TensorStatistics& statistics = calibration_.at(tensor);
  const auto can_undo = [&](int reader) {
    const Layer& layer = network_.layers[reader];
    return !selection.computes_in_8_bits[reader] ||
           (layer.is_contraction() && layer.weights->input_axis &&
            layer.weights->input_layout() == statistics.layout);
  };
  return !statistics.channels.empty() && std::ranges::count(network_.float_outputs, tensor) == 0 &&
         std::ranges::all_of(connections_.readers[tensor], can_undo);
}

void ParameterChooser::choose_smoothing(Parameters& parameters) const {
  const Selection& selection = parameters.selection;
  const auto computes = [&](int reader) { return selection.computes_in_8_bits[reader]; };
  const auto is_convolution = [&](int reader) {
    return network_.layers[reader].role == Role::convolution;
  };
  for (const auto& [tensor, statistics] : calibration_) {
    const std::vector<int>& readers = connections_.readers[tensor];
    if (selection.is_written_in_8_bits[tensor] || std::ranges::none_of(readers, computes) ||
        std::ranges::any_of(readers, is_convolution) || !can_undo_factors(tensor, selection)) {
      continue;
    }
    if (std::vector<float> factors = smoothing_for(statistics); !factors.empty())
      parameters.smoothing[tensor] = std::move(factors);
  }
}

ParameterChooser::Equalisation ParameterChooser::choose_equalisation(
    const Parameters& parameters) const {
  const Selection& selection = parameters.selection;
  const auto computes = [&](int reader) { return selection.computes_in_8_bits[reader]; };
  const auto is_depthwise = [&](int reader) {
    const Weights& weights = *network_.layers[reader].weights;
    return weights.shape[*weights.input_axis] == 1;
  };
  Equalisation equalisation;
  for (size_t i = 0; i < network_.layers.size(); ++i) {
    const Layer& layer = network_.layers[i];
    if (!selection.computes_in_8_bits[i] || !layer.is_contraction()) continue;
    int tensor = layer.outputs[0];
    if (selection.is_clamped[tensor])
      tensor = network_.layers[connections_.readers[tensor][0]].outputs[0];
    const std::vector<int>& readers = connections_.readers[tensor];
    if (!selection.is_written_in_8_bits[tensor] || !std::ranges::all_of(readers, computes) ||
        !can_undo_factors(tensor, selection)) {
      continue;
    }
    const TensorStatistics& statistics = calibration_.at(tensor);
    if (statistics.layout !=
        ChannelLayout{layer.weights->rows(), layer.weights->has_channels_first})
      continue;
    equalisation.by_writer[i] = equalisation.by_tensor[tensor] = equalising_factors(
        statistics, parameters.scales.at(tensor), std::ranges::all_of(readers, is_depthwise));
  }
  return equalisation;
}

void ParameterChooser::choose_scales(RangeMethod method, Parameters& parameters) const {
  const Selection& selection = parameters.selection;
  ScaleGroups groups(network_.tensors.size());
  std::map<int, Scale> fixed;
  for (size_t i = 0; i < network_.layers.size(); ++i) {
    const Layer& layer = network_.layers[i];
    if (!selection.computes_in_8_bits[i] && layer.role != Role::dequantises) continue;
    const int first = layer.outputs[0];
    if (layer.fixed_scale) fixed[first] = *layer.fixed_scale;
    const bool clamps_writer = layer.role == Role::clamps && selection.is_clamped[layer.inputs[0]];
    if (layer.role != Role::keeps_scale && !clamps_writer) continue;
    for (const int output : layer.outputs) groups.join(first, output);
    for (const int input : layer.inputs) {
      // A prescribed scale may not suit what the tensor is concatenated with.
      if (!fixed.contains(groups.of(input)) || !layer.joins_inputs) groups.join(input, first);
    }
  }

  std::vector<int> tensors = tensors_in_8_bits(network_, selection, parameters.has_8_bit_ports);
  std::ranges::sort(tensors);
  tensors.erase(std::unique(tensors.begin(), tensors.end()), tensors.end());
  std::map<int, Range> ranges;
  for (const int tensor : tensors) {
    if (!selection.is_clamped[tensor])
      ranges[groups.of(tensor)].include(range_of(tensor, method, parameters));
  }
  for (const int tensor : tensors) {
    const int group = groups.of(tensor);
    parameters.scales[tensor] =
        fixed.contains(group) ? fixed[group] : Scale::spanning(ranges[group]);
  }
}

QuantisedLayer ParameterChooser::quantise_contraction(size_t index, const Parameters& parameters,
                                                      const Equalisation& equalisation,
                                                      const Drifts& drifts) const {
  const Layer& layer = network_.layers[index];
  const int input = layer.inputs[0];
  const Scale& scale = parameters.scales.at(input);
  Weights weights = *layer.weights;
  std::span<const float> input_factors;
  for (const auto* factors : {&parameters.smoothing, &equalisation.by_tensor}) {
    if (factors->contains(input)) input_factors = factors->at(input);
  }
  if (!input_factors.empty()) {
    std::vector<float> inverses;
    for (const float factor : input_factors) inverses.push_back(1 / factor);
    weights = times_input_factors(weights, inverses);
  }
  if (equalisation.by_writer.contains(index)) {
    const std::vector<float>& factors = equalisation.by_writer.at(index);
    weights = times_output_factors(weights, factors);
    for (size_t i = 0; i < weights.bias.size(); ++i) weights.bias[i] *= factors[i];
  }

  QuantisedLayer result{encode(weights, options_.threads, least_scales_for(weights, scale)),
                        weights.bias};
  result.estimated_error = result.weights->error;
  const TensorStatistics& statistics = calibration_.at(input);
  if (weights.input_axis && weights.input_layout() == statistics.layout &&
      statistics.per_channel > 0) {
    std::vector<InputMoments> moments = moments_of(statistics, input_factors, scale);
    if (drifts.contains(input))
      add_drift(drifts.at(input), input_factors, parameters.smoothing.contains(input), moments);
    account_for_rounding(weights, moments, scale, options_.corrects_biases, result);
  }
  for (size_t i = 0; i < result.bias.size(); ++i) {
    const float unit = result.bias_scales.emplace_back(scale.step * result.weights->scales[i]);
    const double units = std::nearbyint(double{result.bias[i]} / unit);
    result.bias_codes.push_back(
        static_cast<int32_t>(std::clamp(units, -2 * most_bias_units, 2 * most_bias_units)));
  }
  return result;
}

Parameters ParameterChooser::choose(const Flags& allowed, RangeMethod method, bool has_8_bit_ports,
                                    const Drifts& drifts) {
  Parameters parameters{select_layers(network_, connections_, allowed, has_8_bit_ports),
                        has_8_bit_ports, std::vector<QuantisedLayer>(network_.layers.size())};
  choose_smoothing(parameters);
  choose_scales(method, parameters);
  const Equalisation equalisation = choose_equalisation(parameters);
  for (size_t i = 0; i < network_.layers.size(); ++i) {
    throw_if_stopped();
    const Layer& layer = network_.layers[i];
    if (allowed[i] && layer.is_contraction()) {
      parameters.layers[i] = quantise_contraction(i, parameters, equalisation, drifts);
    } else if (allowed[i] && layer.role == Role::stores_weights) {
      if (!stored_weights_.contains(i))
        stored_weights_[i] = encode(*layer.weights, options_.threads);
      parameters.layers[i] = {.weights = stored_weights_[i],
                              .estimated_error = stored_weights_[i].error};
    }
  }
  return parameters;
}

}  // namespace falconet::quantiser
