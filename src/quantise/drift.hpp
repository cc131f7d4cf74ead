#pragma once

// Measures how the errors of earlier layers shift the mean of a later layer's input. Rounding noise
// has no mean of its own, but each ReLU gives it one.

#include "falconet/quantiser.hpp"
#include "quantise/file_editor.hpp"

namespace falconet::quantiser {

class DriftMeter {
 public:
  /// Runs the float model on some of the data, which must outlive it, as the other arguments must.
  DriftMeter(const Model& original, const FileEditor& editor, const Calibration& calibration,
             const ExampleData& data, const SessionOptions& options, size_t most_tensors);

  /// Inputs of contractions, in order. They are spread through the network, and include the last.
  const std::vector<int>& tensors() const { return tensors_; }

  /// Empty if the quantised file doesn't have just one tensor of that one's name.
  std::optional<Drift> measure(const Model& quantised, int tensor) const;

 private:
  /// The mean of each channel of each of the `tensors`, which are the model's last outputs.
  std::vector<std::vector<double>> means_in(const Model& model,
                                            const std::vector<int>& tensors) const;

  const Model& original_;
  const Network& network_;
  const Calibration& calibration_;
  const ExampleData& data_;
  const SessionOptions& options_;
  std::vector<int> tensors_;
  std::map<int, std::vector<double>> float_means_;
};

}  // namespace falconet::quantiser
