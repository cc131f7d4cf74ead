#pragma once

// Copies of a model that suit generating one token after another. Each shares the weights of the
// model that it is given, packed ones included, and has the same inputs and outputs in the same
// order. They reach into the branches of an `If`, as in an export that merges a decoder's first
// pass with its later ones.

#include <map>
#include <string>

#include "falconet/model.hpp"

namespace falconet {

/// Cuts an output of [batch, tokens, vocabulary] to [batch, 1, vocabulary], its last position. The
/// work that only the other positions need isn't done. The model's other signatures are unchanged.
Model with_last_position(const Model& model, size_t output);

/// Makes float16 of the float32 inputs and outputs that `ties` names, in the form of
/// SessionOptions::state. Pairs of other types are left alone. A cache that was updated in place
/// still is, and attention reads it without widening it first. A run's own keys and values may be
/// rounded before it reads them.
///
/// The inputs and outputs of the model's other signatures that have these names change too.
Model with_float16_caches(const Model& model, const std::map<std::string, std::string>& ties);

}  // namespace falconet
