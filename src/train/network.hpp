#pragma once

#include "runtime/model.hpp"
#include "train/loss.hpp"
#include "train/weights.hpp"

namespace falconet::train {

/// A model as it is trained: with some weights as parameters, perhaps with a new classifier, and
/// for any batch size.
class Network {
 public:
  /// Chooses the parameters, and checks that they have gradients.
  Network(Model model, const TrainerOptions& options);

  const Model model;
  const LossKind loss;

  /// With the first axis open.
  const std::vector<TensorInfo>& inputs() const { return inputs_; }
  /// What `trace` gives: the model's outputs or, with a new classifier, only its own.
  const std::vector<TensorInfo>& outputs() const { return outputs_; }
  /// The position among them of the one that the loss is taken of.
  size_t output_index() const { return options_.classes > 0 ? 0 : chosen_output_; }

  /// All float32.
  const std::vector<TensorInfo>& parameters() const { return parameters_; }
  Bytes initial_value(size_t parameter) const;

  /// The shapes, with a batch of 1, with which the model was tried.
  const std::vector<Shape>& trial_shapes() const { return trial_shapes_; }

  /// The forward graph, unoptimised. It has an input of each type, and then one for each parameter,
  /// unless their `values` are given. The graph refers to this Network's names.
  std::unique_ptr<Graph> trace(const std::vector<Type>& types,
                               const std::vector<SharedConstant>& values = {}) const;

  /// Stands for the weights that don't train.
  Digest frozen_digest() const;

 private:
  void choose_weights();
  std::unique_ptr<Graph> trial();
  void keep_parameters(const std::vector<bool>& kept);
  void check_patterns() const;
  void describe_outputs(Shape tried);
  void describe_parameters(const Values& tried);
  std::unique_ptr<Graph> specialise(const std::vector<Type>& types,
                                    const std::vector<SharedConstant>& values) const;

  TrainerOptions options_;
  size_t chosen_output_;
  ExposedWeights exposed_;
  /// The weights that train, as positions in `exposed_`. A new classifier's parameters follow them.
  std::vector<size_t> chosen_;
  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;
  std::vector<TensorInfo> parameters_;
  std::vector<Shape> trial_shapes_;
};

}  // namespace falconet::train
