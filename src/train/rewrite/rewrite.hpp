#pragma once

// The changes that training makes to a model's own file: quantised layers become float so that they
// can learn, and afterwards the new weights and classifier take the place of the old.

#include "falconet/trainer.hpp"
#include "train/loss.hpp"
#include "train/weights.hpp"

namespace falconet::train {

/// The dense layer or convolution that a new classifier replaces.
struct ReplacedLayer {
  /// In the model's main region. It is null if the layer lies in a branch, loop or call.
  const Operator* layer = nullptr;
  /// The type of its input, and the extent of that input's last axis.
  DType dtype = DType::float32;
  int64_t channels = 0;
  bool is_convolution = false;
  /// Whether the new classifier reads the input's mean over all positions. Otherwise it reads all
  /// of a sample's elements, with the channels last.
  bool is_pooled = false;
};

struct NewClassifier {
  ReplacedLayer replaced;
  /// The index of the model's output that it gives.
  size_t output = 0;
  LossKind loss = LossKind::cross_entropy;
  /// Float32 [classes, features], and [classes].
  Shape shape;
  Bytes weights;
  Bytes bias;
};

struct TrainedWeight {
  const Weight* weight = nullptr;
  /// In the weight's own type.
  Bytes data;
};

/// All that training has changed in a model.
struct TrainingResult {
  std::vector<TrainedWeight> weights;
  std::optional<NewClassifier> classifier;
};

// These four throw an Error of the kind `unsupported` if the file can't take the change.

/// `outputs` are those of the user's model, before any dequantising. Probabilities get back the
/// quantised type that they had there.
Model trained_tflite(const Model& model, const TrainingResult& result,
                     const std::vector<TensorInfo>& outputs);
/// With `opens_batch`, the first axis of each input and output is declared as open.
Model trained_onnx(const Model& model, const TrainingResult& result, bool opens_batch);

/// The model with these layers of its main region in float32, and all that depend on them. Its
/// inputs keep their types.
Model dequantised_tflite(const Model& model, const std::vector<const Operator*>& layers);
Model dequantised_onnx(const Model& model, const std::vector<const Operator*>& layers);

/// The model to train: `model` itself, unless the patterns in `options` choose quantised layers. In
/// that case `notice` says what became of them.
Model with_trainable_layers(const Model& model, const TrainerOptions& options, std::string& notice);

/// The bytes of an ONNX file for a model of another format.
std::string converted_to_onnx(const Model& model,
                              const std::map<std::string, std::string>& metadata);

/// Whether a quantised range that starts at 0 ends where ReLU6 does. Converters drop an activation
/// that the range of its result makes redundant, so float layers need it back.
inline bool ends_at_six(double highest) { return highest > 5.97 && highest < 6.03; }

}  // namespace falconet::train
