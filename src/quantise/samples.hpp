#pragma once

// Reads the user's examples, and refuses those that would give a useless model.

#include "falconet/quantiser.hpp"

namespace falconet::quantiser {

/// Throws unless the sample suits the model and is finite. `purpose` names the data in messages.
ExampleData::Sample load_checked(const ExampleData& data, size_t index, const Model& model,
                                 std::string_view purpose);

/// Converts inputs of the model `from` to the types that `to` has for them.
std::vector<Tensor> converted_inputs(std::vector<Tensor> inputs, const Model& from,
                                     const Model& to);

/// Notices data in which nothing varies. Ranges from such data would clip every real input.
class VariationCheck {
 public:
  void add(const std::vector<Tensor>& inputs);

  /// Throws if every sample is the same blank. Logs a notice if they are only the same.
  void finish(const SessionOptions& options) const;

 private:
  std::vector<Tensor> first_;
  size_t count_ = 0;
  bool varies_ = false;
};

}  // namespace falconet::quantiser
