#pragma once

// litert-torch exports a `decode` signature for one token, and `prefill` signatures for fixed
// numbers of them. Each takes the same caches as inputs and returns them as outputs.

#include "falconet/model.hpp"

namespace falconet::decoder {

/// One of the model's signatures, as a model of its own with the same weights.
Model signature_model(const Model& model, const std::string& name);

/// The name of the signature that gives logits for one token, or empty if there is none.
std::string decode_signature(const Model& model);

/// "prefill", and those that are "prefill_" and a number.
std::vector<std::string> prefill_signatures(const Model& model);

struct TiedSignature {
  Model model;
  /// As in SessionOptions::state. Each signature must tie inputs of the same names and types.
  std::map<std::string, std::string> ties;
};

/// A model with these signatures of one file, the first of which is the default. Their tied inputs
/// and outputs become variables, which a session's signatures share and update in place. The
/// variables have the inputs' names, and no value until the session gives them one.
Model with_shared_caches(const std::vector<TiedSignature>& signatures);

}  // namespace falconet::decoder
