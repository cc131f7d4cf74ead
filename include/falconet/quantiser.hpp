#pragma once

// Post-training quantisation of a whole model. See docs/guides/quantising.md.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "falconet/session.hpp"

namespace falconet {

/// Examples of a model's inputs. The quantiser asks for them one at a time, in several passes, and
/// keeps at most eight, so they needn't fit in memory.
struct ExampleData {
  struct Sample {
    /// The inputs of one run, in the model's order.
    std::vector<Tensor> inputs;
    /// The class of each item in the batch. It may be empty.
    std::vector<std::int64_t> labels;
  };

  std::size_t size = 0;
  /// Must give the same sample whenever it is given the same index, which is below `size`. It is
  /// called on the thread that called `quantise_model`, and its exceptions pass through.
  std::function<Sample(std::size_t index)> load;
};

struct QuantiserOptions {
  /// Empty quantises both weights and activations to 8 bits, which needs data. "int8", "int4" or
  /// "fp16" quantises only the weights, and needs none.
  std::string weights;
  /// How many int8 or int4 `weights` share a scale: 16, 32, 64, 128 or 256. 0 chooses for each
  /// layer.
  int block_size = 0;

  /// How an activation's range is chosen: "minmax", "percentile", or "mse" for the least squared
  /// error. "auto" tries all three, and takes the one whose outputs are closest to the float ones.
  std::string ranges = "auto";
  /// The percentage of values that "percentile" leaves unclipped at each end of a range.
  double percentile = 99.99;
  /// Whether biases make up for the mean error that rounding adds to each channel.
  bool bias_correction = true;
  /// The type that the float inputs and outputs get: int8, uint8 or float32. By default they keep
  /// their own.
  std::optional<DType> io;

  /// Layers that stay in float. Each is the name of a layer or of its result, or an operator such
  /// as "Gemm", and may have the wildcards * and ?.
  std::vector<std::string> keep_float;
  /// Keeps further layers in float, those that lose most first, until `QuantiserReport::error` is
  /// at most this.
  std::optional<double> max_error;
  /// The same, until top-1 accuracy is at most this many percentage points below the float model's.
  /// Without labels, it bounds the percentage of samples on which the two disagree.
  std::optional<double> max_drop;

  /// The data on which the result is measured. By default that is the calibration data.
  ExampleData validation;
  /// For the sessions that calibrate and measure. Its `cancel_flag` cancels the whole call.
  SessionOptions session;
  /// Called as the work goes on, with the name of a phase and the count of its steps.
  std::function<void(std::string_view phase, std::size_t done, std::size_t total)> progress;
};

/// What quantising cost and gained. An *error* is the RMS of the difference from the float model's
/// result, divided by the RMS of that result. A figure is empty if it needs data that wasn't given.
struct QuantiserReport {
  struct Figures {
    /// The size of the model's files.
    std::size_t bytes = 0;
    /// The median time of a run on the first sample. Without data, each open dimension is 1, and
    /// there is no time if the model can't run so.
    std::optional<double> seconds;
    /// The share of labelled samples whose top class is right.
    std::optional<double> accuracy;
  };
  struct OutputDistance {
    std::string name;
    /// For an output of integers, the share of its elements that differ.
    double error = 0;
  };
  struct LayerLoss {
    std::string name;
    /// The operator, as the file names it.
    std::string kind;
    /// The model's error if only this layer is quantised. Without data, the error of its weights.
    double error = 0;
  };
  struct FloatLayer {
    std::string name;
    std::string kind;
    /// Why it stays in float, as a clause for people to read.
    std::string reason;
  };

  Figures original;
  Figures quantised;
  /// How many samples the errors and accuracies were measured on.
  std::size_t samples = 0;
  /// The largest error of a float output, or of any output if none is float.
  std::optional<double> error;
  std::vector<OutputDistance> outputs;
  /// The share of samples for which both models give the same top class. Empty unless the first
  /// output is a vector of scores.
  std::optional<double> agreement;
  /// The method that chose the ranges. It is empty if only weights were quantised.
  std::string ranges;
  std::size_t quantised_layers = 0;
  /// The quantised layers that lose most, worst first.
  std::vector<LayerLoss> losses;
  /// In the model's order. If only weights were quantised, it lists only layers that have weights.
  std::vector<FloatLayer> float_layers;
};

struct QuantiserResult {
  /// It has the original's format, and `Model::save` writes it.
  Model model;
  QuantiserReport report;
};

/// Quantises a model that was read from a .tflite or .onnx file. Layers that can't be quantised
/// stay in float, and the report lists them. Throws Error if the model is quantised already, or if
/// the data is missing, constant or not finite.
FALCONET_API QuantiserResult quantise_model(const Model& model, const ExampleData& data,
                                            const QuantiserOptions& options = {});

}  // namespace falconet
