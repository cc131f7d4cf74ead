#pragma once

// Finds the trainable weights of a model. A file doesn't say which of its constants were learnt, so
// that is inferred from how its layers use them.

#include "ir/imported_model.hpp"

namespace falconet::train {

/// One operand of an operator that reads a weight.
struct WeightReader {
  /// The operator: its place in a TFLite file, and the name of its first result.
  FilePlace place;
  std::string result;
  /// Empty for a call, branch or loop, whose operands may be in another order in the file.
  std::optional<size_t> operand;
};

struct Weight {
  /// Unique within the model.
  std::string name;
  /// The layers that read it.
  std::vector<std::string> layers;
  Type type;
  SharedConstant contents;
  /// The constant in the file that it starts as. That may have other readers than these.
  std::string constant_name;
  FilePlace place;
  std::vector<WeightReader> readers;
  bool is_uniform = false;
};

struct ExposedWeights {
  std::vector<Weight> weights;
  /// A copy of the model's main region that reads the weights as states rather than as constants.
  /// Weight i is the state that comes i places after the model's own. The code that specialises the
  /// region can thus supply each weight either as a constant or as a graph input.
  SharedRegion main;
};

/// Finds the float constants that may train. That leaves out batch norm's statistics, the scales of
/// quantisation, masks, and single numbers such as an epsilon.
ExposedWeights expose_weights(const ImportedModel& source);

/// Whether the weight, or a layer that reads it, has a name that the pattern matches whole. `*`
/// stands for any text and `?` for one byte.
bool matches(const Weight& weight, std::string_view pattern);

}  // namespace falconet::train
