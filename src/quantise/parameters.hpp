#pragma once

// All the numbers of one quantised model, before they are written in a format.

#include <map>

#include "quantise/selection.hpp"
#include "quantise/statistics.hpp"

namespace falconet::quantiser {

struct QuantisedLayer {
  /// Set if the layer's weights are quantised.
  std::optional<EncodedWeights> weights;
  /// For a contraction with 8-bit activations: its corrected bias, and the same as int32 with the
  /// scales of its sums.
  std::vector<float> bias;
  std::vector<std::int32_t> bias_codes;
  std::vector<float> bias_scales;
  /// A rough figure for the relative error of the layer's result, which needs no run.
  double estimated_error = 0;
};

struct Parameters {
  Selection selection;
  bool has_8_bit_ports = false;
  /// One for each of the network's layers.
  std::vector<QuantisedLayer> layers;
  /// For each tensor that is written or read in 8 bits. Only a layer that keeps its scale may need
  /// an input in another scale than this, namely that of its output.
  std::map<int, Scale> scales;
  /// For some tensors that are written in float, what each channel is multiplied by before it is
  /// quantised. The weights that read them are divided by the same.
  std::map<int, std::vector<float>> smoothing;
};

/// The statistics of each tensor that is written or read in 8 bits.
using Calibration = std::map<int, TensorStatistics>;

/// An empty entry for each tensor that the selection needs, or any smaller selection.
Calibration start_calibration(const Network& network, const Selection& selection,
                              bool has_8_bit_ports);

/// The mean of each channel of a tensor on the same samples, in the float and a quantised model.
struct Drift {
  std::vector<double> float_means;
  std::vector<double> quantised_means;
};
using Drifts = std::map<int, Drift>;

/// Works out the Parameters for any set of a network's layers.
class ParameterChooser {
 public:
  struct Options {
    double percentile = 100;
    bool corrects_biases = true;
    int threads = 1;
  };

  /// The arguments must outlive it.
  ParameterChooser(const Network& network, const Connections& connections,
                   const Calibration& calibration, Options options)
      : network_(network),
        connections_(connections),
        calibration_(calibration),
        options_(options) {}

  /// The biases of the layers that read a tensor of `drifts` make up for that too. It must have
  /// been measured with the same other arguments.
  Parameters choose(const Flags& allowed, RangeMethod method, bool has_8_bit_ports,
                    const Drifts& drifts);

 private:
  /// Factors by which a contraction enlarges its small output channels, so that they get more
  /// codes, and which the contractions after it undo. They show only in the weights.
  struct Equalisation {
    std::map<size_t, std::vector<float>> by_writer;
    std::map<int, std::vector<float>> by_tensor;
  };

  Range range_of(int tensor, RangeMethod method, const Parameters& parameters) const;
  /// Whether every 8-bit layer that reads the tensor could undo a factor for each of its channels.
  bool can_undo_factors(int tensor, const Selection& selection) const;
  void choose_smoothing(Parameters& parameters) const;
  void choose_scales(RangeMethod method, Parameters& parameters) const;
  Equalisation choose_equalisation(const Parameters& parameters) const;
  QuantisedLayer quantise_contraction(size_t index, const Parameters& parameters,
                                      const Equalisation& equalisation, const Drifts& drifts) const;

  const Network& network_;
  const Connections& connections_;
  const Calibration& calibration_;
  Options options_;
  /// By layer, the weights whose encoding depends on no activation.
  std::map<size_t, EncodedWeights> stored_weights_;
};

}  // namespace falconet::quantiser
