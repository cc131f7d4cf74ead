#pragma once

// Describes a TFLite file's operators as the quantiser's layers.

#include "formats/tflite/editable_model.hpp"
#include "quantise/network.hpp"

namespace falconet::quantiser {

/// The BuiltinOperator codes of the operators that the quantiser adds.
constexpr int dequantise_code = 6, multiply_code = 18, quantise_code = 114;

/// Where a layer lies in the file, and which of its operator's inputs are which.
struct TfliteSite {
  int subgraph = 0;
  size_t op = 0;
  /// The inputs that hold 8-bit numbers if the layer computes in those. Some may be constants.
  std::vector<size_t> data;
  size_t weights = 1;
  std::optional<size_t> bias;
  /// The least version of the operator that has the 8-bit form.
  int version = 1;
};

struct TfliteNetwork {
  /// Its tensors are those of the subgraph `main`, with the same indices.
  Network network;
  int main = 0;
  /// One for each layer.
  std::vector<TfliteSite> sites;
  /// The float constants of `main`, including those that it expands from float16, int8 or sparse
  /// ones.
  std::map<int, Bytes> constants;
};

TfliteNetwork describe_tflite(const tflite::EditableModel& form, int main, const Target& target);

}  // namespace falconet::quantiser
