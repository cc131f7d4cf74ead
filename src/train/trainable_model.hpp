#pragma once

#include "formats/onnx/export.hpp"
#include "runtime/model.hpp"
#include "train/checkpoint.hpp"
#include "train/loss.hpp"
#include "train/rewrite/rewrite.hpp"
#include "train/weights.hpp"

namespace falconet::train {

/// A Model prepared for training. It decides which weights become parameters, replaces the
/// classifier if that is asked for, and builds the forward graph for any batch size.
class TrainableModel {
 public:
  enum class Purpose : std::uint8_t { training, conversion };

  /// Chooses the parameters, and checks that they have gradients. For a conversion there are none.
  TrainableModel(Model model, const TrainerOptions& options, Purpose purpose = Purpose::training);

  const Model model;
  const LossKind loss;

  /// The model's inputs, with the first axis open for the batch.
  const std::vector<TensorInfo>& inputs() const { return inputs_; }
  /// The outputs of the forward graph: the model's or, with a new classifier, only the
  /// classifier's.
  const std::vector<TensorInfo>& outputs() const { return outputs_; }
  /// The index of the output on which the loss is computed.
  size_t output_index() const { return options_.classes > 0 ? 0 : chosen_output_; }

  /// The weights that train. They are all float32, whatever their type in the model.
  const std::vector<TensorInfo>& parameters() const { return parameters_; }
  Bytes initial_value(size_t parameter) const;

  /// The input shapes, with a batch of 1, with which the constructor first traced the model.
  const std::vector<Shape>& trial_shapes() const { return trial_shapes_; }

  /// The types of the inputs for these shapes, which may have formulas.
  std::vector<Type> input_types(const std::vector<SymShape>& shapes) const;

  /// The forward graph, unoptimised. Its inputs have the given `types`. The parameters follow as
  /// further inputs or, if their `values` are given, are constants. The graph refers to strings
  /// that this object owns.
  std::unique_ptr<Graph> trace(const std::vector<Type>& types,
                               const std::vector<SharedConstant>& values = {}) const;

  /// The forward graph as ONNX, with these `values` of the parameters. A dimension that can't stay
  /// open takes its extent from `sample_shapes`.
  onnx::Export exported(const std::vector<SharedConstant>& values,
                        const std::vector<Shape>& sample_shapes,
                        const std::map<std::string, std::string>& metadata) const;

  /// What these values of the parameters change in the model's file. The result refers to this
  /// object. Throws an Error of the kind `unsupported` if the replaced layer isn't in the main
  /// graph.
  TrainingResult result_of(const std::vector<SharedConstant>& values) const;

  /// What a checkpoint records in order to recognise this model.
  ModelIdentity identity() const;

  /// Whether the file's own operators give each output for other batches than it declares.
  bool file_takes_other_batches() const;

  bool has_new_classifier() const { return options_.classes > 0; }
  bool has_frozen_weights() const {
    return options_.classes > 0 || chosen_.size() < exposed_.weights.size();
  }

 private:
  void choose_weights();
  std::unique_ptr<Graph> trial();
  bool output_ignores_batch() const;
  void keep_parameters(const std::vector<bool>& kept);
  void check_patterns() const;
  void describe_outputs(const Shape& tried);
  void describe_parameters(const Values& tried);
  std::unique_ptr<Graph> specialise(const std::vector<Type>& types,
                                    const std::vector<SharedConstant>& values,
                                    ReplacedLayer* replaced = nullptr) const;

  TrainerOptions options_;
  Purpose purpose_;
  size_t chosen_output_;
  ExposedWeights exposed_;
  /// The weights that train, as positions in `exposed_`. A new classifier's parameters follow them.
  std::vector<size_t> chosen_;
  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;
  std::vector<TensorInfo> parameters_;
  std::vector<Shape> trial_shapes_;
  /// Whether the model is written for one sample, so that `with_batch` has to batch its graph.
  bool is_for_one_sample_ = false;
};

}  // namespace falconet::train
