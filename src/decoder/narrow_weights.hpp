#pragma once

#include "falconet/model.hpp"

namespace falconet::decoder {

/// Holds in 16 bits each large float32 matrix of which float16 or bfloat16 has every number
/// exactly. Most language and speech models are published in 16 bits and widened when they are
/// exported, and a token's time goes on reading their weights. The arithmetic is still float32.
///
/// It returns the model itself if there is no such matrix, or if it has several signatures,
/// which would no longer share their weights.
Model with_narrowest_weights(const Model& model);

}  // namespace falconet::decoder
