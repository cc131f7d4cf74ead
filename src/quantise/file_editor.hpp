#pragma once

// The part of the quantiser that depends on the model's format.

#include <memory>

#include "falconet/model.hpp"
#include "quantise/parameters.hpp"

namespace falconet::quantiser {

/// Describes a model's file as a Network, and makes changed copies of that file.
class FileEditor {
 public:
  virtual ~FileEditor() = default;

  virtual const Network& network() const = 0;

  /// The float model, with these tensors as its only outputs.
  virtual Model exposing(const std::vector<int>& tensors) const = 0;

  virtual Model quantised(const Parameters& parameters) const = 0;
};

std::unique_ptr<FileEditor> make_onnx_editor(const Model& model, const Target& target);
std::unique_ptr<FileEditor> make_tflite_editor(const Model& model, const Target& target);

/// Runs a file that has no inputs, and gives its outputs. This is how the editors evaluate weights
/// that a file computes from other constants.
std::vector<Tensor> constant_outputs_of(const Bytes& file);

/// The elements of a tensor, which the result keeps alive.
Bytes shared_bytes_of(Tensor tensor);

}  // namespace falconet::quantiser
