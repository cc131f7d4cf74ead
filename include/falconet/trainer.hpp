#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "falconet/session.hpp"

namespace falconet {

struct TrainerOptions {
  /// "cross_entropy" (softmax), "binary_cross_entropy" or "mse". For the first two, a model that
  /// ends in a softmax or a sigmoid trains on its logits, and any other output counts as logits.
  std::string loss = "cross_entropy";
  /// The name of the output on which the loss is computed. If empty, it is the first.
  std::string output;

  /// "sgd": v = momentum * v - learning_rate * g, and w += v. Or "adamw".
  std::string optimiser = "sgd";
  double learning_rate = 0.01;
  /// For AdamW, this is the first beta.
  double momentum = 0.9;
  /// AdamW's second beta, and its epsilon.
  double beta2 = 0.999;
  double epsilon = 1e-8;
  /// SGD adds weight_decay * w to g; AdamW shrinks w by learning_rate * weight_decay.
  double weight_decay = 0;
  /// If positive, the gradients are scaled down so that their joint L2 norm is at most this.
  double clip_norm = 0;
  /// How many steps' gradients make one update. All their samples have equal influence.
  std::int64_t accumulate = 1;

  /// After rising from 0 over `warmup_steps`, the rate stays "constant", or falls to 0 at
  /// `total_steps` along a "linear" or "cosine" curve. Both count calls of `step`.
  std::string schedule = "constant";
  std::int64_t warmup_steps = 0;
  std::int64_t total_steps = 0;

  /// If positive, the last dense layer or convolution is replaced by a new one of this many
  /// outputs, whose parameters are "classifier.weight" and "classifier.bias".
  std::int64_t classes = 0;
  /// Patterns, with * and ?, for the names of the weights to train or of their layers. None means
  /// all float weights or, with `classes`, the new classifier alone, which always trains. A
  /// quantised layer that a pattern chooses is turned into float32, and so are the layers that
  /// follow it.
  std::vector<std::string> train;
  /// Patterns for weights to leave as they are, though `train` chooses them.
  std::vector<std::string> freeze;
  /// The seed for a new classifier's random initial weights.
  std::uint64_t seed = 0;

  /// The backends, fallback, threads and log. The precision must be "fp32", and `state` empty.
  SessionOptions session;
};

/// How a model did on one batch.
struct Metrics {
  /// The mean over the batch, weighted if there are sample weights.
  double loss = 0;
  /// The fraction of predictions that were right, ignoring sample weights. Empty for "mse".
  std::optional<double> accuracy;
};

/// Trains a copy of a model's weights. The Model itself never changes. Calls from several threads
/// take turns.
class FALCONET_API Trainer {
 public:
  /// Throws an Error that names any layer without a gradient, or a pattern that matches nothing.
  explicit Trainer(Model model, TrainerOptions options = {});
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;
  ~Trainer();

  /// What `step` takes: the model's inputs, with the first axis open for the batch.
  const std::vector<TensorInfo>& inputs() const;
  /// The output on which the loss is computed. For a classifier, it is float32 [-1, classes].
  const TensorInfo& output() const;
  /// The weights that train, with the shapes that they have in the model.
  const std::vector<TensorInfo>& parameters() const;
  /// A copy of the present value of one of them.
  Tensor parameter(std::string_view name) const;

  /// Learns from one batch of any size, and says how the model did on it beforehand.
  ///
  /// A quantised input also takes float32, which is quantised. `targets` has the output's shape
  /// or, for "cross_entropy", may be labels of any integer type, without the axis of the classes.
  /// `weights`, if given, is float32 with one number for each sample.
  ///
  /// If the loss or a gradient isn't finite, this throws an Error of the kind `invalid_argument`
  /// and the step changes nothing, so the trainer can still be saved.
  Metrics step(const std::vector<Tensor>& inputs, const Tensor& targets,
               const Tensor& weights = {});

  /// Measures the model on one batch, as `step` does, but without learning.
  Metrics evaluate(const std::vector<Tensor>& inputs, const Tensor& targets,
                   const Tensor& weights = {});

  /// The output, from the present weights.
  Tensor predict(const std::vector<Tensor>& inputs);

  /// How many steps have been taken, and the learning rate of the next.
  std::int64_t steps() const;
  double learning_rate() const;

  /// Writes a checkpoint, atomically: the parameters, the optimiser's state, the count of steps,
  /// and `progress`, any bytes with which the caller notes its own place in the data. The file is
  /// in the safetensors format, with the parameters under their own names.
  void save(const std::filesystem::path& path, std::string_view progress = {}) const;

  /// Continues from a checkpoint of the same model, parameters and optimiser, and returns its
  /// `progress`. With the same options and batches, later steps give the same bits on "cpu" as if
  /// there had been no break. A checkpoint that doesn't suit throws, and changes nothing.
  std::string load(const std::filesystem::path& path);

  /// The model with its present weights and any new classifier, to run, quantise or save. That of a
  /// .tflite or .onnx file is the same file with those changes, so it keeps its format, the types
  /// of its inputs, its signatures and its metadata. Any other is what `export_onnx` writes.
  ///
  /// With `opens_batch`, an ONNX file that fixes its batch gets an open one, if its operators
  /// allow.
  Model model(bool opens_batch = false) const;

  /// Writes the model with its present weights, atomically, as ONNX that is built afresh from
  /// standard operators, with an open batch. Other open dimensions stay open, and the log gets a
  /// notice of any that has to be fixed. The path must not have another format's extension.
  void export_onnx(const std::filesystem::path& path,
                   const std::map<std::string, std::string>& metadata = {}) const;

  /// Internal to Falconet.
  struct Impl;

 private:
  std::unique_ptr<Impl> impl_;
};

/// A new multilayer perceptron: dense layers "dense1", "dense2"... with ReLU between them and a
/// softmax at the end. Weights are normal with a deviation of sqrt(2 / fan-in), and biases zero.
///
/// `widths` starts with the input's and ends with the number of classes. The input, "input", is
/// float32 [-1, widths[0]], or [-1, sample...] if `sample` is given, such as {28, 28, 1}. The
/// output is "probabilities".
FALCONET_API Model make_mlp(const std::vector<std::int64_t>& widths, std::uint64_t seed = 0,
                            const Shape& sample = {});

}  // namespace falconet
