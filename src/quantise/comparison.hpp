#pragma once

// Measures quantised models against the float one.

#include <map>

#include "falconet/quantiser.hpp"

namespace falconet::quantiser {

/// The members mean what those of QuantiserReport do.
struct Comparison {
  double error = 0;
  std::vector<QuantiserReport::OutputDistance> outputs;
  std::optional<double> agreement;
  std::optional<double> original_accuracy;
  std::optional<double> accuracy;
};

class Comparer {
 public:
  /// How many samples a quick comparison takes. Their inputs and float results are kept.
  static constexpr size_t few_samples = 8;

  /// `data` must outlive it. `purpose` names the data in messages.
  Comparer(const Model& original, const ExampleData& data, std::string purpose,
           SessionOptions options);

  /// Runs both models on at most `count` samples, which are spread evenly over the data. Calls
  /// `after_sample`, if it is given, with how many are done.
  Comparison compare(const Model& candidate, size_t count,
                     const std::function<void(size_t done)>& after_sample = {});

 private:
  struct Reference {
    ExampleData::Sample sample;
    std::vector<Tensor> outputs;
  };
  Reference reference_for(size_t index, bool keeps);

  const ExampleData& data_;
  std::string purpose_;
  SessionOptions options_;
  Session original_;
  std::map<size_t, Reference> kept_;
};

/// The median seconds of a run of each model, on inputs for the first. The two take turns, so that
/// a change in the machine's load affects both.
std::pair<double, double> time_both(const Model& original, const Model& candidate,
                                    const std::vector<Tensor>& inputs,
                                    const SessionOptions& options);

}  // namespace falconet::quantiser
