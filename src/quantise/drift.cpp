#include "quantise/drift.hpp"

#include "falconet/error.hpp"
#include "quantise/samples.hpp"

namespace falconet::quantiser {

DriftMeter::DriftMeter(const Model& original, const FileEditor& editor,
                       const Calibration& calibration, const ExampleData& data,
                       const SessionOptions& options, size_t most_tensors)
    : original_(original),
      network_(editor.network()),
      calibration_(calibration),
      data_(data),
      options_(options) {
  std::vector<int> candidates;
  for (const Layer& layer : network_.layers) {
    if (!layer.is_contraction() || layer.weights->bias.empty()) continue;
    const int input = layer.inputs[0];
    if (calibration.contains(input) && calibration.at(input).per_channel > 0 &&
        std::ranges::count(candidates, input) == 0 &&
        std::ranges::count(network_.float_inputs, input) == 0 &&
        std::ranges::count(network_.float_outputs, input) == 0) {
      candidates.push_back(input);
    }
  }
  const size_t count = std::min(most_tensors, candidates.size());
  for (size_t i = 1; i <= count; ++i)
    tensors_.push_back(candidates[i * candidates.size() / count - 1]);
  if (tensors_.empty()) return;
  std::vector<std::vector<double>> means = means_in(editor.exposing(tensors_), tensors_);
  for (size_t i = 0; i < count; ++i) float_means_[tensors_[i]] = std::move(means[i]);
}

std::vector<std::vector<double>> DriftMeter::means_in(const Model& model,
                                                      const std::vector<int>& tensors) const {
  constexpr size_t most_samples = 32;
  Session session(model, options_);
  std::vector<TensorStatistics> statistics;
  for (const int tensor : tensors) statistics.push_back({.layout = calibration_.at(tensor).layout});
  const size_t count = std::min(most_samples, data_.size);
  const size_t first = model.outputs().size() - tensors.size();
  for (size_t i = 0; i < count; ++i) {
    session.reset();
    const std::vector<Tensor> outputs =
        session.run(converted_inputs(data_.load(i * data_.size / count).inputs, original_, model));
    for (size_t j = 0; j < tensors.size(); ++j)
      statistics[j].add(dequantise(outputs[first + j], model.outputs()[first + j].quantisation));
  }
  std::vector<std::vector<double>> means(tensors.size());
  for (size_t j = 0; j < tensors.size(); ++j) {
    for (const ChannelStatistics& channel : statistics[j].channels)
      means[j].push_back(channel.sum / static_cast<double>(statistics[j].per_channel));
  }
  return means;
}

std::optional<Drift> DriftMeter::measure(const Model& quantised, int tensor) const {
  std::optional<Model> exposed;
  try {
    exposed = quantised.with_outputs({network_.tensors[tensor]});
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::invalid_argument) throw;
    return {};
  }
  if (exposed->outputs().size() == quantised.outputs().size()) return {};
  Drift drift{float_means_.at(tensor), means_in(*exposed, {tensor})[0]};
  if (drift.float_means.empty() || drift.quantised_means.empty()) return {};
  return drift;
}

}  // namespace falconet::quantiser
