#pragma once

// A file doesn't say which of its constants were learnt, so that is told from how they are used.

#include "ir/imported_model.hpp"

namespace falconet::train {

struct Weight {
  /// No two are equal.
  std::string name;
  /// The layers that read it.
  std::vector<std::string> layers;
  Type type;
  SharedConstant contents;
};

struct ExposedWeights {
  std::vector<Weight> weights;
  /// The model's main region, changed to read weight i from the state `ImportedModel::states.size()
  /// + i`. Whoever specialises it thus chooses which weights are constants and which are graph
  /// inputs.
  SharedRegion main;
};

/// Finds the float constants that may train. That leaves out batch norm's statistics, the scales of
/// quantisation, masks, and single numbers such as an epsilon.
ExposedWeights expose_weights(const ImportedModel& source);

/// Whether the weight, or a layer that reads it, has a name that the pattern matches whole. `*`
/// stands for any text and `?` for one byte.
bool matches(const Weight& weight, std::string_view pattern);

}  // namespace falconet::train
